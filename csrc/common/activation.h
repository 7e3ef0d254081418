// Activation functions, for a float or a vector of floats. All of them pass NaN on.
#pragma once

#include "common/portable.h"

namespace flashbald {

enum class Curve : int32_t { identity, clamp, leaky, elu, sigmoid, tanh, silu, gelu, gelu_tanh };

// curve(scale * x). `a` and `b` are clamp's limits; `a` is also leaky's slope and elu's alpha.
struct Activation {
  Curve curve;
  float scale, a, b;
};

// `exp` is only given arguments that are not positive.
template <class V, class Exp>
FB_INLINE V activate(const Activation& f, V x, Exp exp) {
  const V zero{};
  x = x * f.scale;
  const auto logistic = [&](V z) {
    const V e = exp(z < zero ? z : -z);
    return (z < zero ? e : zero + 1.0f) / (e + 1.0f);
  };
  switch (f.curve) {
    case Curve::identity:
      break;
    case Curve::clamp: {
      const V low = zero + f.a, high = zero + f.b;
      x = low > x ? low : x;
      return high < x ? high : x;
    }
    case Curve::leaky:
      return x < zero ? x * f.a : x;
    case Curve::elu:
      return x < zero ? (exp(x < zero ? x : zero) - 1.0f) * f.a : x;
    case Curve::sigmoid:
      return logistic(x);
    case Curve::tanh:
      return logistic(x * 2.0f) * 2.0f - 1.0f;
    case Curve::silu:
      return x * logistic(x);
    case Curve::gelu_tanh:
      return x * logistic(x * (x * x * 0.044715f + 1.0f) * 1.59576912f);
    case Curve::gelu: {
      // The normal tail by Abramowitz and Stegun 7.1.26, good to 1e-7.
      const V z = (x < zero ? -x : x) * 0.70710678f;
      const V t = 1.0f / (z * 0.3275911f + 1.0f);
      const V series =
          (((t * 1.061405429f - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t +
          0.254829592f;
      const V tail = series * t * exp(-z * z) * 0.5f;
      return x * (x < zero ? tail : 1.0f - tail);
    }
  }
  return x;
}

}  // namespace flashbald
