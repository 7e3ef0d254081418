// Moves arrays to and from the layout that products read.
#pragma once

#include "cuda/parallel.h"

namespace flashbald::gpu {

// to[batch, column, row] = from[batch, row, column], with zeros from `rows` up to `padded_rows`.
template <class T>
struct Transposition {
  int64_t batches, rows, padded_rows, columns;
  const T* from;
  int64_t from_batch_stride, from_row_stride;
  T* to;
  int64_t to_batch_stride, to_column_stride;
  // Above 1, `from` is read or `to` written in channel order where the other has channels last.
  int row_channels = 1, column_channels = 1;
};

// Where value i of `size` with channels last lies with channels first.
__device__ inline int64_t channels_first(int64_t i, int64_t size, int channels) {
  return channels == 1 ? i : int(i) % channels * (int(size) / channels) + int(i) / channels;
}

template <class T>
__global__ void __launch_bounds__(kThreads) transpose_kernel(Transposition<T> job) {
  auto& square = *shared_memory<T[32][33]>();
  const int64_t down = ceil_div(job.padded_rows, 32), across = ceil_div(job.columns, 32);
  const int64_t batch = blockIdx.x / (down * across);
  const int64_t top = blockIdx.x / across % down * 32, left = blockIdx.x % across * 32;
  for (int i = warp(); i < 32; i += kWarps) {
    const int64_t row = top + i, column = left + lane();
    const int64_t at = batch * job.from_batch_stride +
                       channels_first(row, job.rows, job.row_channels) * job.from_row_stride +
                       column;
    square[i][lane()] = row < job.rows && column < job.columns ? job.from[at] : T{};
  }
  __syncthreads();
  for (int i = warp(); i < 32; i += kWarps) {
    const int64_t row = top + lane(), column = left + i;
    if (row < job.padded_rows && column < job.columns) {
      job.to[batch * job.to_batch_stride +
             channels_first(column, job.columns, job.column_channels) * job.to_column_stride +
             row] = square[lane()][i];
    }
  }
}

template <class T>
void transpose(const Context& context, const Transposition<T>& job) {
  const int64_t blocks = job.batches * ceil_div(job.padded_rows, 32) * ceil_div(job.columns, 32);
  launch(context, transpose_kernel<T>, blocks, sizeof(T[32][33]), job);
}

// [outputs, inputs] weights as [inputs, pitch], in scratch memory.
template <class T>
const T* transposed_weights(const Context& context, const T* weight, int64_t outputs, int64_t pitch,
                            int64_t inputs) {
  T* to = scratch<T>(context, inputs * pitch);
  transpose<T>(context, {1, outputs, pitch, inputs, weight, 0, inputs, to, 0, pitch});
  return to;
}

}  // namespace flashbald::gpu
