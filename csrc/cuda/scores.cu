// One score for each point, in a pass that also checks them. Sums are of differences from the first
// sample, so they are exactly zero for equal samples.
#include "common/scores.h"

#include <bit>

#include "cuda/bundle.h"
#include "cuda/operators.h"

namespace flashbald::gpu {
namespace {

// One lane's share of a point's classes.
template <class Real>
struct Summary {
  Real share;  // 1 / T
  Real entropy = 0, spread = 0, top = 0, second = 0;

  __device__ void add(Real origin, Real sum, Real squares) {
    const Real shift = sum * share, mean = not_negative(origin + shift);
    entropy -= mean * logarithm(mean);
    spread += sqrt(not_negative(squares * share - shift * shift));
    second = max(second, min(top, mean));
    top = max(top, mean);
  }

  // Runs of `width` lanes hold all the classes between them. Lanes that `write` store point i.
  __device__ void finish(const ScoresArgs& args, int64_t i, int width, Real expected,
                         Range<Real> range, bool write) {
    for (int offset = width / 2; offset > 0; offset /= 2) {
      const Real other_top = __shfl_xor_sync(kAllLanes, top, offset);
      second = max(max(second, __shfl_xor_sync(kAllLanes, second, offset)), min(top, other_top));
      top = max(top, other_top);
    }
    const Real result =
        finish_score(args.score, sum_lanes(entropy, width), expected, sum_lanes(spread, width), top,
                     second, Real(args.points.classes));
    if (!write) return;
    if (args.precise) {
      static_cast<double*>(args.out)[i] = result;
    } else {
      static_cast<float*>(args.out)[i] = float(result);
    }
    unsigned odd = 0;
    find_oddities(expected, range.lowest, range.highest, range.drift, Real(args.tolerance),
                  [&](Oddity oddity, bool holds) { odd |= unsigned(holds) << oddity; });
    for (Word* first = reinterpret_cast<Word*>(args.firsts); first && odd; ++first, odd >>= 1) {
      if (odd & 1) lower_to(first, i);
    }
  }
};

// For a point of any size and type, which a warp holds in memory.
struct Scorer {
  ScoresArgs args;

  template <class Real>
  __device__ void operator()(int64_t i, const Point<Real>& point) const {
    Summary<Real> summary{1 / Real(point.samples)};
    for (int c = lane(); c < point.classes; c += 32) {
      Real sum = 0, squares = 0;
      for (int t = 0; t < point.samples; ++t) {
        const Real difference = point.p(t, c) - point.p(0, c);
        sum += difference, squares += difference * difference;
      }
      summary.add(point.p(0, c), sum, squares);
    }
    Real excess = 0;
    for (int t = lane(); t < point.samples; t += 32) excess += point.entropy(t) - point.entropy(0);
    const Real expected = point.entropy(0) + sum_lanes(excess) * summary.share;
    summary.finish(args, i, 32, expected, point.range.over(32), lane() == 0);
  }
};

// In registers: a `team` of lanes holds one sample, `Each` classes to a lane, and a `crew` of lanes
// goes through one point's samples.
template <class Value, int Each>
__global__ void __launch_bounds__(kThreads, Each <= 10 && sizeof(Value) == 4 ? 3 : 1)
    streaming_kernel(ScoresArgs args, int team, int crew) {
  const Points& points = args.points;
  const int64_t i = int64_t(blockIdx.x) * (kThreads / crew) + threadIdx.x / crew;
  const int64_t offset = points.offset(min(i, points.count - 1));
  const int samples = int(points.samples), teams = crew / team, member = lane() % team;
  const int held = (int(points.classes) - member + team - 1) / team;
  const Value* start =
      static_cast<const Value*>(points.data) + offset + member * points.class_stride;

  Value next[Each] = {};
  const auto fetch = [&](int t) {
    const Value* data = start + min(t, samples - 1) * points.sample_stride;
#pragma unroll
    for (int j = 0; j < Each; ++j)
      next[j] = j < held ? *strided(data, j, team * points.class_stride) : Value{};
  };
  const float absent = points.probabilities ? 0 : -INFINITY;

  // The entropy comes after the classes.
  float origin[Each + 1], sum[Each + 1] = {}, squares[Each] = {};
  Range<float> range;
  int t = lane() % crew / team;
  constexpr bool kAhead = Each <= 16;  // whether there are registers for the next sample
  if (kAhead) fetch(t);
  for (int first = 0; first < samples; first += teams, t += teams) {
    if (!kAhead) fetch(t);
    float p[Each + 1];
#pragma unroll
    for (int j = 0; j < Each; ++j) p[j] = j < held ? float(next[j]) : absent;
    if (kAhead && first + teams < samples) fetch(t + teams);
    p[Each] = normalise(points.probabilities, team, range, [&](auto visit) {
#pragma unroll
      for (int j = 0; j < Each; ++j) visit(p[j]);
    });
    if (first == 0) {
#pragma unroll
      for (int j = 0; j <= Each; ++j) {
        origin[j] = __shfl_sync(kAllLanes, p[j], lane() / crew * crew + member);
      }
    }
    if (t >= samples) continue;
#pragma unroll
    for (int j = 0; j <= Each; ++j) {
      const float difference = p[j] - origin[j];
      sum[j] += difference;
      if (j < Each) squares[j] += difference * difference;
    }
  }
  for (int offset = team; offset < crew; offset *= 2) {
#pragma unroll
    for (int j = 0; j <= Each; ++j) {
      sum[j] += __shfl_xor_sync(kAllLanes, sum[j], offset);
      if (j < Each) squares[j] += __shfl_xor_sync(kAllLanes, squares[j], offset);
    }
  }
  Summary<float> summary{1 / float(samples)};
#pragma unroll
  for (int j = 0; j < Each; ++j) summary.add(origin[j], sum[j], squares[j]);
  summary.finish(args, i, team, origin[Each] + sum[Each] * summary.share, range.over(crew),
                 i < points.count && lane() % crew == 0);
}

template <class Value>
void stream(const ScoresArgs& args, const Context& context) {
  const Points& points = args.points;
  const int team = int(std::min<size_t>(32, std::bit_ceil(size_t(ceil_div(points.classes, 16)))));
  const int teams = int(std::bit_floor(size_t(std::clamp(small(points.samples) / 4, 1, 8))));
  const int crew = std::min(32, team * teams);
  const int64_t each = ceil_div(points.classes, team);
  const auto kernel = each <= 2    ? streaming_kernel<Value, 2>
                      : each <= 5  ? streaming_kernel<Value, 5>
                      : each <= 10 ? streaming_kernel<Value, 10>
                      : each <= 16 ? streaming_kernel<Value, 16>
                                   : streaming_kernel<Value, 32>;
  launch(context, kernel, ceil_div(points.count, kThreads / crew), 0, args, team, crew);
}

}  // namespace

void scores(const ScoresArgs& args, const Context& context) {
  const Points& points = args.points;
  if (int64_t* firsts = args.firsts) {
    for_each(context, kOddities,
             [firsts, count = points.count] __device__(int64_t i) { firsts[i] = count; });
  }
  const bool fits = points.classes <= 32 * 32 && points.class_stride < (1 << 25);
  if (args.precise || points.dtype == Dtype::float64 || !fits) {
    PointReader(context, points, args.precise).read(0, points.count, Scorer{args});
  } else if (points.dtype == Dtype::float32) {
    stream<float>(args, context);
  } else {
    points.dtype == Dtype::float16 ? stream<Half>(args, context) : stream<BFloat16>(args, context);
  }
}

}  // namespace flashbald::gpu
