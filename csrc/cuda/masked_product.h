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

// Which four values are adjacent in memory and aligned: columns, whose padding is then written too,
// outputs, or none.
enum class Fours { columns, outputs, none };

template <Fours Along, class T>
__device__ void store_outputs(const Product& layer, T& tile, int64_t sample, const int* outputs,
                              int used, int64_t first_column) {
#pragma unroll
  for (int i = 0; i < T::kRowsEach; ++i) {
    const float bias = layer.bias ? layer.bias[outputs[min(T::row(i), used - 1)]] : 0;
    for (float& sum : tile.sum[i]) sum = sum * layer.scale + bias;
  }
  activate_all(layer.activation, tile.sum);
  first_column += T::column(0);
  float* out = layer.out + sample * layer.sample_stride + first_column * layer.column_stride;
#pragma unroll
  for (int i = 0; i < T::kRowsEach; i += Along == Fours::outputs ? 4 : 1) {
    if (T::row(i) >= used) break;
    float* to = out + outputs[T::row(i)] * layer.output_stride;
#pragma unroll
    for (int j = 0; j < T::kColumnsEach; j += Along == Fours::columns ? 4 : 1) {
      if (first_column + j >= layer.columns) break;
      if constexpr (Along == Fours::none) {
        to[j * layer.column_stride] = tile.sum[i][j];
      } else {
        Quad<float> quad;
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          quad.at[r] = Along == Fours::columns ? tile.sum[i][j + r] : tile.sum[i + r][j];
        }
        *reinterpret_cast<Quad<float>*>(to + j * layer.column_stride) = quad;
      }
    }
  }
}

template <class T, Fours Along, class Layer>
__global__ void __launch_bounds__(kThreads, Layer::kBlocksAtOnce)
    masked_product_kernel(const __grid_constant__ Layer layer) {
  auto& shared = *shared_memory<ProductShared<T, Layer>>();
  const unsigned down = unsigned(ceil_div(layer.outputs, T::kRows));
  const unsigned across = unsigned(ceil_div(layer.columns, T::kColumns));
  const int64_t sample = blockIdx.x / down / across;
  const int64_t first_column = int64_t(blockIdx.x / down % across) * T::kColumns;
  const int used = list_outputs(layer, sample, int(blockIdx.x % down) * T::kRows, shared);
  if (used <= 0) return;

  T tile;
  const float* weight = layer.weight + shared.outputs[min(T::template loaded_row<1>(), used - 1)];
  const auto column = layer.column(
      sample, min(first_column + T::template loaded_column<4>(), padded(layer.columns) - 4));
  for (int first = layer.begin(sample); first < layer.end(sample); first += kWindow) {
    const int depth = list_kept(
        shared.counts, first, min(first + kWindow, layer.end(sample)),
        [&](int k) { return layer.has(sample, k); },
        [&](int rank, int k) { shared.terms[rank] = layer.term(k); });
    tile.template add<1, 4>(
        shared.tile, depth,
        [&](int i) { return Source{strided(weight, shared.terms[i].k, layer.outputs)}; },
        [&](int i) { return layer.input(column, shared.terms[i]); },
        [&](int i, auto& inputs) { layer.edit(sample, first_column, first + i, inputs); });
  }
  store_outputs<Along>(layer, tile, sample, shared.outputs, used, first_column);
}

template <class T, Fours Along = Fours::columns, class Layer>
void masked_product(const Context& context, const Layer& layer) {
  static_assert(sizeof(ProductShared<T, Layer>) <= kSharedBytes);
  const int64_t tiles = ceil_div(layer.outputs, T::kRows) * ceil_div(layer.columns, T::kColumns);
  launch(context, masked_product_kernel<T, Along, Layer>, layer.samples * tiles,
         sizeof(ProductShared<T, Layer>), layer);
}

}  // namespace flashbald::gpu
