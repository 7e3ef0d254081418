// Vector maths, written once with the compiler's vector extensions for any register width.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "common/activation.h"

namespace flashbald::FB_ISA {

inline constexpr int kVectorBytes = FB_VECTOR_BYTES;

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};
template <class T>
using Vec = typename VectorOf<T>::type;
template <class V>
using Lane = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
FB_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
FB_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
FB_INLINE void store(Lane<V>* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

// Both return `b` if either side is NaN.
template <class V>
FB_INLINE V max(V a, V b) {
  return a > b ? a : b;
}
template <class V>
FB_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

// Cuts a and b into blocks of `Block` lanes and interleaves their even, or odd, blocks.
template <int Block, bool Odd, class V>
FB_INLINE V interleave(V a, V b) {
  constexpr int lanes = kLanes<Lane<V>>;
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(a, b, ((I & Block ? lanes + I - Block : I) + Odd * Block)...);
  }(std::make_integer_sequence<int, lanes>{});
}

template <class V, int Block = kLanes<Lane<V>> / 2>
FB_INLINE Lane<V> sum_lanes(V v) {
  v += interleave<Block, true>(v, v);
  if constexpr (Block == 1) {
    return v[0];
  } else {
    return sum_lanes<V, Block / 2>(v);
  }
}

template <class V, int Lanes, int Block = Lanes / 2>
FB_INLINE void transpose(V (&rows)[Lanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < Lanes; ++i) {
    if (i & Block) continue;
    const V a = rows[i], b = rows[i | Block];
    rows[i] = interleave<Block, false>(a, b);
    rows[i | Block] = interleave<Block, true>(a, b);
  }
  if constexpr (Block > 1) transpose<V, Lanes, Block / 2>(rows);
}

// to[i * stride][lane] = from[lane][i]
template <class T>
FB_INLINE void gather_lanes(const T* const* from, int64_t count, Vec<T>* to, int64_t stride = 1) {
  constexpr int lanes = kLanes<T>;
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    Vec<T> square[lanes];
#pragma GCC unroll 16
    for (int lane = 0; lane < lanes; ++lane) square[lane] = load(from[lane] + i);
    transpose(square);
#pragma GCC unroll 16
    for (int k = 0; k < lanes; ++k) to[(i + k) * stride] = square[k];
  }
  for (; i < count; ++i) {
    Vec<T> column{};
#pragma GCC unroll 16
    for (int lane = 0; lane < lanes; ++lane) column[lane] = from[lane][i];
    to[i * stride] = column;
  }
}

inline bool all_finite(const double* values, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += 0 * values[i];
  return sum == 0;
}

template <class T>
struct Ieee {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr int fraction = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  // Adding this leaves a small integer in the low bits of the sum.
  static constexpr T shifter = T(Bits(3) << (fraction - 1));
  // exp returns exactly 0 from here down.
  static constexpr T underflow = -bias * std::numbers::ln2_v<T>;
};

template <class V, size_t Terms>
FB_INLINE V polynomial(V x, const std::array<Lane<V>, Terms>& coefficients) {
  V sum = splat(coefficients[Terms - 1]);
#pragma GCC unroll 16
  for (size_t i = Terms - 1; i > 0; --i) sum = sum * x + coefficients[i - 1];
  return sum;
}

// For Ieee::underflow <= x <= 0, or NaN.
template <class V>
FB_INLINE V exp_in_range(V x) {
  using T = Lane<V>;
  using F = Ieee<T>;
  constexpr auto taylor = [] {
    std::array<T, sizeof(T) == 4 ? 7 : 13> terms{1};
    for (size_t i = 1; i < terms.size(); ++i) terms[i] = terms[i - 1] / T(i);
    return terms;
  }();
  constexpr T shifter = F::shifter + F::bias;
  const V shifted = x * std::numbers::log2e_v<T> + shifter;
  const V rest = x - (shifted - shifter) * std::numbers::ln2_v<T>;
  return polynomial(rest, taylor) * V(Vec<typename F::Bits>(shifted) << F::fraction);
}

// For x <= 0, -inf included, or NaN.
template <class V>
FB_INLINE V exp(V x) {
  return exp_in_range(max(splat(Ieee<Lane<V>>::underflow), x));
}

// For x >= 0. The result is finite even at 0, so x * log(x) needs no special case.
template <class V>
FB_INLINE V log(V x) {
  using T = Lane<V>;
  using F = Ieee<T>;
  using Bits = typename F::Bits;
  constexpr auto atanh = [] {
    std::array<T, sizeof(T) == 4 ? 4 : 10> terms{};
    for (size_t i = 0; i < terms.size(); ++i) terms[i] = T(2) / T(2 * i + 1);
    return terms;
  }();
  // Split x into 2^exponent * m, with m between sqrt(1/2) and sqrt(2).
  constexpr Bits root = std::bit_cast<Bits>(std::numbers::sqrt2_v<T> / 2);
  const Vec<Bits> bits = Vec<Bits>(x) + (std::bit_cast<Bits>(T(1)) - root);
  const V m = V((bits & ((Bits(1) << F::fraction) - 1)) + root);
  const V exponent =
      V((bits >> F::fraction) | std::bit_cast<Bits>(F::shifter)) - (F::shifter + F::bias);
  const V s = (m - T(1)) / (m + T(1));
  return s * polynomial(s * s, atanh) + exponent * std::numbers::ln2_v<T>;
}

inline void activate(const Activation& activation, const Vec<float>* from, Vec<float>* to,
                     int64_t count) {
  const auto run = [&](Activation f) __attribute__((always_inline)) {
    for (int64_t i = 0; i < count; ++i) {
      to[i] = flashbald::activate(f, from[i], [](Vec<float> x) { return exp(x); });
    }
  };
  // ReLU is too cheap to share its loop with a switch.
  if (activation.curve == Curve::clamp) {
    run({Curve::clamp, activation.scale, activation.a, activation.b});
  } else {
    run(activation);
  }
}

}  // namespace flashbald::FB_ISA
