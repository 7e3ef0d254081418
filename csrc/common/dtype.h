// The floating-point types that kernels read.
#pragma once

#include <cstring>

#include "common/portable.h"

namespace flashbald {

enum class Dtype : int32_t { float16, bfloat16, float32, float64 };

FB_INLINE float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

struct Half {
  uint16_t bits;

  // Branch-free, so loops over it vectorise, and free of denormals, which kernels flush.
  FB_INLINE operator float() const {
    const uint32_t magnitude = bits & 0x7FFFu, sign = uint32_t(bits & 0x8000u) << 16;
    const bool tiny = magnitude < 0x0400u;
    const uint32_t rebias = magnitude >= 0x7C00u ? 224u : 112u + tiny;
    const float value = float_from_bits(((magnitude << 13) + (rebias << 23)) | sign);
    return value - float_from_bits(tiny ? (113u << 23) | sign : 0u);
  }
};

struct BFloat16 {
  uint16_t bits;

  FB_INLINE operator float() const { return float_from_bits(uint32_t(bits) << 16); }
};

// Calls visit with `data` as a pointer to its real type.
template <class Visit>
FB_INLINE void with_type(Dtype dtype, const void* data, Visit visit) {
  switch (dtype) {
    case Dtype::float16:
      return visit(static_cast<const Half*>(data));
    case Dtype::bfloat16:
      return visit(static_cast<const BFloat16*>(data));
    case Dtype::float32:
      return visit(static_cast<const float*>(data));
    case Dtype::float64:
      return visit(static_cast<const double*>(data));
  }
}

}  // namespace flashbald
