// A layer's product for one sample in each block, without the terms that the sample drops or the
// outputs that its next mask drops. Linear layers and convolutions differ only in their `Layer`.
#pragma once

#include "cuda/tile.h"

namespace flashbald::gpu {

// out[sample, output, column] = activation(scale * Σ_k weight[k, output] input(k, column) + bias)
struct Product {
  int64_t samples, columns;
  int outputs;
  const float *weight, *bias;  // The bias may be null.
  float scale;
  Activation activation;
  float* out;
  int64_t sample_stride, output_stride, column_stride;
};

// Terms are listed this many at a time.
inline constexpr int kWindow = 1024;

template <class T, class Layer>
struct ProductShared {
  typename T::Shared tile;
  typename Layer::Term terms[kWindow];
  int outputs[T::kRows], counts[kWarps];
};

// Lists the block's outputs, from the `first` that is needed on, and returns how many there are.
template <class T, class Layer>
__device__ int list_outputs(const Layer& layer, int64_t sample, int first,
                            ProductShared<T, Layer>& shared) {
  if (!layer.skips_outputs()) {
    if (threadIdx.x < T::kRows) shared.outputs[threadIdx.x] = first + int(threadIdx.x);
    __syncthreads();
    return min(layer.outputs - first, T::kRows);
  }
  const int total = list_kept(
      shared.counts, 0, layer.outputs, [&](int output) { return layer.needs(sample, output); },
      [&](int rank, int output) {
        if (rank >= first && rank < first + T::kRows) shared.outputs[rank - first] = output;
      });
  return min(total - first, T::kRows);
}

// Fours: whether a thread's runs of four outputs are adjacent in memory, aligned, and all needed.
template <class T, bool Fours>
__device__ void store_outputs(const Product& layer, const T& tile, int64_t sample,
                              const int* outputs, int used, int64_t first_column) {
#pragma unroll
  for (int i = 0; i < T::kRowsEach; i += 4) {
    int output[4];
    float bias[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      output[r] = outputs[min(T::row(i + r), used - 1)];
      bias[r] = layer.bias ? layer.bias[output[r]] : 0;
    }
#pragma unroll
    for (int j = 0; j < T::kColumnsEach; ++j) {
      const int64_t column = first_column + T::column(j);
      if (T::row(i) >= used || column >= layer.columns) continue;
      float* to = layer.out + sample * layer.sample_stride + column * layer.column_stride;
      Quad<float> quad;
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        quad.at[r] = activate(layer.activation, tile.sum[i + r][j] * layer.scale + bias[r]);
        if (!Fours && T::row(i + r) < used) to[output[r] * layer.output_stride] = quad.at[r];
      }
      if (Fours) *reinterpret_cast<Quad<float>*>(to + output[0]) = quad;
    }
  }
}

template <class T, bool Fours, class Layer>
__global__ void __launch_bounds__(kThreads, 2)
    masked_product_kernel(const __grid_constant__ Layer layer) {
  auto& shared = *shared_memory<ProductShared<T, Layer>>();
  const unsigned down = unsigned(ceil_div(layer.outputs, T::kRows));
  const unsigned across = unsigned(ceil_div(layer.columns, T::kColumns));
  const int64_t sample = blockIdx.x / down / across;
  const int64_t first_column = int64_t(blockIdx.x / down % across) * T::kColumns;
  const int used = list_outputs(layer, sample, int(blockIdx.x % down) * T::kRows, shared);
  if (used <= 0) return;

  T tile;
  const float* weight = layer.weight + shared.outputs[min(T::loaded_row(), used - 1)];
  const auto column =
      layer.column(sample, min(first_column + T::loaded_column(), layer.columns - 1));
  for (int first = layer.begin(sample); first < layer.end(sample); first += kWindow) {
    const int depth = list_kept(
        shared.counts, first, min(first + kWindow, layer.end(sample)),
        [&](int k) { return layer.has(sample, k); },
        [&](int rank, int k) { shared.terms[rank] = layer.term(k); });
    tile.add(
        shared.tile, depth,
        [&](int i) { return weight[int64_t(shared.terms[i].k) * layer.outputs]; },
        [&](int i) { return layer.input(column, shared.terms[i]); },
        [&](int i, Quad<float>& inputs) { layer.edit(column, first + i, inputs); });
  }
  store_outputs<T, Fours>(layer, tile, sample, shared.outputs, used, first_column);
}

template <class T, bool Fours = false, class Layer>
void masked_product(const Context& context, const Layer& layer) {
  static_assert(sizeof(ProductShared<T, Layer>) <= kSharedBytes);
  const int64_t tiles = ceil_div(layer.outputs, T::kRows) * ceil_div(layer.columns, T::kColumns);
  launch(context, masked_product_kernel<T, Fours, Layer>, layer.samples * tiles,
         sizeof(ProductShared<T, Layer>), layer);
}

}  // namespace flashbald::gpu
