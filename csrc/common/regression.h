// The arithmetic of a variance, and of one greedy pick for regression.
#pragma once

#include <cmath>

#include "common/args.h"

namespace flashbald {

// From the mean and the mean square of some differences. An overflow stays infinite.
FB_INLINE double variance_of(double mean, double square) {
  return square < double(INFINITY) ? not_negative(square - mean * mean) : square;
}

// Stands for the variance of a row that has been picked.
inline constexpr double kPicked = -1;

// The least variance that ties with the highest, or NaN, which none reaches, if picking stops.
FB_INLINE double tied_variance(const PivotsArgs& args, double highest) {
  const double gain = log1p(highest) / 2 * (1 - args.tie);
  if (!(gain > args.floor && highest < double(INFINITY))) return double(NAN);
  return fmin(expm1(2 * gain), highest);
}

// Given the label of g, a row r becomes r − step (r · g) g.
struct Pivot {
  double gain, length, step;

  FB_INLINE explicit Pivot(double variance)
      : gain(log1p(variance) / 2), length(sqrt(1 + variance)), step(1 / length / (length + 1)) {}
};

}  // namespace flashbald
