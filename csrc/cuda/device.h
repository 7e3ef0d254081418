// All that the kernels take from CUDA, beyond its keywords and intrinsics. The tests put another
// file in this one's place, to run the same kernels on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#include "common/backend.h"

namespace flashbald::gpu {

// Enough blocks to fill any GPU; kernels that loop over their work launch no more.
inline constexpr int64_t kResidentBlocks = 2048;
// Operators work in passes, so that each of their scratch arrays stays near this size.
inline constexpr int64_t kScratchBytes = int64_t(128) << 20;

inline bool has_driver() {
  int devices = 0;
  return cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0;
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("flashbald's CUDA kernels: ") +
                             cudaGetErrorString(status));
  }
}

template <class... Arguments>
void start(const Context& context, void (*kernel)(Arguments...), unsigned blocks, unsigned threads,
           size_t shared_bytes, Arguments... arguments) {
  check(cudaSetDevice(context.device));
  if (shared_bytes > 48 << 10) {
    const auto limit = cudaFuncAttributeMaxDynamicSharedMemorySize;
    check(cudaFuncSetAttribute(kernel, limit, int(shared_bytes)));
  }
  kernel<<<blocks, threads, shared_bytes, reinterpret_cast<cudaStream_t>(context.stream)>>>(
      arguments...);
  check(cudaGetLastError());
}

template <class T>
__device__ T* shared_memory() {
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

__device__ inline void round_to(Half& to, float x) {
  to.bits = __half_as_ushort(__float2half_rn(x));
}
__device__ inline void round_to(BFloat16& to, float x) {
  to.bits = __bfloat16_as_ushort(__float2bfloat16_rn(x));
}

// Starts copying 4 or 16 aligned bytes to shared memory, or zeros if `real` is false.
template <int Bytes>
__device__ void copy_async(void* to, const void* from, bool real) {
  const unsigned place = unsigned(__cvta_generic_to_shared(to)), read = real ? Bytes : 0;
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from), "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(place), "l"(from), "r"(read)
                 : "memory");
  }
}
// Closes a group of this thread's copies.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all of this thread's groups but the latest `Pending`.
template <int Pending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// The rest is called by a whole warp. With g = lane / 4 and t = lane % 4, a lane holds
//   of A, 16 x 8 words: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   of B, 8 x 8 words:  (t, g), (t + 4, g)
//   of the 16 x 8 sums: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
// A word is one float, of which 10 bits of fraction count, or two 16-bit values along k.

// sums[n] += Σ_i a[i] b[i][n], on tensor cores.
template <class T, int Terms, int N>
__device__ void add_products(float (&sums)[N][4], const uint32_t (&a)[Terms][4],
                             const uint32_t (&b)[Terms][N][2]) {
#define FB_MMA(form)                                                                    \
  asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])          \
      : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "r"(b[i][n][0]), "r"(b[i][n][1]))
#pragma unroll
  for (int i = 0; i < Terms; ++i) {
#pragma unroll
    for (int n = 0; n < N; ++n) {
      if constexpr (std::is_same_v<T, float>) {
        FB_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
      } else if constexpr (std::is_same_v<T, Half>) {
        FB_MMA("m16n8k16.row.col.f32.f16.f16.f32");
      } else {
        FB_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
      }
    }
  }
#undef FB_MMA
}

// Four 8 x 8 squares of 16-bit values. Lane 8i + r names row r of square i, in shared memory and
// aligned to 16 bytes. to[i] gets rows 2t and 2t + 1 of that square's column g.
__device__ inline void load_transposed(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(unsigned(__cvta_generic_to_shared(row)))
               : "memory");
}

}  // namespace flashbald::gpu
