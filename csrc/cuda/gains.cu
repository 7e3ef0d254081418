// gain(x) = Σ_m w_m [H(r_m p_x) − r_m · h_x]: a tiled product with the entropy as its epilogue.
// It is always exact, to rounding, so it has no use for the tolerance.
#include "cuda/bundle.h"
#include "cuda/joint.h"
#include "cuda/operators.h"
#include "cuda/tile.h"

namespace flashbald::gpu {
namespace {

// A column is one class of one point.
template <class Real>
struct Pass {
  int64_t configurations, samples, columns;
  const Real *posteriors, *weights;
  const double* marginal;  // [T]: Σ_m w_m r_m
  Real* probabilities;     // [T, padded(columns)]
  double* expected;        // [points]: marginal · h_x
  bool* varies;            // [points]: whether any sample differs from the first
  int64_t part_rows;       // configurations that one block sums over
  double* shares;          // [parts, columns]: of Σ_m w_m H(r_m p_x)

  template <class Wide>
  __device__ void operator()(int64_t i, const Point<Wide>& point) const {
    bool differs = false;
    for (int at = lane(); at < point.samples * point.classes; at += 32) {
      const int t = at / point.classes, c = at % point.classes;
      probabilities[t * padded(columns) + i * point.classes + c] = Real(point.p(t, c));
      differs |= point.p(t, c) != point.p(0, c);
    }
    double sum = 0;
    for (int t = lane(); t < point.samples; t += 32) {
      sum += marginal[t] * point.entropy(t);
      for (int64_t c = columns; i == 0 && c < padded(columns); ++c)
        probabilities[t * padded(columns) + c] = 0;
    }
    sum = sum_lanes(sum);
    differs = __ballot_sync(kAllLanes, differs) != 0;
    if (lane() == 0) expected[i] = sum, varies[i] = differs;
  }
};

template <class Real>
struct Shared {
  using T = TallTile<Real>;
  typename T::Shared tile;
  Real totals[T::kDown][T::kColumns];
};

template <class Real>
__global__ void __launch_bounds__(kThreads, 2) entropies_kernel(Pass<Real> pass) {
  using T = TallTile<Real>;
  Shared<Real>& shared = *shared_memory<Shared<Real>>();
  const unsigned parts = unsigned(ceil_div(pass.configurations, pass.part_rows));
  const unsigned part = blockIdx.x % parts, first_column = blockIdx.x / parts * T::kColumns;
  const int end = int(min(pass.configurations, (part + 1) * pass.part_rows));
  Real* totals = shared.totals[T::rank_down()];  // Each thread has its own columns.
#pragma unroll
  for (int j = 0; j < T::kColumnsEach; ++j) totals[T::column(j)] = 0;

  for (int first = int(part * pass.part_rows); first < end; first += T::kRows) {
    const T tile =
        product(shared.tile, int(pass.samples), pass.posteriors, first, int(pass.configurations),
                pass.probabilities, first_column, int(pass.columns));
    Real sums[T::kColumnsEach] = {};
#pragma unroll
    for (int i = 0; i < T::kRowsEach; ++i) {
      const Real weight = first + T::row(i) < end ? pass.weights[first + T::row(i)] : 0;
#pragma unroll
      for (int j = 0; j < T::kColumnsEach; ++j) {
        sums[j] -= weight * tile.sum[i][j] * logarithm(tile.sum[i][j]);
      }
    }
#pragma unroll
    for (int j = 0; j < T::kColumnsEach; ++j) totals[T::column(j)] += sums[j];
  }
  __syncthreads();
  if (threadIdx.x >= T::kColumns || first_column + threadIdx.x >= pass.columns) return;
  double total = 0;
  for (const auto& row : shared.totals) total += row[threadIdx.x];
  pass.shares[part * pass.columns + first_column + threadIdx.x] = total;
}

template <class Real>
void run(const GainsArgs& args, const Context& context) {
  using T = TallTile<Real>;
  const int64_t rows = args.configurations, count = args.points.count;
  const int64_t samples = args.points.samples, classes = args.points.classes;
  const double* joint = args.joint;
  Real *posteriors = scratch<Real>(context, samples * padded(rows)),
       *weights = scratch<Real>(context, rows);
  split_joint(context, joint, rows, samples, false, posteriors, weights);
  double* marginal = scratch<double>(context, samples);
  for_each<32>(context, samples, [=] __device__(int64_t t) {
    double sum = 0;
#pragma unroll 8
    for (int64_t m = lane(); m < rows; m += 32) sum += joint[m * samples + t];
    sum = sum_lanes(sum);
    if (lane() == 0) marginal[t] = sum;
  });

  // With few points, more blocks share out the rows. Short sums also keep the rounding small.
  const int64_t part_rows =
      T::kRows * (count * classes < T::kColumns * kResidentBlocks / 64 ? 1 : 8);
  const int64_t parts = ceil_div(rows, part_rows);
  const int64_t point_bytes = classes * std::max<int64_t>(samples * sizeof(Real), parts * 8);
  const int64_t most = std::clamp<int64_t>(kScratchBytes / point_bytes, 1, count);
  Pass<Real> pass{rows,
                  samples,
                  0,
                  posteriors,
                  weights,
                  marginal,
                  scratch<Real>(context, samples * padded(most * classes)),
                  scratch<double>(context, most),
                  scratch<bool>(context, most),
                  part_rows,
                  scratch<double>(context, parts * most * classes)};
  const PointReader reader(context, args.points, args.precise);
  for (int64_t first = 0; first < count; first += most) {
    const int64_t points = std::min(most, count - first);
    pass.columns = points * classes;
    reader.read(first, points, pass);
    launch(context, entropies_kernel<Real>, ceil_div(pass.columns, T::kColumns) * parts,
           sizeof(Shared<Real>), pass);
    double* out = args.out + first;
    for_each<32>(context, points, [=] __device__(int64_t i) {
      double sum = 0;
      for (int64_t at = lane(); at < parts * classes; at += 32) {
        sum += pass.shares[at / classes * pass.columns + i * classes + at % classes];
      }
      sum = sum_lanes(sum);
      if (lane() == 0) out[i] = pass.varies[i] ? sum - pass.expected[i] : 0;
    });
  }
}

}  // namespace

void gains(const GainsArgs& args, const Context& context) {
  if (args.points.count == 0) return;
  args.precise ? run<double>(args, context) : run<float>(args, context);
}

}  // namespace flashbald::gpu
