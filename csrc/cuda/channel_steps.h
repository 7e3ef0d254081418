// The steps of a convolutional chain that treat each channel alone.
#pragma once

#include "cuda/convolver.h"

namespace flashbald::gpu {

// A warp makes one unit for all points. Channels that `needed` drops are not written, and units
// that `present` drops are not read. For a mask step, `present` is the mask itself.
inline void apply_by_channel(const Context& context, const Step step, const Pass pass,
                             Activations<float> x, Mask present, Mask needed, float* out) {
  const int64_t pitch = pass.pitch(), size = step.out.size();
  const bool maximum = step.kind == StepKind::max_pool;
  const bool pools = maximum || step.kind == StepKind::average_pool;
  const float share = 1 / float(step.down.size * step.across.size);
  for_each<32>(context, pass.samples * size, [=] __device__(int64_t i) {
    const int64_t sample = i / size;
    const int unit = int(i % size), area = int(step.out.area()), width = int(step.out.width);
    const int channel = unit / area, position = unit % area;
    if (!needed(sample, channel)) return;
    const float* from = x.data + sample * x.sample_stride + channel * step.in.area() * pitch;
    for (int64_t point = 4 * lane(); point < pitch; point += 128) {
      float values[1][4];
      const auto take = [&](int at, auto combine) {
        const Quad<float> in = present(sample, channel, at)
                                   ? quad_at(strided(from + point, at, pitch))
                                   : Quad<float>{};
#pragma unroll
        for (int k = 0; k < 4; ++k) values[0][k] = combine(values[0][k], in.at[k] * present.scale);
      };
      for (float& value : values[0]) value = maximum ? -INFINITY : 0;
      if (pools) {
        for (int a = 0; a < int(step.down.size); ++a) {
          const unsigned row = unsigned(step.down.source(position / width, a));
          for (int b = 0; b < int(step.across.size); ++b) {
            const unsigned column = unsigned(step.across.source(position % width, b));
            if (row >= unsigned(step.in.height) || column >= unsigned(step.in.width)) continue;
            take(row * int(step.in.width) + column, [&](float value, float other) {
              return maximum ? max_or_nan(value, other) : value + other * share;
            });
          }
        }
      } else {
        const bool affine = step.kind == StepKind::affine;
        const float weight = affine ? step.weight[channel] : 1;
        const float bias = affine ? step.bias[channel] : 0;
        take(position, [&](float, float in) { return in * weight + bias; });
        if (step.kind == StepKind::activate) activate_all(step.activation, values);
      }
      quad_at(out + i * pitch + point) = {values[0][0], values[0][1], values[0][2], values[0][3]};
    }
  });
}

}  // namespace flashbald::gpu
