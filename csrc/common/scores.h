// From a point's sums to its scores, for a number or a vector of them.
#pragma once

#include "common/args.h"

namespace flashbald {

// `spread` sums the classes' standard deviations; `top` and `second` are mean probabilities.
template <class V, class Real>
FB_INLINE void finish_scores(V (&result)[kScoreCount], V entropy, V expected, V spread, V top,
                             V second, Real classes) {
  expected = not_negative(expected);
  result[kBald] = spread == V{} ? V{} : not_negative(entropy - expected);
  result[kEntropy] = not_negative(entropy);
  result[kExpectedEntropy] = expected;
  result[kVariationRatio] = not_negative(Real(1) - top);
  result[kMeanStd] = spread / classes;
  result[kMargin] = not_negative(Real(1) - (top - second));
}

}  // namespace flashbald
