// Every random number in the library, as a pure function of a key and a counter.
#pragma once

#include "common/portable.h"

namespace flashbald {

struct Words {
  uint32_t at[4];
};

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
FB_INLINE Words philox(uint64_t key, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  uint32_t low = uint32_t(key), high = uint32_t(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t(a) * 0xD2511F53u, second = uint64_t(c) * 0xCD9E8D57u;
    a = uint32_t(second >> 32) ^ b ^ low;
    b = uint32_t(second);
    c = uint32_t(first >> 32) ^ d ^ high;
    d = uint32_t(first);
    low += 0x9E3779B9u;
    high += 0xBB67AE85u;
  }
  return {{a, b, c, d}};
}

// Strictly inside (0, 1), so its logarithm is finite.
FB_INLINE double to_uniform(uint32_t word) { return (double(word) + 0.5) * 0x1p-32; }

// One dropout site. Thresholds have 31 bits so that rates of exactly 0 and 1 both fit.
struct Dropout {
  uint64_t key;
  uint32_t threshold;

  // The words of units 4 * quad .. 4 * quad + 3 along the last axis.
  FB_INLINE Words draw(uint32_t quad, uint32_t line, uint32_t sample, uint32_t position) const {
    return philox(key, quad, line, sample, position);
  }
  FB_INLINE bool keeps(uint32_t word) const { return (word >> 1) >= threshold; }
};

// Names the index-th line of an array by its coordinates, so padding an axis renames nothing.
FB_INLINE uint32_t line_name(int64_t index, const int64_t* shape, int axes) {
  uint32_t name = 0, place = 1;
  for (int axis = axes - 1; axis >= 0; --axis) {
    name += uint32_t(index % shape[axis]) * place;
    index /= shape[axis];
    place *= 0x9E3779B1u;
  }
  return name;
}

// The class that a word selects from cumulative probabilities; never one of probability zero.
FB_INLINE int32_t draw_label(uint32_t word, const double* cumulative, int64_t classes) {
  const double target = to_uniform(word) * cumulative[classes - 1];
  int64_t low = 0, high = classes - 1;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    const bool beyond = cumulative[middle] <= target;
    low = beyond ? middle + 1 : low;
    high = beyond ? high : middle;
  }
  return int32_t(low);
}

}  // namespace flashbald
