// Products between the outputs of a point, a bundle at a time: one point in each lane of a vector.
#pragma once

#include "cpu/panel.h"
#include "cpu/parallel.h"

namespace flashbald::FB_ISA {

// Where entry (i, j) of a symmetric matrix is, for j <= i.
FB_INLINE int64_t packed(int64_t i, int64_t j = 0) { return i * (i + 1) / 2 + j; }

// Calls put(i, j, Σ_k a(i, k) b(j, k)) for all i and j, or for j <= i if `Lower`.
template <bool Lower, class A, class B, class Put>
FB_INLINE void multiply(int64_t rows, int64_t columns, int64_t depth, A a, B b, Put put) {
  constexpr int kTile = kVectorBytes == 64 ? 4 : 3;  // Its sums fit the registers.
  for (int64_t row = 0; row < rows; row += kTile) {
    for (int64_t column = 0; column < (Lower ? row + 1 : columns); column += kTile) {
      with_width<kTile>(rows - row, [&]<int height>() {
        with_width<kTile>(columns - column, [&]<int width>() {
          Vec<double> sums[height * width] = {};
          for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 16
            for (int n = 0; n < height * width; ++n) {
              sums[n] += a(row + n / width, k) * b(column + n % width, k);
            }
          }
#pragma GCC unroll 16
          for (int n = 0; n < height * width; ++n) {
            const int64_t i = row + n / width, j = column + n % width;
            if (!Lower || j <= i) put(i, j, sums[n]);
          }
        });
      });
    }
  }
}

// The samples of a bundle of points, less their means, in float64.
class CentredBundle {
 public:
  using V = Vec<double>;
  static constexpr int lanes = kLanes<double>;

  explicit CentredBundle(const Points& points)
      : points_(points),
        size_(points.samples * points.classes),
        staged_(lanes * size_),
        values_(size_) {}

  // Lanes past the last point repeat it.
  void read(int64_t first) {
    int64_t points[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      points[lane] = std::min(first + lane, points_.count - 1);
    }
    read(points);
  }

  FB_INLINE void read(const int64_t (&points)[lanes]) {
    const char* next = nullptr;
    int64_t pitch = 0;
    with_type(points_.dtype, points_.data, [&](const auto* data) {
      const int64_t after = points[lanes - 1] + 1;
      const bool dense = !points_.rows && points_.point_stride == size_;
      const bool more = dense && after + lanes <= points_.count;
      next = reinterpret_cast<const char*>(data + (more ? after * size_ : 0));
      pitch = more ? lanes * sizeof(*data) : 0;
      gather(data, points);
    });
    const int64_t outputs = points_.classes, size = size_;
    for (V* value = values_.get(); value < values_.get() + outputs; ++value) {
      const V origin = *value;  // Differences from it stay accurate far from zero.
      V sum{};
      for (int64_t at = 0; at < size; at += outputs, next += pitch) {
        __builtin_prefetch(next, 0, 2);  // the next bundle, while memory is idle
        sum += value[at] - origin;
      }
      const V shift = sum / double(points_.samples);
      for (int64_t at = 0; at < size; at += outputs) value[at] = value[at] - origin - shift;
    }
  }

  // GCC drops a call that only prefetches, unless it is inlined.
  FB_INLINE void prefetch(int64_t point) const {
    with_type(points_.dtype, points_.data, [&](const auto* data) __attribute__((always_inline)) {
      __builtin_prefetch(data + points_.offset(point));
      __builtin_prefetch(data + points_.offset(point) +
                         (points_.samples - 1) * points_.sample_stride);
    });
  }

  // Gives sample t of output d.
  auto values() const {
    return [values = values_.get(), outputs = points_.classes](int64_t d, int64_t t) {
      return values[t * outputs + d];
    };
  }

  // Calls put(i, j, the sum over samples of output i times output j), for j <= i.
  template <class Put>
  FB_INLINE void gram(Put put) const {
    multiply<true>(points_.classes, points_.classes, points_.samples, values(), values(), put);
  }

 private:
  template <class Source>
  FB_INLINE void gather(const Source* data, const int64_t (&points)[lanes]) {
    const Source* from[lanes];
    for (int lane = 0; lane < lanes; ++lane) from[lane] = data + points_.offset(points[lane]);
    if (points_.classes == 1) {  // Such rows are too short to gain from a copy.
      for (int64_t t = 0; t < size_; ++t) {
        V column{};
#pragma GCC unroll 8
        for (int lane = 0; lane < lanes; ++lane)
          column[lane] = from[lane][t * points_.sample_stride];
        values_[t] = column;
      }
      return;
    }
    const double* rows[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      stage(from[lane], &staged_[lane * size_]);
      rows[lane] = &staged_[lane * size_];
    }
    gather_lanes(rows, size_, values_.get());
  }

  template <class Source>
  void stage(const Source* from, double* __restrict to) const {
    const int64_t outputs = points_.classes;
    if (points_.sample_stride == outputs && points_.class_stride == 1) {
      for (int64_t i = 0; i < size_; ++i) to[i] = from[i];
      return;
    }
    for (int64_t t = 0; t < points_.samples; ++t, from += points_.sample_stride) {
      for (int64_t d = 0; d < outputs; ++d) *to++ = from[d * points_.class_stride];
    }
  }

  const Points points_;
  const int64_t size_;
  Buffer<double> staged_;
  Buffer<V> values_;
};

}  // namespace flashbald::FB_ISA
