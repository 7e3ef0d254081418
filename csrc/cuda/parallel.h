// Launches, scratch memory, and what the threads of a warp or a block do together.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "cuda/device.h"

namespace flashbald::gpu {

inline constexpr int kThreads = 256, kWarps = kThreads / 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFu;
// What a block may have without asking for more.
inline constexpr int64_t kSharedBytes = 48 << 10;

// Uninitialised, aligned, and ours until the work queued by this operator is done.
template <class T>
T* scratch(const Context& context, int64_t count) {
  return reinterpret_cast<T*>(context.allocate(size_t(count) * sizeof(T)));
}

template <class... Arguments>
void launch(const Context& context, void (*kernel)(Arguments...), int64_t blocks,
            size_t shared_bytes, std::type_identity_t<Arguments>... arguments) {
  if (blocks > INT32_MAX) throw std::length_error("the work needs more than 2^31 CUDA blocks");
  if (blocks > 0) start(context, kernel, unsigned(blocks), kThreads, shared_bytes, arguments...);
}

// Sizes within one point or one layer are 32-bit, which GPUs index faster.
inline int small(int64_t size) {
  if (size >= (1 << 30))
    throw std::length_error("on a GPU, a point or layer must have under 2^30 values");
  return int(size);
}

// from + index * pitch in one instruction, for a pitch under 4 GB. It may point outside the array.
template <class T>
__device__ const T* strided(const T* from, uint32_t index, int64_t pitch) {
  const uint64_t bytes = uint64_t(index) * (uint32_t(pitch) * uint32_t(sizeof(T)));
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(from) + bytes);
}

__device__ inline int lane() { return int(threadIdx.x % 32); }
__device__ inline int warp() { return int(threadIdx.x / 32); }

template <int Team, class Body>
__global__ void __launch_bounds__(kThreads) loop_kernel(int64_t count, Body body) {
  const int64_t first = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / Team;
  for (int64_t i = first; i < count; i += int64_t(gridDim.x) * (kThreads / Team)) body(i);
}

// Calls body(i) for each i below `count`, on all of `Team` threads: from one to a warp.
template <int Team = 1, class Body>
void for_each(const Context& context, int64_t count, Body body) {
  const int64_t blocks = std::min(ceil_div(count, kThreads / Team), kResidentBlocks);
  launch(context, loop_kernel<Team, Body>, blocks, 0, count, body);
}

// Over each aligned run of `width` lanes, in a fixed order. All of them get the result.
template <class T, class Combine>
__device__ T reduce(T value, int width, Combine combine) {
  for (int offset = width / 2; offset > 0; offset /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, offset));
  }
  return value;
}
template <class T>
__device__ T sum_lanes(T value, int width = 32) {
  return reduce(value, width, [](T a, T b) { return a + b; });
}
template <class T>
__device__ T max_lanes(T value, int width = 32) {
  return reduce(value, width, [](T a, T b) { return max(a, b); });
}

// Integer atomics give the same result in any order. Most of these need only the read before them.
using Word = unsigned long long;
__device__ inline void lower_to(Word* place, Word value) {
  if (value < *static_cast<volatile Word*>(place)) atomicMin(place, value);
}
__device__ inline void raise_to(Word* place, Word value) {
  if (value > *static_cast<volatile Word*>(place)) atomicMax(place, value);
}

// The whole block calls put(rank, i) for each i in [begin, end) that is kept, and gets their
// number. What `put` wrote to shared memory is then visible to all.
template <class Keep, class Put>
__device__ int list_kept(int (&counts)[kWarps], int begin, int end, Keep keep, Put put) {
  int total = 0;
  for (int first = begin; first < end; first += kThreads) {
    const int i = first + int(threadIdx.x);
    const bool kept = i < end && keep(i);
    const unsigned votes = __ballot_sync(kAllLanes, kept);
    if (lane() == 0) counts[warp()] = __popc(votes);
    __syncthreads();
    int rank = total + __popc(votes & ((1u << lane()) - 1));
    for (int other = 0; other < kWarps; ++other) {
      rank += other < warp() ? counts[other] : 0;
      total += counts[other];
    }
    if (kept) put(rank, i);
    __syncthreads();
  }
  return total;
}

// The whole block calls use(step, stage) for each step, once the copies that fetch(step, stage)
// started have landed. Later steps are in flight meanwhile. It ends with a barrier.
inline constexpr int kStages = 3;
template <class Fetch, class Use>
__device__ void pipeline(int steps, Fetch fetch, Use use) {
#pragma unroll
  for (int step = 0; step < kStages - 1; ++step) {
    if (step < steps) fetch(step, step);
    commit_copies();
  }
#pragma unroll 1
  for (int step = 0, stage = 0, vacant = kStages - 1; step < steps; ++step) {
    await_copies<kStages - 2>();
    __syncthreads();  // This step has landed, and the one before it is done with.
    if (step + kStages - 1 < steps) fetch(step + kStages - 1, vacant);
    commit_copies();
    use(step, stage);
    vacant = stage, stage = stage == kStages - 1 ? 0 : stage + 1;
  }
  __syncthreads();
}

// The float32 forms are single instructions; their error is within ops.rounding.
__device__ inline float exponential(float x) { return __expf(x); }
__device__ inline double exponential(double x) { return exp(x); }
__device__ inline float reciprocal(float x) { return __fdividef(1, x); }
__device__ inline double reciprocal(double x) { return 1 / x; }
// Never fused with a later sum, so that equal products have a difference of exactly 0.
__device__ inline float rounded_product(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double rounded_product(double a, double b) { return __dmul_rn(a, b); }
// Finite at 0, so that x * logarithm(x) needs no special case.
__device__ inline float logarithm(float x) { return __logf(max(x, 1e-37f)); }
__device__ inline double logarithm(double x) { return log(max(x, 1e-300)); }

__device__ inline float activate(const Activation& f, float x) {
  return flashbald::activate(f, x, [](float z) { return expf(z); });
}

// The common curves skip the choice for each value, and the others share one copy of their code.
__device__ __noinline__ inline float activate_rare(Activation f, float x) { return activate(f, x); }
template <int Rows, int Columns>
__device__ void activate_all(const Activation& f, float (&values)[Rows][Columns]) {
  const auto each = [&](auto function) {
#pragma unroll
    for (int i = 0; i < Rows * Columns; ++i) {
      values[i / Columns][i % Columns] = function(values[i / Columns][i % Columns]);
    }
  };
  if (f.curve == Curve::clamp) {
    each([&](float x) { return activate({Curve::clamp, f.scale, f.a, f.b}, x); });
  } else if (f.curve != Curve::identity || f.scale != 1) {
    each([&](float x) { return activate_rare(f, x); });
  }
}

}  // namespace flashbald::gpu
