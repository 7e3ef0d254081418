// Means and variances over samples. Sums are in float64, and of differences from the first sample,
// so they stay accurate far from zero.
#include "common/regression.h"
#include "cuda/operators.h"
#include "cuda/parallel.h"

namespace flashbald::gpu {
namespace {

// A team of lanes shares the samples of one output. Jobs past the last come along for the shuffles.
template <int Team, class Source>
__device__ void summarise(const MomentsArgs& args, const Source* data, int64_t job) {
  const int64_t total = args.points.count * args.points.classes;
  const Points& points = args.points;
  const int64_t i = min(job, total - 1), outputs = points.classes, samples = points.samples;
  const int64_t point = outputs == 1 ? i : i / outputs, output = i - point * outputs;
  const Source* from = data + points.offset(point) + output * points.class_stride;
  const int member = lane() % Team;
  const double origin = from[0];
  double sum = 0, squares = 0;
#pragma unroll 4
  for (int64_t t = member; t < samples; t += Team) {
    const double difference = double(from[t * points.sample_stride]) - origin;
    sum += difference, squares += difference * difference;
  }
  const double share = 1 / double(samples), shift = sum_lanes(sum, Team) * share;
  squares = sum_lanes(squares, Team);
  if (job >= total) return;
  if (args.mean && member == 0) {
    args.mean[i] = origin + shift;
    args.variance[i] = variance_of(shift, squares * share);
  }
  for (int64_t t = member; args.centred && t < samples; t += Team) {
    const double value = double(from[t * points.sample_stride]) - origin - shift;
    const int64_t at = i * samples + t;
    if (args.precise) {
      static_cast<double*>(args.centred)[at] = value;
    } else {
      static_cast<float*>(args.centred)[at] = float(value);
    }
  }
}

template <int Team>
void run(const MomentsArgs args, const Context& context) {
  const int64_t jobs = round_up(args.points.count * args.points.classes, 32 / Team);
  for_each<Team>(context, jobs, [=] __device__(int64_t job) {
    with_type(args.points.dtype, args.points.data,
              [&](const auto* data) { summarise<Team>(args, data, job); });
  });
}

}  // namespace

// Neighbouring lanes write neighbouring values, or else read them.
bool moments(const MomentsArgs& args, const Context& context) {
  args.centred || args.points.sample_stride <= 2 ? run<8>(args, context) : run<1>(args, context);
  return false;
}

}  // namespace flashbald::gpu
