// Takes the place of csrc/cuda/device.h, so that a C++ compiler builds the CUDA kernels for a CPU.
// That checks their indexing and barriers, and says nothing of speed or of a GPU's memory model.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <stdexcept>

#include "common/backend.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)

namespace flashbald::gpu {

// Small, so that small tests reach the loops over blocks and over passes.
inline constexpr int64_t kResidentBlocks = 3;
inline constexpr int64_t kScratchBytes = 1 << 20;

inline bool has_driver() { return true; }

// The rest of these are in threads.cpp.
struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx, gridDim;
void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>&);
void* block_memory();
void block_barrier(int line);
// Waits for the whole warp, and returns what each lane gave.
const uint64_t* exchange(uint64_t value);
void require(bool condition, const char* message);

template <class... Arguments>
void start(const Context&, void (*kernel)(Arguments...), unsigned blocks, unsigned threads,
           size_t shared_bytes, Arguments... arguments) {
  static_assert((sizeof(Arguments) + ...) <= 4096, "more than a kernel's parameters may take");
  run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments...); });
}

template <class T>
T* shared_memory() {
  return static_cast<T*>(block_memory());
}

inline void __syncthreads(int line = __builtin_LINE()) { block_barrier(line); }
inline void __syncwarp() { exchange(0); }

template <class T>
T __shfl_sync(unsigned lanes, T value, int source) {
  require(lanes == ~0u && source >= 0 && source < 32, "a shuffle names the wrong lanes");
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, exchange(bits) + source, sizeof value);
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int flip) {
  return __shfl_sync(lanes, value, int(threadIdx.x % 32) ^ flip);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  const uint64_t* votes = exchange(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __expf(float x) { return std::exp(x); }
inline float __logf(float x) { return std::log(x); }
using std::sqrt;

// As CUDA's, these ignore a NaN.
template <class T>
T max(T a, T b) {
  return a > b || b != b ? a : b;
}
template <class T>
T min(T a, T b) {
  return a < b || b != b ? a : b;
}

inline void round_to(Half& to, float x) { to.bits = std::bit_cast<uint16_t>(_Float16(x)); }
inline void round_to(BFloat16& to, float x) {
  const uint32_t bits = __float_as_uint(x);
  to.bits = uint16_t((bits + (x == x ? 0x7FFF + (bits >> 16 & 1) : 0)) >> 16);
}

// A lane holds a part of each fragment that differs from the part that any kernel reads back, as
// the real layout is unspecified.
template <class T>
struct TensorCore {
  struct Rows {
    float at[16][8];
  };
  struct Columns {
    float at[16];
  };
  struct Sums {
    float at[8];
  };

  static void clear(Sums& sums) { sums = {}; }
  static void load(Rows& to, const T* from, unsigned pitch) {
    check(from, pitch * sizeof(T));
    for (unsigned i = 0; i < 128; ++i) to.at[i / 8][i % 8] = from[i / 8 * pitch + top() + i % 8];
  }
  static void load(Columns& to, const T* from, unsigned pitch) {
    check(from, pitch * sizeof(T));
    for (unsigned k = 0; k < 16; ++k) to.at[k] = from[k * pitch + threadIdx.x % 16];
  }
  static void add(Sums& sums, const Rows& rows, const Columns& columns) {
    for (int i = 0; i < 128; ++i) sums.at[i % 8] += rows.at[i / 8][i % 8] * columns.at[i / 8];
  }
  static void store(float* to, const Sums& sums) {
    require(reinterpret_cast<uintptr_t>(to) % 32 == 0, "a fragment is misaligned");
    for (unsigned i = 0; i < 8; ++i) to[(top() + i) * 16 + threadIdx.x % 16] = sums.at[i];
  }

 private:
  static unsigned top() { return threadIdx.x % 32 / 16 * 8; }
  static void check(const void* data, size_t pitch_bytes) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    require(address % 32 == 0 && pitch_bytes % 16 == 0, "a fragment is misaligned");
    require(exchange(address)[0] == address, "lanes disagree on a fragment's address");
  }
};

}  // namespace flashbald::gpu
