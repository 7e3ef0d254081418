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
  for_each<32>(context, pass.samples * size, [=] __device__(int64_t i) {
    const int64_t sample = i / size;
    const int unit = int(i % size), area = int(step.out.area()), width = int(step.out.width);
    const int channel = unit / area, position = unit % area;
    if (!needed(sample, channel)) return;
    const float* from = x.data + sample * x.sample_stride + channel * step.in.area() * pitch;
    for (int64_t point = lane(); point < pitch; point += 32) {
      const auto input = [&](int64_t at) {
        return present(sample, channel, at) ? from[at * pitch + point] * present.scale : 0;
      };
      float value = !pools ? input(position) : maximum ? -INFINITY : 0;
      if (pools) {
        const Taps down(step.down, position / width, step.in.height);
        const Taps across(step.across, position % width, step.in.width);
        for (int64_t a = down.begin; a < down.end; ++a) {
          const int64_t row = step.down.source(position / width, a) * step.in.width;
          for (int64_t b = across.begin; b < across.end; ++b) {
            const float other = input(row + step.across.source(position % width, b));
            value = maximum ? max_or_nan(value, other) : value + other;
          }
        }
        if (!maximum) value /= float(step.down.size * step.across.size);
      } else if (step.kind == StepKind::activate) {
        value = activate(step.activation, value);
      } else if (step.kind == StepKind::affine) {
        value = value * step.weight[channel] + step.bias[channel];
      }
      out[i * pitch + point] = value;
    }
  });
}

}  // namespace flashbald::gpu
