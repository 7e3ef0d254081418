// All that the kernels take from CUDA, beyond its keywords and intrinsics. The tests put another
// file in this one's place, to run the same kernels on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mma.h>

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

// 16 x 16 x 16 products on tensor cores, which a whole warp calls together. Both operands have k
// as their slow axis. Addresses are multiples of 32 bytes, and pitches of 16 bytes.
template <class T>
struct TensorCore {
  using Native = std::conditional_t<std::is_same_v<T, Half>, __half, __nv_bfloat16>;
  template <class Use, class... Rest>
  using Fragment = nvcuda::wmma::fragment<Use, 16, 16, 16, Rest...>;
  using Rows = Fragment<nvcuda::wmma::matrix_a, Native, nvcuda::wmma::col_major>;
  using Columns = Fragment<nvcuda::wmma::matrix_b, Native, nvcuda::wmma::row_major>;
  using Sums = Fragment<nvcuda::wmma::accumulator, float>;

  static __device__ void clear(Sums& sums) { nvcuda::wmma::fill_fragment(sums, 0.0f); }
  template <class Operand>
  static __device__ void load(Operand& to, const T* from, unsigned pitch) {
    nvcuda::wmma::load_matrix_sync(to, reinterpret_cast<const Native*>(from), pitch);
  }
  static __device__ void add(Sums& sums, const Rows& rows, const Columns& columns) {
    nvcuda::wmma::mma_sync(sums, rows, columns, sums);
  }
  // to[row * 16 + column]
  static __device__ void store(float* to, const Sums& sums) {
    nvcuda::wmma::store_matrix_sync(to, sums, 16, nvcuda::wmma::mem_row_major);
  }
};

}  // namespace flashbald::gpu
