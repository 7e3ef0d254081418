// The posterior over samples for each label configuration of the picks, built in log space.
#include "common/labels.h"
#include "cuda/operators.h"
#include "cuda/parallel.h"

namespace flashbald::gpu {

// Equal configurations keep a row each: counting the distinct ones would stall the host.
int64_t posteriors(const PosteriorsArgs& given, const Context& context) {
  const PosteriorsArgs args = given;
  const int64_t samples = args.samples, classes = args.classes;
  double* cumulative = scratch<double>(context, args.picks * samples * classes);
  double* logs = scratch<double>(context, args.picks * classes * samples);
  for_each(context, args.picks * samples, [=] __device__(int64_t row) {
    double sum = 0;
    for (int64_t c = 0; c < classes; ++c) {
      const double p = args.picked[row * classes + c];
      cumulative[row * classes + c] = sum += p;
      logs[(row / samples * classes + c) * samples + row % samples] = log(p);
    }
  });

  // Each lane reads and writes its own samples only.
  for_each<32>(context, args.configurations, [=] __device__(int64_t m) {
    double* row = args.joint + m * samples;
    for (int64_t t = lane(); t < samples; t += 32) row[t] = 0;
    spell_labels(args, cumulative, m, [&](int64_t pick, int32_t label) {
      const double* terms = logs + (pick * classes + label) * samples;
      for (int64_t t = lane(); t < samples; t += 32) row[t] += terms[t];
    });
    double top = -INFINITY, total = 0, product = 0;
    for (int64_t t = lane(); t < samples; t += 32) top = max(top, row[t]);
    top = max_lanes(top);
    const bool possible = top > -INFINITY;
    for (int64_t t = lane(); t < samples; t += 32) {
      const double exponent = possible ? max(row[t] - top, -1000.0) : 0;
      row[t] = exp(exponent);
      total += row[t], product += row[t] * exponent;
    }
    total = sum_lanes(total), product = sum_lanes(product);
    const double weight = !possible    ? 0
                          : args.draws ? 1 / double(args.configurations)
                                       : exp(top) * total / double(samples);
    for (int64_t t = lane(); t < samples; t += 32) row[t] *= weight / total;
    if (lane() == 0) args.entropy[m] = weight * (log(total) - product / total);
  });
  return args.configurations;
}

}  // namespace flashbald::gpu
