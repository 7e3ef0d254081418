// Every random number in the library, as a pure function of a key and a counter.
#pragma once

#include "common/portable.h"

namespace flashbald {

struct Words {
  uint32_t at[4];

  // On a GPU, indexing by a variable would move the words from registers to memory.
  FB_INLINE uint32_t pick(int64_t i) const {
    return i & 2 ? (i & 1 ? at[3] : at[2]) : i & 1 ? at[1] : at[0];
  }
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

FB_INLINE double uniform(uint64_t key, int64_t index) {
  return to_uniform(philox(key, uint32_t(index), 0, 0, 0).at[0]);
}

// One dropout site. Thresholds have 31 bits so that rates of exactly 0 and 1 both fit.
struct Dropout {
  uint64_t key;
  uint32_t threshold;

  // The words of units 4 * quad .. 4 * quad + 3 along the last axis.
  FB_INLINE Words draw(uint32_t quad, uint32_t line, uint32_t sample, uint32_t position) const {
    return philox(key, quad, line, sample, position);
  }
  FB_INLINE bool keeps(uint32_t word) const { return (word >> 1) >= threshold; }
  // One unit of a vector, under masks that all points share.
  FB_INLINE bool keeps_shared(int32_t unit, int64_t sample) const {
    return keeps(draw(uint32_t(unit / 4), 0, uint32_t(sample), 0).pick(unit % 4));
  }
};

}  // namespace flashbald
