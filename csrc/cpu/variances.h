// Two ways to bring the variances of points with one output up to date. Each offers:
// - start(first, count, worker): writes the first highs of a run of points;
// - learn(direction): takes in a label that R has just taken in;
// - lower(points, least, worker): lowers those highs, at least until they fall below `least`, and
//   returns a level that the best of the points is known to reach;
// - settle(point, exact): makes a high the variance itself, which exact() gives.
#pragma once

#include <span>

#include "cpu/gram.h"
#include "cpu/highs.h"
#include "cpu/operators.h"
#include "cpu/root.h"

namespace flashbald::FB_ISA {

// With few samples, f R is cheap: it is worked out afresh, and a point keeps nothing else.
class Recomputed {
  using V = Vec<double>;
  static constexpr int lanes = kLanes<double>;
  static constexpr int kAhead = 48;  // points between a prefetch and its use

 public:
  using Worker = CentredBundle;

  // In a long batch, a point would have more directions to follow.
  static bool suits(const PivotsArgs& args) {
    const int64_t samples = args.points.samples;
    return samples <= (args.most > 4 * samples ? 4 : 2) * lanes;
  }

  Recomputed(const PivotsArgs& args, Root& root, Highs& highs)
      : args_(args), root_(root), highs_(highs), matrix_(root.matrix()) {}

  Worker worker() const { return Worker(args_.points); }

  void start(int64_t first, int64_t count, Worker& own) {
    int64_t points[Highs::kChunk];
    std::iota(points, points + count, first);
    lower({points, size_t(count)}, 0, own);
  }

  void learn(const double*) { matrix_ = root_.matrix(); }

  // One copy of the code, so that a point gets the same bits from every caller.
  [[gnu::noinline]] double lower(std::span<const int64_t> points, double, Worker& own) {
    const int64_t samples = args_.points.samples, count = std::ssize(points);
    V highest{};
    for (int64_t first = 0; first < count; first += lanes) {
      int64_t some[lanes];
      V scale{}, variance{};
      for (int lane = 0; lane < lanes; ++lane) {
        some[lane] = points[std::min(first + lane, count - 1)];
        scale[lane] = args_.scales[some[lane] * args_.scale_stride];
      }
      for (int64_t i = first + kAhead; i < std::min(count, first + kAhead + lanes); ++i) {
        own.prefetch(points[i]);
      }
      own.read(some);
      multiply<false>(
          1, samples, samples, own.values(),
          [=, matrix = matrix_](int64_t j, int64_t t) { return matrix[t * samples + j]; },
          [&](int64_t, int64_t, V sum) { sum *= scale, variance += sum * sum; });
      for (int lane = 0; lane < lanes; ++lane) highs_[some[lane]] = variance[lane];
      highest = max(variance, highest);
    }
    double low = 0;
    for (int lane = 0; lane < lanes; ++lane) low = max(highest[lane], low);
    return low;
  }

  void settle(int64_t, auto) {}

 private:
  const PivotsArgs& args_;
  Root& root_;
  Highs& highs_;
  const double* matrix_;
};

// A point takes in the directions that it has missed, at T products for each.
template <class Source>
class Followed {
  using V = Vec<double>;
  static constexpr int lanes = kLanes<double>;
  // Directions that a point follows at once, and points between a prefetch and its use.
  static constexpr int kTogether = 4, kAhead = 12;

 public:
  // Room for two points' values, padded with zeros.
  using Worker = std::vector<V>;

  Followed(const PivotsArgs& args, Root&, Highs& highs)
      : args_(args),
        samples_(args.points.samples),
        pitch_(round_up(samples_, lanes)),
        highs_(highs),
        directions_((args.given + args.most + kTogether) * pitch_),
        tracks_(args.points.count) {
    std::fill_n(directions_.get(), kTogether * pitch_, 0);
  }

  Worker worker() const { return Worker(2 * pitch_ / lanes); }

  void start(int64_t first, int64_t count, Worker&) {
    Points some = args_.points;
    some.count = count;
    if (some.rows) {
      some.rows += first;
    } else {
      some.data = source(first);
    }
    double means[Highs::kChunk], *highs = &highs_[first];
    moments({some, means, highs, nullptr, true}, {.threads = 1});
    for (int64_t i = 0; i < count; ++i) {
      const Prior prior(means[i], highs[i], scale(first + i), samples_);
      tracks_[first + i] = {means[i], prior.interval.width, prior.rounding, 0};
      highs[i] = prior.interval.high;
    }
  }

  void learn(const double* direction) {
    std::fill_n(&directions_[(learned_ + kTogether) * pitch_], pitch_, 0);
    std::copy_n(direction, samples_, &directions_[learned_++ * pitch_]);
  }

  double lower(std::span<const int64_t> points, double least, Worker& own) {
    double low = 0, *centred = reinterpret_cast<double*>(own.data()), *next = centred + pitch_;
    // Each point is read a turn before its use, as loads wait for narrower stores to land.
    for (int64_t i = -kAhead, count = std::ssize(points); i < count; ++i) {
      if (i + kAhead < count) prefetch(points[i + kAhead]);
      if (i + 1 >= 0 && i + 1 < count) read(points[i + 1], next);
      if (i >= 0) low = max(follow(points[i], least, centred), low);
      std::swap(centred, next);
    }
    return low;
  }

  void settle(int64_t point, auto exact) {
    if (highs_[point] > 0) highs_[point] = exact();
    tracks_[point].width = 0;
  }

 private:
  struct Track {
    double mean, width, rounding;
    int64_t followed;  // directions so far
  };

  double scale(int64_t point) const { return args_.scales[point * args_.scale_stride]; }

  const Source* source(int64_t point) const {
    return static_cast<const Source*>(args_.points.data) + args_.points.offset(point);
  }

  FB_INLINE void read(int64_t point, double* __restrict to) const {
    const Source* from = source(point);
    const double mean = tracks_[point].mean;
    if (const int64_t stride = args_.points.sample_stride; stride != 1) {
      for (int64_t t = 0; t < samples_; ++t) to[t] = double(from[t * stride]) - mean;
    } else {
      for (int64_t t = 0; t < samples_; ++t) to[t] = double(from[t]) - mean;
    }
  }

  FB_INLINE void prefetch(int64_t point) const {
    const char* from = reinterpret_cast<const char*>(source(point));
    const int64_t bytes = args_.points.sample_stride == 1 ? samples_ * sizeof(Source) : 0;
    for (int64_t at = 0; at < std::min<int64_t>(bytes + 63, 1024); at += 64) {
      __builtin_prefetch(from + at);
    }
    __builtin_prefetch(&tracks_[point]);
  }

  // Follows directions while the point reaches `least`. Returns its low end if it still does.
  FB_INLINE double follow(int64_t point, double least, const double* centred) {
    Track& track = tracks_[point];
    Interval interval{highs_[point], track.width};
    int64_t followed = track.followed;
    for (; followed < learned_ && interval.high >= least; followed += kTogether) {
      const double* u = &directions_[followed * pitch_];
      V sums[kTogether] = {};
      for (int64_t t = 0; t < pitch_; t += lanes) {
#pragma GCC unroll 4
        for (int k = 0; k < kTogether; ++k) sums[k] += load(centred + t) * load(u + k * pitch_ + t);
      }
      double squares = 0, sizes = 0;
      if constexpr (lanes == kTogether) {
        transpose(sums);
        const V along = (sums[0] + sums[1] + (sums[2] + sums[3])) * scale(point);
        squares = sum_lanes(along * along), sizes = sum_lanes(max(along, -along));
      } else {
#pragma GCC unroll 4
        for (const V sum : sums) {
          const double along = sum_lanes(sum) * scale(point);
          squares += along * along, sizes += std::abs(along);
        }
      }
      interval.lower(squares, sizes, kTogether, track.rounding);
    }
    highs_[point] = interval.high;
    track.width = interval.width, track.followed = std::min(followed, learned_);
    return interval.high >= least ? interval.low() : 0;
  }

  const PivotsArgs& args_;
  const int64_t samples_, pitch_;
  Highs& highs_;
  int64_t learned_ = 0;
  Buffer<double> directions_;  // [learned, pitch], and then kTogether rows of zeros
  Buffer<Track> tracks_;
};

}  // namespace flashbald::FB_ISA
