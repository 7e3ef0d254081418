// Reads predictions a bundle at a time: one point in each lane of a vector.
//
// Softmax and entropy then need no horizontal operation, whatever the number of classes, and a
// point's result does not depend on its lane or its neighbours.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace flashbald::FB_ISA {

template <class Real>
class BundleReader {
 public:
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;

  // Two, for yes-or-no points.
  const int64_t classes;
  // Of the last bundle, if it held probabilities.
  V lowest, highest, drift;

  explicit BundleReader(const Points& points)
      : classes(std::max<int64_t>(points.classes, 2)),
        points_(points),
        run_(run_length()),
        staged_(lanes * run_ * points.classes),
        values_(run_ * classes),
        totals_(run_),
        entropies_(run_) {}

  // Calls visit(t, values, scale, entropy) for each sample of the points from `first` on. Class c
  // has probability values[c] * scale. Lanes past the last point repeat it.
  template <class Visit>
  FB_INLINE void read(int64_t first, Visit visit) {
    const int64_t classes = this->classes;
    lowest = highest = drift = V{};
    for (int64_t start = 0; start < points_.samples; start += run_) {
      const int64_t count = std::min(run_, points_.samples - start);
      gather(first, start, count);
      if (points_.classes == 1) {
        weigh_yes_or_no(count);
      } else if (points_.probabilities) {
        weigh_probabilities(count);
      } else {
        weigh_logits(count);
      }
      // With weights v, the entropy is ln Σv − Σ v ln v / Σv.
      for (int64_t t = 0; t < count; ++t) {
        const V scale = Real(1) / totals_[t];
        entropies_[t] = log(totals_[t]) - entropies_[t] * scale;
        totals_[t] = scale;
      }
      for (int64_t t = 0; t < count; ++t) {
        visit(start + t, &values_[t * classes], totals_[t], entropies_[t]);
      }
    }
  }

 private:
  static constexpr int64_t kBlock = 32;  // classes

  // Samples transposed at once: few enough for the first-level cache.
  int64_t run_length() const {
    const int64_t fit = 12288 / kVectorBytes / classes;
    return std::clamp<int64_t>(fit > lanes ? fit / lanes * lanes : fit, 1, points_.samples);
  }

  int64_t offset(int64_t point, int64_t sample) const {
    return points_.offset(std::min(point, points_.count - 1)) + sample * points_.sample_stride;
  }

  bool contiguous() const {
    return points_.class_stride == 1 && points_.sample_stride == points_.classes;
  }

  // Each class has its samples side by side, as in an [N, C, T] array.
  bool by_class() const { return points_.sample_stride == 1; }

  bool side_by_side(int64_t first) const {
    if (points_.point_stride != 1) return false;
    for (int lane = 1; lane < lanes; ++lane) {
      if (offset(first + lane, 0) != offset(first, 0) + lane) return false;
    }
    return true;
  }

  // The hardware does not follow so many short streams, so each sample fetches its successor: in
  // the next bundle or, if bundles are too large for the cache, in the next run.
  // It does so a block of classes at a time, as a long burst would stall the arithmetic.
  FB_INLINE void prefetch(int64_t t, int64_t begin = 0) const {
    const int64_t row = t * points_.classes, end = row + std::min(points_.classes, begin + kBlock);
    for (int64_t at = round_up((row + begin) * size_, 64); at < end * size_; at += 64) {
#pragma GCC unroll 16
      for (int lane = 0; lane < lanes; ++lane) __builtin_prefetch(next_[lane] + at, 0, 2);
    }
  }

  template <class Source>
  void aim_prefetch(const Source* data, int64_t first, int64_t start) {
    const int64_t samples = points_.samples, classes = points_.classes;
    const bool dense = contiguous() || (by_class() && points_.class_stride == samples);
    const bool near = contiguous() && samples * classes * kVectorBytes > 131072;
    size_ = dense ? sizeof(Source) : 0;
    if (near) start = start + run_ < samples ? start + run_ : 0;
    if (!near || start == 0) first += lanes;
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t at = offset(first + lane, 0) + (dense ? start * classes : 0);
      next_[lane] = reinterpret_cast<const char*>(data + at);
    }
  }

  void gather(int64_t first, int64_t start, int64_t count) {
    const int64_t classes = points_.classes;
    const Real* sources[lanes];
    with_type(points_.dtype, points_.data, [&]<class Source>(const Source* data) {
      aim_prefetch(data, first, start);
      if constexpr (sizeof(Source) <= sizeof(Real)) {
        if (side_by_side(first)) return load_lanes(data + offset(first, start), count);
      }
      if constexpr (std::is_same_v<Source, Real>) {
        for (int lane = 0; lane < lanes; ++lane) sources[lane] = data + offset(first + lane, start);
        if (contiguous()) return gather_lanes(sources, count * classes, values_.get());
        if (by_class()) {
          for (int64_t c = 0; c < classes; ++c) {
            gather_lanes(sources, count, &values_[c], classes);
            for (const Real*& source : sources) source += points_.class_stride;
          }
          return;
        }
      }
      for (int lane = 0; lane < lanes; ++lane) {
        Real* to = &staged_[lane * run_ * classes];
        stage(data + offset(first + lane, start), count, to);
        sources[lane] = to;
      }
      gather_lanes(sources, count * classes, values_.get());
    });
  }

  template <class Source>
  void load_lanes(const Source* from, int64_t count) {
    V* to = values_.get();
    for (int64_t t = 0; t < count; ++t, from += points_.sample_stride) {
      for (int64_t c = 0; c < points_.classes; ++c) {
        Real row[lanes];
        for (int lane = 0; lane < lanes; ++lane) row[lane] = from[c * points_.class_stride + lane];
        *to++ = load(row);
      }
    }
  }

  template <class Source>
  void stage(const Source* from, int64_t count, Real* __restrict to) const {
    const int64_t classes = points_.classes, stride = points_.class_stride;
    // Narrowing logits with a large common offset would lose their differences.
    const bool centre = sizeof(Source) > sizeof(Real) && !points_.probabilities && classes > 1;
    if (contiguous() && !centre) {
      for (int64_t i = 0; i < count * classes; ++i) to[i] = Real(from[i]);
      return;
    }
    if (classes == 1) {
      for (int64_t t = 0; t < count; ++t) to[t] = Real(from[t * points_.sample_stride]);
      return;
    }
    for (int64_t t = 0; t < count; ++t, from += points_.sample_stride, to += classes) {
      if (centre) {
        double top = from[0];
        for (int64_t c = 1; c < classes; ++c) top = std::max<double>(top, from[c * stride]);
        for (int64_t c = 0; c < classes; ++c) to[c] = Real(from[c * stride] - top);
      } else {
        for (int64_t c = 0; c < classes; ++c) to[c] = Real(from[c * stride]);
      }
    }
  }

  // Replaces sample t's values by weights v, and sums v and v ln v. Summing in blocks keeps the
  // rounding small with many classes.
  template <class Weigh>
  FB_INLINE void sum_weights(int64_t t, Weigh weigh) {
    const int64_t classes = this->classes;
    V* values = &values_[t * classes];
    V total{}, product{};
    for (int64_t begin = 0; begin < classes; begin += kBlock) {
      prefetch(t, begin);
      V block_total{}, block_product{};
      for (int64_t c = begin, end = std::min(classes, begin + kBlock); c < end; ++c) {
        const auto [weight, logarithm] = weigh(values[c]);
        values[c] = weight;
        block_total += weight;
        block_product += weight * logarithm;
      }
      total += block_total;
      product += block_product;
    }
    totals_[t] = total;
    entropies_[t] = product;
  }

  struct Weight {
    V weight, logarithm;
  };

  void weigh_probabilities(int64_t count) {
    V low = lowest, high = highest;
    for (int64_t t = 0; t < count; ++t) {
      sum_weights(t, [&](V value) {
        low = min(value, low);
        high = max(value, high);
        value = max(V{}, value);
        return Weight{value, log(value)};
      });
      drift = max(max(totals_[t] - Real(1), Real(1) - totals_[t]), drift);
    }
    lowest = low;
    highest = high;
  }

  void weigh_logits(int64_t count) {
    const int64_t classes = points_.classes;
    for (int64_t t = 0; t < count; ++t) {
      V top = values_[t * classes];
      for (int64_t c = 1; c < classes; ++c) top = max(top, values_[t * classes + c]);
      sum_weights(t, [&](V value) {
        value = max(splat(Ieee<Real>::underflow), value - top);
        return Weight{exp_in_range(value), value};
      });
    }
  }

  // Each sample's one value becomes the weights of no and yes, from the last sample back.
  void weigh_yes_or_no(int64_t count) {
    V* values = values_.get();
    if (points_.probabilities) {
      for (int64_t t = count - 1; t >= 0; --t) {
        const V yes = values[t];
        values[2 * t] = Real(1) - yes, values[2 * t + 1] = yes;
      }
      return weigh_probabilities(count);
    }
    for (int64_t t = count - 1; t >= 0; --t) {
      prefetch(t);
      const V logit = values[t], one = splat(Real(1));
      const V exponent = max(splat(Ieee<Real>::underflow), min(logit, -logit));
      const V weight = exp_in_range(exponent);
      values[2 * t] = logit > V{} ? weight : one, values[2 * t + 1] = logit > V{} ? one : weight;
      totals_[t] = one + weight, entropies_[t] = weight * exponent;
    }
  }

  const Points points_;
  const int64_t run_;
  const char* next_[lanes];
  int64_t size_;  // of a value to prefetch, or 0
  Buffer<Real> staged_;
  Buffer<V> values_, totals_, entropies_;
};

}  // namespace flashbald::FB_ISA
