// The arithmetic of a variance, and of one greedy pick for regression.
#pragma once

#include <cmath>

#include "common/args.h"

namespace flashbald {

// From the mean and the mean square of some differences. An overflow stays infinite.
FB_INLINE double variance_of(double mean, double square) {
  return square < double(INFINITY) ? not_negative(square - mean * mean) : square;
}

// The least variance whose gain ties with that of `highest`; NaN, which none reaches, on overflow.
FB_INLINE double tied_variance(double highest, double tie) {
  if (!(highest < double(INFINITY))) return double(NAN);
  return fmin(expm1(log1p(highest) * (1 - tie)), highest);
}

// Given the label of a point with f R = g, each row r of R becomes r − step (r · g) g. Every
// point's variance falls by (f · u)², for the direction u = R g / length, with R as it was.
struct Pivot {
  double gain, length, step;

  FB_INLINE explicit Pivot(double variance)
      : gain(log1p(variance) / 2), length(sqrt(1 + variance)), step(1 / length / (length + 1)) {}
};

// Holds a point's variance |f R|². Following the directions is cheap, but the subtractions cancel,
// so points whose interval reaches the best are worked out again from R.
struct Interval {
  double high, width;

  FB_INLINE double low() const { return not_negative(high - width); }

  // By the directions whose products with f have these sums of squares and of sizes.
  FB_INLINE void lower(double squares, double sizes, int count, double rounding) {
    const double slack = (2 * sizes + count * rounding) * rounding;
    high = not_negative(high - squares + slack), width += 2 * slack;
  }
};

// Stands for the variance of a point that has been picked.
inline constexpr double kPicked = -1;

// A point before any label, from the moments of its samples.
struct Prior {
  Interval interval;
  double rounding;  // a bound on the error of f · u, as no direction is longer than 1

  FB_INLINE Prior(double mean, double variance, double scale, int64_t count) {
    constexpr double eps = 0x1p-52;
    const double samples = double(count), squared = variance * scale * scale * samples;
    const double share = eps * (16 + samples), error = squared * (share * samples);
    interval = {squared + error, 2 * error};
    rounding = 2 * share * sqrt(squared) + eps * samples * fabs(mean) * scale;
  }
};

}  // namespace flashbald
