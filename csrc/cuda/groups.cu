// Groups similar posteriors. Any grouping gives a valid bound on a gain; a good one a tight one.
//
// Evenly spaced rows are the first centres. Each row then joins the centre that it overlaps most,
// and the groups' sums are the next centres. An earlier partition is not used.
#include "cuda/joint.h"
#include "cuda/operators.h"
#include "cuda/tile.h"

namespace flashbald::gpu {
namespace {

using T = TallTile<float>;
constexpr int kRounds = 2;

constexpr double kUnit = 0x1p-63;

// The operands hold square roots, so their products are Bhattacharyya coefficients. `best` has an
// overlap's bits above its centre's complement, so the largest is the first of the best.
__global__ void __launch_bounds__(kThreads, 2)
    assign_kernel(GroupsArgs args, const float* roots, const float* centres, int64_t count,
                  Word* best) {
  const unsigned across = unsigned(ceil_div(count, T::kColumns));
  const int64_t first_row = int64_t(blockIdx.x / across) * T::kRows;
  const int64_t first = int64_t(blockIdx.x % across) * T::kColumns;
  const T tile = product(*shared_memory<T::Shared>(), int(args.samples), roots, first_row,
                         args.configurations, centres, first, count);
#pragma unroll
  for (int i = 0; i < T::kRowsEach; ++i) {
    Word own = 0;
#pragma unroll
    for (int j = 0; j < T::kColumnsEach; ++j) {
      const uint32_t centre = uint32_t(first + T::column(j));
      if (centre < count) own = max(own, Word(__float_as_uint(tile.sum[i][j])) << 32 | ~centre);
    }
    own = max_lanes(own, 4);
    const int64_t row = first_row + T::row(i);
    if (lane() % 4 == 0 && row < args.configurations) atomicMax(best + row, own);
  }
}

}  // namespace

int64_t groups(const GroupsArgs& given, const Context& context) {
  const GroupsArgs args = given;
  const int64_t rows = args.configurations, samples = args.samples;
  const int64_t count = std::min(args.wanted, rows);
  float* roots = scratch<float>(context, samples * padded(rows));
  float* centres = scratch<float>(context, samples * padded(count));
  Word *best = scratch<Word>(context, rows + count * samples), *sums = best + rows;
  split_joint<float>(context, args.joint, rows, samples, true, roots, nullptr);
  for_each(context, samples * padded(count), [=] __device__(int64_t i) {
    const int64_t t = i / padded(count), centre = i % padded(count);
    centres[i] = centre < count ? roots[t * padded(rows) + centre * rows / count] : 0;
  });
  for (int round = 0; round < kRounds; ++round) {
    if (round > 0) split_joint<float>(context, args.merged, count, samples, true, centres, nullptr);
    for_each(context, rows + count * samples, [=] __device__(int64_t i) { best[i] = 0; });
    launch(context, assign_kernel, ceil_div(rows, T::kRows) * ceil_div(count, T::kColumns),
           sizeof(T::Shared), args, roots, centres, count, best);
    // Mass is rounded up, as more of it can only raise a gain.
    for_each<32>(context, rows, [=] __device__(int64_t m) {
      const int64_t group = ~uint32_t(best[m]);
      if (lane() == 0) args.group[m] = int32_t(group);
      for (int64_t t = lane(); t < samples; t += 32) {
        atomicAdd(sums + group * samples + t, Word(ceil(args.joint[m * samples + t] / kUnit)));
      }
    });
    for_each(context, count * samples,
             [=] __device__(int64_t i) { args.merged[i] = double(sums[i]) * kUnit; });
  }
  return count;
}

}  // namespace flashbald::gpu
