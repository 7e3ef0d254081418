// A joint as the operand of a product.
#pragma once

#include "cuda/tile.h"

namespace flashbald::gpu {

// Writes [T, padded(M)] posteriors, or their square roots, and if asked their [M] weights.
template <class Real>
void split_joint(const Context& context, const double* joint, int64_t configurations,
                 int64_t samples, bool roots, Real* posteriors, Real* weights) {
  const int64_t pitch = padded(configurations);
  for_each<32>(context, pitch, [=] __device__(int64_t m) {
    if (m >= configurations) {
      for (int64_t t = lane(); t < samples; t += 32) posteriors[t * pitch + m] = 0;
      return;
    }
    const double* row = joint + m * samples;
    double weight = 0;
    for (int64_t t = lane(); t < samples; t += 32) weight += row[t];
    weight = sum_lanes(weight);
    const double scale = weight > 1e-30 ? 1 / weight : 0;
    for (int64_t t = lane(); t < samples; t += 32) {
      const Real share = Real(row[t] * scale);
      posteriors[t * pitch + m] = roots ? sqrt(share) : share;
    }
    if (weights && lane() == 0) weights[m] = Real(weight);
  });
}

}  // namespace flashbald::gpu
