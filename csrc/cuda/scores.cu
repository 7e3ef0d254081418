// Every per-point score, in one pass over the predictions.
#include "common/scores.h"
#include "cuda/bundle.h"
#include "cuda/operators.h"

namespace flashbald::gpu {
namespace {

struct Scorer {
  ScoresArgs args;

  // Sums are of differences from the first sample, so they are exactly zero for equal samples.
  template <class Real>
  __device__ void operator()(int64_t i, const Point<Real>& point) const {
    const Real share = 1 / Real(point.samples);
    // With few classes, several teams of lanes share out the samples.
    const int width = min(point.classes, 32), teams = 32 / width, team = lane() / width;
    Real entropy = 0, spread = 0, top = 0, second = 0;
    for (int first = 0; first < point.classes; first += width) {
      const int c = first + lane() % width;
      const bool active = team < teams && c < point.classes;
      const Real origin = active ? point.p(0, c) : 0;
      Real own_sum = 0, own_squares = 0;
      for (int t = team; active && t < point.samples; t += teams) {
        const Real difference = point.p(t, c) - origin;
        own_sum += difference, own_squares += difference * difference;
      }
      Real sum = own_sum, squares = own_squares;
      for (int other = 1; other < teams; ++other) {
        sum += __shfl_sync(kAllLanes, own_sum, lane() % width + other * width);
        squares += __shfl_sync(kAllLanes, own_squares, lane() % width + other * width);
      }
      if (!active || team > 0) continue;
      const Real shift = sum * share, mean = not_negative(origin + shift);
      entropy -= mean * logarithm(mean);
      spread += sqrt(not_negative(squares * share - shift * shift));
      second = max(second, min(top, mean));
      top = max(top, mean);
    }
    for (int offset = 16; offset > 0; offset /= 2) {
      const Real other_top = __shfl_xor_sync(kAllLanes, top, offset);
      second = max(max(second, __shfl_xor_sync(kAllLanes, second, offset)), min(top, other_top));
      top = max(top, other_top);
    }
    Real excess = 0;
    for (int t = lane(); t < point.samples; t += 32) excess += point.entropy(t) - point.entropy(0);
    const Real expected = point.entropy(0) + sum_lanes(excess) * share;
    entropy = sum_lanes(entropy), spread = sum_lanes(spread);

    Real result[kScoreCount] = {};
    finish_scores(result, entropy, expected, spread, top, second, Real(point.classes));
    if (args.points.probabilities) {
      result[kLowest] = -max_lanes(-point.lowest);
      result[kHighest] = max_lanes(point.highest);
      result[kDrift] = max_lanes(point.drift);
    }
    Real own = 0;
#pragma unroll
    for (int s = 0; s < kScoreCount; ++s) own = lane() == s ? result[s] : own;
    if (lane() >= kScoreCount) return;
    const int64_t at = lane() * args.points.count + i;
    if (args.precise) {
      static_cast<double*>(args.out)[at] = own;
    } else {
      static_cast<float*>(args.out)[at] = float(own);
    }
  }
};

}  // namespace

void scores(const ScoresArgs& args, const Context& context) {
  PointReader(context, args.points, args.precise).read(0, args.points.count, Scorer{args});
}

}  // namespace flashbald::gpu
