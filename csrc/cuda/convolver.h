// Convolutions over the channels that dropout keeps. A column is one position of one point.
#pragma once

#include "common/chain.h"
#include "cuda/masked_product.h"
#include "cuda/passes.h"

namespace flashbald::gpu {

// A mask step as seen from a pass's first sample. Without one, everything is kept.
struct Mask {
  const uint8_t* keep = nullptr;
  int64_t channels = 0, area = 1;
  float scale = 1;

  Mask() = default;
  Mask(const Step& step, const Pass& pass)
      : channels(step.in.channels), area(step.by_channel ? 1 : step.in.area()), scale(step.scale) {
    keep = step.keep + pass.first_sample * channels * area;
  }
  __device__ bool operator()(int64_t sample, int64_t channel, int64_t position = 0) const {
    return !keep || keep[(sample * channels + channel) * area + (area > 1 ? position : 0)];
  }
};

struct Convolution : Product {
  Activations<float> x;
  Step step;
  int64_t pitch;
  Mask present, needed;  // by channel
  bool contributions;    // whether "sample" c is input channel c alone

  static constexpr int kBlocksAtOnce = 2;
  struct Term {
    int k, unit, down, across;
  };
  struct Column {
    const float* x;
    int top, left;
  };

  __device__ int filter() const { return int(step.down.size * step.across.size); }
  __device__ bool skips_outputs() const { return needed.keep != nullptr; }
  __device__ bool needs(int64_t sample, int output) const { return needed(sample, output); }
  __device__ int begin(int64_t sample) const { return contributions ? int(sample) * filter() : 0; }
  __device__ int end(int64_t sample) const {
    return int(contributions ? sample + 1 : step.in.channels) * filter();
  }
  __device__ bool has(int64_t sample, int k) const { return present(sample, k / filter()); }
  __device__ Term term(int k) const {
    const int tap = k % filter(), width = int(step.across.size);
    return {k, k / filter() * int(step.in.area()), tap / width * int(step.down.dilation),
            tap % width * int(step.across.dilation)};
  }
  __device__ Column column(int64_t sample, int64_t index) const {
    const int64_t position = index / pitch;
    return {x.data + sample * x.sample_stride + index % pitch,
            int(step.down.source(position / step.out.width, 0)),
            int(step.across.source(position % step.out.width, 0))};
  }
  __device__ Source input(Column column, Term term) const {
    const unsigned y = unsigned(column.top) + term.down, x = unsigned(column.left) + term.across;
    const unsigned height = unsigned(step.in.height), width = unsigned(step.in.width);
    return {strided(column.x, term.unit + y * width + x, pitch), y < height && x < width};
  }
  __device__ void edit(int64_t, int64_t, int, const void*) const {}
};

// `weight` is the step's, transposed. Outputs that `needed` drops are not written.
inline Convolution convolution(const Step& step, const float* weight, const Pass& pass,
                               Activations<float> x, Mask present, Mask needed,
                               Activation activation, float* out) {
  const int64_t columns = step.out.area() * pass.pitch();
  return {{pass.samples, columns, small(step.out.channels), weight, step.bias, present.scale,
           activation, out, step.out.channels * columns, columns, 1},
          x,
          step,
          pass.pitch(),
          present,
          needed,
          false};
}

// Many samples of one input that differ only in which channels they keep: a product of the masks
// with each channel's contribution. A block makes one output channel for 16 points and 4 positions,
// which are a 2 x 2 square if it takes their maximum.
struct Summation {
  Pass pass;
  const float* table;  // [input channels, *convolved, pitch]
  float* keep;         // [input channels, padded(samples)], filled from `present`
  Shape convolved, shape;
  bool pooled;
  Mask present, needed;
  const float* bias;
  Activation activation;
  float* out;

  __host__ __device__ int64_t squares() const {
    return pooled ? shape.area() : ceil_div(shape.area(), 4);
  }
};

struct alignas(8) Pair {
  float first, second;
};

template <bool Pooled, class T = TallTile<float>>
__global__ void __launch_bounds__(kThreads, 2) sum_kernel(const __grid_constant__ Summation job) {
  const int64_t pitch = job.pass.pitch(), samples = job.pass.samples;
  unsigned rest = blockIdx.x;
  const auto digit = [&](int64_t base) {
    const unsigned value = rest % unsigned(base);
    rest /= unsigned(base);
    return int64_t(value);
  };
  const int64_t first_point = digit(pitch / 16) * 16, square = digit(job.squares());
  const int64_t output = digit(job.shape.channels), first_sample = int64_t(rest) * T::kRows;

  const int corner = T::template loaded_column<1>() % 4;
  const int64_t y = square / job.shape.width * 2 + corner / 2,
                x = square % job.shape.width * 2 + corner % 2;
  const int64_t position =
      job.pooled ? y * job.convolved.width + x : min(square * 4 + corner, job.convolved.area() - 1);
  const float* table = job.table + (output * job.convolved.area() + position) * pitch +
                       first_point + T::template loaded_column<1>() / 4;
  const float* keep =
      job.keep + min(first_sample + T::template loaded_row<4>(), padded(samples) - 4);
  const int64_t stride = job.convolved.size() * pitch;
  T tile;
  tile.template add<4, 1>(
      *shared_memory<typename T::Shared>(), int(job.present.channels),
      [&](int c) { return Source{strided(keep, c, padded(samples))}; },
      [&](int c) { return Source{strided(table, c, stride)}; });

  // A thread has all four positions of two points.
  constexpr int kKept = Pooled ? 1 : 4;
  const float bias = job.bias[output], scale = job.present.scale;
  float values[T::kRowsEach][2 * kKept];
#pragma unroll
  for (int i = 0; i < T::kRowsEach; ++i) {
#pragma unroll
    for (int j = 0; j < 2 * kKept; ++j) {
      const float* sum = &tile.sum[i][j % 2 * 4];
      const float top = max_or_nan(max_or_nan(sum[0], sum[1]), max_or_nan(sum[2], sum[3]));
      values[i][j] = (Pooled ? top : sum[j / 2]) * scale + bias;
    }
  }
  activate_all(job.activation, values);
  float* out = job.out + (output * job.shape.area() + square * kKept) * pitch + first_point +
               T::column(0) / 4;
#pragma unroll
  for (int i = 0; i < T::kRowsEach; ++i) {
    const int64_t sample = first_sample + T::row(i);
    if (sample >= samples || !job.needed(sample, output)) continue;
#pragma unroll
    for (int k = 0; k < kKept; ++k) {
      if (square * kKept + k >= job.shape.area()) break;
      *reinterpret_cast<Pair*>(out + (sample * job.shape.size() + k) * pitch) = {
          values[i][2 * k], values[i][2 * k + 1]};
    }
  }
}

inline void sum_contributions(const Context& context, const Summation& job) {
  using T = TallTile<float>;
  const int64_t samples = job.pass.samples;
  for_each(context, job.present.channels * padded(samples), [=] __device__(int64_t i) {
    const int64_t sample = i % padded(samples);
    job.keep[i] = sample < samples && job.present(sample, i / padded(samples));
  });
  const int64_t blocks = ceil_div(job.pass.samples, T::kRows) * job.shape.channels * job.squares();
  launch(context, job.pooled ? sum_kernel<true> : sum_kernel<false>,
         blocks * (job.pass.pitch() / 16), sizeof(T::Shared), job);
}

}  // namespace flashbald::gpu
