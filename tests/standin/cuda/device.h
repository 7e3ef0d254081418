// Takes the place of csrc/cuda/device.h, so that a C++ compiler builds the CUDA kernels for a CPU.
// That checks their indexing and barriers, and says nothing of speed or of a GPU's memory model.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <stdexcept>

#include "common/backend.h"

#define __global__
#define __device__
#define __host__
#define __noinline__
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
using Slot = uint64_t[32];
const Slot* exchange_bytes(const void* value, size_t size);
void require(bool condition, const char* message);

// Waits for the whole warp, and returns a function from a lane to what it gave.
template <class T>
auto exchange(const T& value) {
  static_assert(sizeof(T) <= sizeof(Slot));
  return [slots = exchange_bytes(&value, sizeof value)](unsigned lane) -> const T& {
    return *reinterpret_cast<const T*>(slots[lane]);
  };
}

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
  return exchange(value)(source);
}
template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int flip) {
  return __shfl_sync(lanes, value, int(threadIdx.x % 32) ^ flip);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  const auto votes = exchange(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes(lane)) << lane;
  return bits;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline long long __double_as_longlong(double x) { return std::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }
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

inline void atomicMax(unsigned long long* to, unsigned long long x) { *to = max(*to, x); }
inline void atomicMin(unsigned long long* to, unsigned long long x) { *to = min(*to, x); }
inline void atomicAdd(unsigned long long* to, unsigned long long x) { *to += x; }

inline void round_to(Half& to, float x) { to.bits = std::bit_cast<uint16_t>(_Float16(x)); }
inline void round_to(BFloat16& to, float x) {
  const uint32_t bits = __float_as_uint(x);
  to.bits = uint16_t((bits + (x == x ? 0x7FFF + (bits >> 16 & 1) : 0)) >> 16);
}

// A copy spoils its destination at once, and lands only when it is waited for.
void start_copy(void* to, const void* from, size_t bytes);
template <int Bytes>
void copy_async(void* to, const void* from, bool real) {
  static_assert(Bytes == 4 || Bytes == 16);
  start_copy(to, real ? from : nullptr, Bytes);
}
void commit_copies();
void land_copies(size_t pending);
template <int Pending>
void await_copies() {
  land_copies(Pending);
}

// The layouts are those of the PTX manual.
template <class T, int Terms, int N>
void add_products(float (&sums)[N][4], const uint32_t (&a)[Terms][4],
                  const uint32_t (&b)[Terms][N][2]) {
  struct {
    uint32_t a[Terms][4], b[Terms][N][2];
  } own;
  std::memcpy(own.a, a, sizeof a), std::memcpy(own.b, b, sizeof b);
  const auto lanes = exchange(own);
  const auto dot = [](uint32_t x, uint32_t y) {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(x & ~0x1FFFu) * __uint_as_float(y & ~0x1FFFu);
    } else {
      return T{uint16_t(x)} * T{uint16_t(y)} + T{uint16_t(x >> 16)} * T{uint16_t(y >> 16)};
    }
  };
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (unsigned k = 0; k < 8; ++k) {
    for (unsigned j = 0; j < 4; ++j) {
      const auto &row = lanes(4 * g + k % 4), &column = lanes(4 * (2 * t + j % 2) + k % 4);
      for (int i = 0; i < Terms; ++i) {
        const uint32_t x = row.a[i][k / 4 * 2 + j / 2];
        for (int n = 0; n < N; ++n) sums[n][j] += dot(x, column.b[i][n][k / 4]);
      }
    }
  }
}

inline void load_transposed(uint32_t (&to)[4], const void* row) {
  require(reinterpret_cast<uintptr_t>(row) % 16 == 0, "a square's row is misaligned");
  std::array<uint16_t, 8> own;
  std::memcpy(&own, row, sizeof own);
  const auto rows = exchange(own);
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (unsigned i = 0; i < 4; ++i) {
    to[i] = rows(8 * i + 2 * t)[g] | uint32_t(rows(8 * i + 2 * t + 1)[g]) << 16;
  }
}

}  // namespace flashbald::gpu
