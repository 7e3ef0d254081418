// Greedy picks for regression. Variances only fall, so a point follows the latest directions only
// while its old variance could still be the best.
#include <span>

#include "cpu/operators.h"
#include "cpu/root.h"
#include "cpu/simd.h"

namespace flashbald::FB_ISA {
namespace {

using V = Vec<double>;
constexpr int lanes = kLanes<double>;
// Directions that a point follows at once, and points that have one leader.
constexpr int kTogether = 4, kChunk = 256;
// Points between a prefetch and its use.
constexpr int kAhead = 12;
// Values, and at most chunks, in one task.
constexpr int64_t kTask = 1 << 17, kMostChunks = 16;

// One bit for each of 64 values: whether it reaches `least`.
FB_INLINE uint64_t reach(const double* values, double least) {
  Vec<uint64_t> bits{}, bit{};
  for (int lane = 0; lane < lanes; ++lane) bit[lane] = 1 << lane;
  for (int i = 0; i < 64; i += lanes, bit <<= lanes) bits += load(values + i) >= least ? bit : 0;
  return sum_lanes(bits);
}

template <class Source>
class Search {
 public:
  Search(const PivotsArgs& args, const Source* data, const Context& context)
      : args_(args),
        context_(context),
        data_(data),
        count_(args.points.count),
        samples_(args.points.samples),
        pitch_(round_up(samples_, lanes)),
        chunks_(ceil_div(count_, kChunk)),
        root_(samples_),
        directions_((args.given + args.most + kTogether) * pitch_),
        highs_(chunks_ * kChunk),
        tracks_(count_),
        leaders_(chunks_),
        tops_(chunks_),
        lows_(chunks_) {
    std::fill_n(directions_.get(), kTogether * pitch_, 0);
    std::fill(highs_.get() + count_, highs_.get() + chunks_ * kChunk, kPicked);
  }

  void run(const Progress& progress) {
    std::fill_n(args_.picks, args_.most, -1);
    if (!start()) return;
    Row row(pitch_);
    for (int64_t i = 0; i < args_.given; ++i) {
      std::copy_n(args_.known + i * samples_, samples_, row.f);
      if (!std::isfinite(observe(row, root_.apply(row.f, row.spare)))) return;
    }
    Reports reports(progress, args_.most, (count_ + 4 * samples_) * samples_);
    for (int64_t pick = 0; pick < args_.most; ++pick) {
      const int64_t point = args_.picks[pick] = best(row);
      if (point < 0) return;
      args_.gains[pick] = observe(row, exact(point, row));
      highs_[point] = kPicked;
      elect(point / kChunk);
      reports.step();
    }
  }

 private:
  struct Track {
    double mean, width, rounding;
    int64_t followed;  // directions so far
  };

  // Room for two points' values, padded with zeros.
  struct Row {
    Buffer<double> buffer;
    double *f, *spare;

    explicit Row(int64_t pitch) : buffer(2 * pitch), f(buffer.get()), spare(f + pitch) {
      std::fill_n(f, 2 * pitch, 0);
    }
  };

  double scale(int64_t point) const { return args_.scales[point * args_.scale_stride]; }
  int64_t end_of(int64_t chunk) const { return std::min(count_, (chunk + 1) * kChunk); }

  const Source* source(int64_t point) const {
    return data_ +
           (args_.points.rows ? args_.points.rows[point] : point) * args_.points.point_stride;
  }

  // Calls body(begin, end, row) over `count` chunks, on all threads if they are many.
  template <class Body>
  void each(int64_t count, Body body) {
    const int64_t grain = std::min(kMostChunks, ceil_div(kTask, kChunk * samples_));
    run_workers(context_, ceil_div(count, grain), [&] {
      return [&, row = Row(pitch_)](int64_t task) mutable {
        body(task * grain, std::min(count, (task + 1) * grain), row);
      };
    });
  }

  std::vector<int64_t> reaching(double least) const {
    std::vector<int64_t> chunks;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (tops_[chunk] >= least) chunks.push_back(chunk);
    }
    return chunks;
  }

  void elect(int64_t chunk) {
    const double* first = &highs_[chunk * kChunk];
    V highest[4];
    std::ranges::fill(highest, splat(kPicked));
    for (const double* high = first; high < first + kChunk; high += 4 * lanes) {
      for (int k = 0; k < 4; ++k) highest[k] = max(load(high + k * lanes), highest[k]);
    }
    const V tops = max(max(highest[0], highest[1]), max(highest[2], highest[3]));
    int lane = 0;
    for (int other = 1; other < lanes; ++other) lane = tops[other] > tops[lane] ? other : lane;
    const double* leader = first + lane;
    while (*leader < tops[lane]) leader += lanes;
    leaders_[chunk] = leader - highs_.get(), tops_[chunk] = tops[lane];
  }

  // Whether all variances are finite.
  bool start() {
    std::atomic<bool> finite = true;
    each(chunks_, [&](int64_t chunk, int64_t end, Row&) {
      for (; chunk < end; elect(chunk++)) {
        const int64_t first = chunk * kChunk;
        Points some = args_.points;
        some.count = end_of(chunk) - first;
        if (some.rows) {
          some.rows += first;
        } else {
          some.data = source(first);
        }
        double means[kChunk], *highs = &highs_[first], sum = 0;
        moments({some, means, highs, nullptr, true}, {1, 0, 0, {}});
        for (int64_t i = 0; i < some.count; ++i) {
          const Prior prior(means[i], highs[i], scale(first + i), samples_);
          tracks_[first + i] = {means[i], prior.interval.width, prior.rounding, 0};
          sum += 0 * (highs[i] = prior.interval.high);
        }
        if (sum != 0) finite = false;
      }
    });
    return finite;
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

  // Leaves f R in the row.
  double exact(int64_t point, Row& row) const {
    read(point, row.f);
    const double shift = std::accumulate(row.f, row.f + samples_, 0.0) / double(samples_);
    for (int64_t t = 0; t < samples_; ++t) row.f[t] = (row.f[t] - shift) * scale(point);
    return root_.apply(row.f, row.spare);
  }

  double observe(const Row& row, double variance) {
    const Pivot pivot(variance);
    std::fill_n(&directions_[(learned_ + kTogether) * pitch_], pitch_, 0);
    root_.observe(row.f, pivot, &directions_[learned_++ * pitch_], context_);
    return pivot.gain;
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

  // Returns the highest low end, from `low` up.
  double sweep(std::span<const int64_t> chunks, double low, double least, Row& row) {
    int64_t points[kMostChunks * kChunk], count = 0;
    for (const int64_t chunk : chunks) {
      for (int64_t first = chunk * kChunk; first < (chunk + 1) * kChunk; first += 64) {
        for (uint64_t found = reach(&highs_[first], least); found; found &= found - 1) {
          points[count++] = first + std::countr_zero(found);
        }
      }
    }
    // Each point is read a turn before its use, as loads wait for narrower stores to land.
    for (int64_t i = -kAhead; i < count; ++i) {
      if (i + kAhead < count) prefetch(points[i + kAhead]);
      if (i + 1 >= 0 && i + 1 < count) read(points[i + 1], row.spare);
      if (i >= 0) low = max(follow(points[i], least, row.f), low);
      std::swap(row.f, row.spare);
    }
    for (const int64_t chunk : chunks) elect(chunk);
    return low;
  }

  int64_t best(Row& row) {
    // The leaders show how high the best is at least.
    double low = 0;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (chunk + kAhead < chunks_ && tops_[chunk + kAhead] > low)
        prefetch(leaders_[chunk + kAhead]);
      if (tops_[chunk] <= low) continue;
      read(leaders_[chunk], row.f);
      low = max(follow(leaders_[chunk], low, row.f), low);
    }
    double least = tied_variance(low, args_.tie);
    std::vector<int64_t> chunks = reaching(least);
    std::fill_n(lows_.get(), chunks_, low);
    each(std::ssize(chunks), [&](int64_t begin, int64_t end, Row& own) {
      lows_[begin] = sweep(std::span(chunks).subspan(begin, end - begin), low, least, own);
    });

    least = tied_variance(*std::max_element(lows_.get(), lows_.get() + chunks_), args_.tie);
    chunks = reaching(least);
    each(std::ssize(chunks), [&](int64_t at, int64_t end, Row& own) {
      for (; at < end; elect(chunks[at++])) {
        for (int64_t i = chunks[at] * kChunk; i < end_of(chunks[at]); ++i) {
          if (highs_[i] < least) continue;
          if (highs_[i] > 0) highs_[i] = exact(i, own);
          tracks_[i].width = 0;
        }
      }
    });
    double highest = 0;
    for (const int64_t chunk : chunks) highest = max(tops_[chunk], highest);
    least = tied_variance(highest, args_.tie);
    for (const int64_t chunk : chunks) {
      for (int64_t i = chunk * kChunk; i < end_of(chunk); ++i) {
        if (highs_[i] >= least) return i;
      }
    }
    return -1;
  }

  const PivotsArgs args_;
  const Context& context_;
  const Source* data_;
  const int64_t count_, samples_, pitch_, chunks_;
  Root root_;
  int64_t learned_ = 0;
  Buffer<double> directions_;  // [learned, pitch], and then kTogether rows of zeros
  Buffer<double> highs_;
  Buffer<Track> tracks_;
  Buffer<int64_t> leaders_;  // each chunk's highest point
  Buffer<double> tops_;      // by chunk: no point is above it
  Buffer<double> lows_;      // the highest low end of each task in a sweep
};

}  // namespace

void pivots(const PivotsArgs& args, const Progress& progress, const Context& context) {
  if (args.points.classes > 1) return block_pivots(args, progress, context);
  with_type(args.points.dtype, args.points.data,
            [&](const auto* data) { Search(args, data, context).run(progress); });
}

}  // namespace flashbald::FB_ISA
