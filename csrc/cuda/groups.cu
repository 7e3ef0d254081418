// Groups similar posteriors. Any grouping gives a valid bound on a gain; a good one a tight one.
//
// Evenly spaced rows are the first centres. Each row then joins the centre that it overlaps most,
// and the groups' sums are the next centres. An earlier partition is not used.
#include "cuda/joint.h"
#include "cuda/operators.h"
#include "cuda/tile.h"

namespace flashbald::gpu {
namespace {

using T = SquareTile<float>;
constexpr int kRounds = 2;

// The operands hold square roots, so their products are Bhattacharyya coefficients.
__global__ void __launch_bounds__(kThreads)
    assign_kernel(GroupsArgs args, const float* roots, const float* centres, int64_t count) {
  const int64_t first_row = int64_t(blockIdx.x) * T::kRows;
  // The overlap's bits above the centre's complement: the largest is the first of the best.
  unsigned long long best[T::kRowsEach] = {};
  for (int64_t first = 0; first < count; first += T::kColumns) {
    const T tile = product(*shared_memory<T::Shared>(), int(args.samples), roots, first_row,
                           args.configurations, centres, first, count);
#pragma unroll
    for (int j = 0; j < T::kColumnsEach; ++j) {
      const uint32_t centre = uint32_t(min(first + T::column(j), count - 1));
#pragma unroll
      for (int i = 0; i < T::kRowsEach; ++i) {
        const unsigned long long overlap = __float_as_uint(tile.sum[i][j]);
        best[i] = max(best[i], overlap << 32 | ~centre);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < T::kRowsEach; ++i) {
    const uint32_t centre = ~uint32_t(max_lanes(best[i], T::kAcross));
    if (threadIdx.x % T::kAcross == 0 && first_row + T::row(i) < args.configurations) {
      args.group[first_row + T::row(i)] = int32_t(centre);
    }
  }
}

}  // namespace

int64_t groups(const GroupsArgs& given, const Context& context) {
  const GroupsArgs args = given;
  const int64_t rows = args.configurations, samples = args.samples;
  const int64_t count = std::min(args.wanted, rows), runs = ceil_div(samples, 32);
  float* roots = scratch<float>(context, samples * rows);
  float* centres = scratch<float>(context, samples * count);
  split_joint<float>(context, args.joint, rows, samples, true, roots, nullptr);
  for_each(context, samples * count, [=] __device__(int64_t i) {
    centres[i] = roots[i / count * rows + i % count * rows / count];
  });
  for (int round = 0; round < kRounds; ++round) {
    if (round > 0) split_joint<float>(context, args.merged, count, samples, true, centres, nullptr);
    launch(context, assign_kernel, ceil_div(rows, T::kRows), sizeof(T::Shared), args, roots,
           centres, count);
    // A warp adds up 32 samples of one group, taking its members in order.
    for_each<32>(context, count * runs, [=] __device__(int64_t i) {
      const int64_t group = i / runs, t = i % runs * 32 + lane();
      double sum = 0;
      for (int64_t first = 0; first < rows; first += 32) {
        const bool member = first + lane() < rows && args.group[first + lane()] == group;
        for (unsigned left = __ballot_sync(kAllLanes, member); left; left &= left - 1) {
          if (t < samples) sum += args.joint[(first + __ffs(left) - 1) * samples + t];
        }
      }
      if (t < samples) args.merged[group * samples + t] = sum;
    });
  }
  return count;
}

}  // namespace flashbald::gpu
