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
  __device__ int depth() const { return int(step.in.channels) * filter(); }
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
          needed};
}

}  // namespace flashbald::gpu
