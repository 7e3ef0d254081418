// From a point's sums to its score, for a number or a vector of them.
#pragma once

#include "common/args.h"

namespace flashbald {

FB_INLINE bool needs_spread(Score score) {
  return score == Score::bald || score == Score::mean_std;
}

// `spread` sums the classes' standard deviations; `top` and `second` are mean probabilities.
template <class V, class Real>
FB_INLINE V finish_score(Score score, V entropy, V expected, V spread, V top, V second,
                         Real classes) {
  switch (score) {
    case Score::bald:
      return spread == V{} ? V{} : not_negative(entropy - not_negative(expected));
    case Score::entropy:
      return not_negative(entropy);
    case Score::expected_entropy:
      return not_negative(expected);
    case Score::variation_ratio:
      return not_negative(Real(1) - top);
    case Score::mean_std:
      return spread / classes;
    default:
      return not_negative(Real(1) - (top - second));
  }
}

// Calls note(oddity, whether it holds). An invalid row leaves the expected entropy NaN or infinite.
template <class V, class Real, class Note>
FB_INLINE void find_oddities(V expected, V lowest, V highest, V drift, Real tolerance, Note note) {
  note(kInvalid, expected * Real(0) != V{});
  note(kBelowZero, lowest < -tolerance);
  note(kAboveOne, highest > 1 + tolerance);
  note(kDrifts, drift > tolerance);
}

}  // namespace flashbald
