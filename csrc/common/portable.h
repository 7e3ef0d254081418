// What host and device code both need from the language.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FB_INLINE __host__ __device__ __forceinline__
#else
#define FB_INLINE inline __attribute__((always_inline))
#endif

namespace flashbald {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

FB_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
FB_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// For a number or a vector of them. Both pass NaN on.
template <class V>
FB_INLINE V not_negative(V x) {
  return V{} > x ? V{} : x;
}
template <class V>
FB_INLINE V max_or_nan(V a, V b) {
  return a != a ? a : a > b ? a : b;
}

}  // namespace flashbald
