// The steps of a convolutional chain that treat each channel alone.
#pragma once

#include "cpu/image.h"

namespace flashbald::FB_ISA {

// Dropped units may never have been computed, so they are replaced and not multiplied.
FB_INLINE Unit masked(const Unit& unit, float scale, bool kept) {
  const auto one = [&](Vec<float> v) {
    return Vec<float>(Vec<int32_t>(v * scale) & -int32_t(kept));
  };
  return {{one(unit.half[0]), one(unit.half[1])}};
}

// One channel, with the mask `present` applied here.
template <class Combine>
void pool(const Step& step, Kept present, int64_t channel, const Unit* in, Unit* out, float start,
          float scale, Combine combine) {
  for (int64_t y = 0; y < step.out.height; ++y) {
    const Taps down(step.down, y, step.in.height);
    for (int64_t x = 0; x < step.out.width; ++x) {
      const Taps across(step.across, x, step.in.width);
      Vec<float> low = splat(start), high = low;
      for (int64_t i = down.begin; i < down.end; ++i) {
        for (int64_t j = across.begin; j < across.end; ++j) {
          const int64_t at = step.down.source(y, i) * step.in.width + step.across.source(x, j);
          const Unit unit = masked(in[at], present.scale(), present(channel, at));
          low = combine(low, unit.half[0]);
          high = combine(high, unit.half[1]);
        }
      }
      out[y * step.out.width + x] = {{low * scale, high * scale}};
    }
  }
}

// Channels that `needed` drops are not written. For a mask step, `present` is the mask itself.
inline void apply_by_channel(const Step& step, Kept present, Kept needed, const Unit* in,
                             Unit* out) {
  using V = Vec<float>;
  const int64_t area = step.in.area();
  if (step.kind == StepKind::activate && area < 4) {  // too small to be worth a branch each
    return activate(step.activation, vectors(in), vectors(out), 2 * extent(step.in));
  }
  for (int64_t c = 0; c < step.in.channels; ++c, in += plane(step.in), out += plane(step.out)) {
    if (needed.by_channel() && !needed(c, 0)) continue;
    if (step.kind == StepKind::max_pool) {
      pool(step, present, c, in, out, -std::numeric_limits<float>::infinity(), 1,
           [](V a, V b) { return max_or_nan(a, b); });
    } else if (step.kind == StepKind::average_pool) {
      pool(step, present, c, in, out, 0, 1 / float(step.down.size * step.across.size),
           [](V a, V b) { return a + b; });
    } else if (step.kind == StepKind::activate) {
      activate(step.activation, vectors(in), vectors(out), 2 * area);
    } else if (step.kind == StepKind::affine) {
      const float scale = step.weight[c], shift = step.bias[c];
      for (int64_t i = 0; i < 2 * area; ++i) vectors(out)[i] = vectors(in)[i] * scale + shift;
    } else {
      for (int64_t i = 0; i < area; ++i) out[i] = masked(in[i], present.scale(), present(c, i));
    }
  }
}

// For a block's own masks: what each channel is multiplied by. `to` is filled to a multiple of 4.
inline void draw_factors(const Step& mask, const uint32_t (&positions)[kBlockPoints],
                         int64_t sample, Unit* to) {
  const Dropout dropout = mask.dropout;
  const float scale = mask.scale;
  for (int64_t c = 0; c < mask.in.channels; c += 4) {
    float factors[4][kBlockPoints];
    for (int64_t i = 0; i < kBlockPoints; ++i) {
      const Words words = dropout.draw(uint32_t(c / 4), 0, uint32_t(sample), positions[i]);
      for (int k = 0; k < 4; ++k) factors[k][i] = dropout.keeps(words.at[k]) ? scale : 0;
    }
    std::memcpy(to + c, factors, sizeof factors);
  }
}

inline void apply_factors(const Shape& shape, const Unit* factors, const Unit* in, Unit* out) {
  for (int64_t c = 0; c < shape.channels; ++c, in += plane(shape), out += plane(shape)) {
    const Unit factor = factors[c];
    for (int64_t i = 0; i < shape.area(); ++i) {
      out[i] = {{in[i].half[0] * factor.half[0], in[i].half[1] * factor.half[1]}};
    }
  }
}

}  // namespace flashbald::FB_ISA
