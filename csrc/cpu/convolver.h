// Convolutions over the units that dropout keeps, as products indexed by lists.
#pragma once

#include "cpu/image.h"
#include "cpu/panel.h"

namespace flashbald::FB_ISA {

class Convolver {
  using V = Vec<float>;
  // Output channels computed together: twelve sums fill most of sixteen registers.
  static constexpr int kRows = 6;
  // Output positions whose contributions are summed together.
  static constexpr int kTile = 4;

  struct Term {
    int32_t weight, input;  // offsets: in floats within a filter, in bytes from the window's corner
  };

 public:
  // One sample, with the mask `present` applied here. Outputs that `needed` drops are not written.
  void convolve(const Step& step, Kept present, Kept needed, const Unit* in, Unit* out) {
    // Neighbouring positions use the same lists, unless padding or a mask tells them apart.
    const auto run_end = [](bool merge, const Slide& slide, int64_t at, int64_t end,
                            int64_t length) {
      const Taps taps(slide, at, length);
      while (++at < end && merge && Taps(slide, at, length) == taps) {
      }
      return at;
    };
    scale_ = present.scale();
    const bool same_terms = present.by_channel();
    for (int64_t y0 = 0, y1; y0 < step.out.height; y0 = y1) {
      y1 = run_end(same_terms, step.down, y0, step.out.height, step.in.height);
      for (int64_t x0 = 0, x1; x0 < step.out.width; x0 = x1) {
        x1 = run_end(same_terms, step.across, x0, step.out.width, step.in.width);
        list_terms(step, present, step.in.channels, y0, x0);
        if (needed.by_channel()) {
          fill(step, needed, y0, y1, x0, x1, in, out);
          continue;
        }
        for (int64_t y = y0; y < y1; ++y) {
          for (int64_t x = x0; x < x1; ++x) fill(step, needed, y, y + 1, x, x + 1, in, out);
        }
      }
    }
  }

  // Many samples of one input that differ only in which channels they keep. Each input channel's
  // contribution is computed once, and a sample is a sum of contributions. `pooled` also takes
  // the maximum of each 2 x 2 square. Sample s is written from out[s * extent(shape)]. If points
  // have masks of their own, `factors` holds them as [samples, channels].
  void convolve_samples(const Step& step, const Step& input_mask, const Step* output_mask,
                        int64_t first_sample, int64_t samples, bool pooled, const Shape& shape,
                        const Unit* factors, const Unit* in, Unit* out) {
    const int64_t channels = step.in.channels, filter = step.down.size * step.across.size;
    list_samples(factors ? nullptr : &input_mask, output_mask, first_sample, samples, step);
    table_.resize(kRows * channels * kTile);
    const int64_t tiles = pooled ? shape.area() : ceil_div(shape.area(), kTile);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      int64_t corners[kTile];
      for (int i = 0; i < kTile; ++i) {
        const int64_t at = std::min(tile * kTile + i, shape.area() - 1);
        const int64_t y = pooled ? tile / shape.width * 2 + i / 2 : at / shape.width;
        const int64_t x = pooled ? tile % shape.width * 2 + i % 2 : at % shape.width;
        list_terms(step, Kept(nullptr, 0), 1, y, x);
        tile_terms_[i].assign(terms_.begin(), terms_.begin() + term_count_);
        corners[i] = corner(step, y, x);
      }
      for (int64_t o = 0; o < step.out.channels; o += kRows) {
        with_width<kRows>(step.out.channels - o, [&]<int rows>() {
          for (int64_t c = 0; c < channels; ++c) {
            const float* filters[rows];
            for (int r = 0; r < rows; ++r)
              filters[r] = step.weight + ((o + r) * channels + c) * filter;
            for (int i = 0; i < kTile; ++i) {
              Unit sums[rows] = {};
              multiply(tile_terms_[i].data(), std::ssize(tile_terms_[i]), filters, in,
                       corners[i] + c * plane(step.in), sums);
#pragma GCC unroll 8
              for (int r = 0; r < rows; ++r) table_[(r * channels + c) * kTile + i] = sums[r];
            }
          }
          for (int r = 0; r < rows; ++r) {
            const int64_t at = pooled ? tile : tile * kTile;
            sum_contributions(&table_[r * channels * kTile], takers_[o + r], factors,
                              factors ? 1 : input_mask.scale, step.bias[o + r],
                              pooled ? 0 : std::min<int64_t>(kTile, shape.area() - at),
                              out + (o + r) * plane(shape) + at, extent(shape));
          }
        });
      }
    }
  }

 private:
  static int64_t corner(const Step& step, int64_t y, int64_t x) {
    return step.down.source(y, 0) * step.in.width + step.across.source(x, 0);
  }

  template <int Rows>
  static FB_INLINE void multiply(const Term* terms, int64_t count,
                                 const float* const (&filters)[Rows], const Unit* in,
                                 int64_t corner, Unit (&sums)[Rows]) {
    // With padding, the corner can lie outside the array; only the terms' addresses are inside.
    const uintptr_t origin = reinterpret_cast<uintptr_t>(in) + corner * int64_t(sizeof(Unit));
    for (const Term* term = terms; term != terms + count; ++term) {
      const Unit* unit = reinterpret_cast<const Unit*>(origin + term->input);
      const V low = unit->half[0], high = unit->half[1];
      const int64_t at = term->weight;
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        sums[r].half[0] += filters[r][at] * low;
        sums[r].half[1] += filters[r][at] * high;
      }
    }
  }

  // The products that output position (y, x) needs from the first `channels` input channels.
  void list_terms(const Step& step, Kept present, int64_t channels, int64_t y, int64_t x) {
    const Taps down(step.down, y, step.in.height), across(step.across, x, step.in.width);
    const int64_t filter = step.down.size * step.across.size, origin = corner(step, y, x);
    window_.clear();
    for (int64_t i = down.begin; i < down.end; ++i) {
      for (int64_t j = across.begin; j < across.end; ++j) {
        const int64_t input = i * step.down.dilation * step.in.width + j * step.across.dilation;
        window_.push_back({int32_t(i * step.across.size + j), int32_t(input)});
      }
    }
    terms_.resize(std::max<size_t>(terms_.size(), channels * filter + 1));
    Term* end = terms_.data();
    const int64_t stride = plane(step.in);
    for (int64_t c = 0; c < channels; ++c) {
      if (present.by_channel() && window_.size() > 1 && !present(c, 0)) continue;
      for (const Term tap : window_) {
        *end = {int32_t(c * filter + tap.weight), int32_t((c * stride + tap.input) * sizeof(Unit))};
        end += present(c, origin + tap.input);
      }
    }
    term_count_ = end - terms_.data();
  }

  // Computes a rectangle of positions that share their terms and their needed channels.
  void fill(const Step& step, Kept needed, int64_t y0, int64_t y1, int64_t x0, int64_t x1,
            const Unit* in, Unit* out) {
    channels_.resize(step.out.channels + 1);
    int64_t count = 0;
    for (int32_t o = 0; o < step.out.channels; ++o) {
      channels_[count] = o;
      count += needed(o, y0 * step.out.width + x0);
    }
    const int64_t filter = step.in.channels * step.down.size * step.across.size;
    for (int64_t first = 0, size; first < count; first += size) {
      // Even tiles, as a last one of one or two rows would wait on its own sums.
      size = ceil_div(count - first, ceil_div(count - first, kRows));
      with_width<kRows>(size, [&]<int rows>() {
        const int32_t* channel = &channels_[first];
        const float* filters[rows];
        for (int r = 0; r < rows; ++r) filters[r] = step.weight + channel[r] * filter;
        for (int64_t y = y0; y < y1; ++y) {
          for (int64_t x = x0; x < x1; ++x) {
            Unit sums[rows] = {};
            multiply(terms_.data(), term_count_, filters, in, corner(step, y, x), sums);
            Unit* to = out + y * step.out.width + x;
#pragma GCC unroll 8
            for (int r = 0; r < rows; ++r) {
              const float bias = step.bias[channel[r]];
              to[channel[r] * plane(step.out)] = {
                  {sums[r].half[0] * scale_ + bias, sums[r].half[1] * scale_ + bias}};
            }
          }
        }
      });
    }
  }

  // Which input channels each sample sums, and which samples need each output channel.
  void list_samples(const Step* input_mask, const Step* output_mask, int64_t first, int64_t samples,
                    const Step& step) {
    const int64_t outputs = step.out.channels;
    summands_.resize(samples);
    takers_.resize(outputs);
    for (auto& takers : takers_) takers.clear();
    for (int32_t s = 0; s < samples; ++s) {
      const Kept present(input_mask, first + s), needed(output_mask, first + s);
      summands_[s].clear();
      for (int32_t c = 0; c < step.in.channels; ++c) {
        if (present(c, 0)) summands_[s].push_back(c * kTile * sizeof(Unit));
      }
      for (int64_t o = 0; o < outputs; ++o) {
        if (!needed.by_channel() || needed(o, 0)) takers_[o].push_back(s);
      }
    }
  }

  // Writes `count` positions of one output channel for each taker, or their maximum if it is 0.
  void sum_contributions(const Unit* table, const std::vector<int32_t>& takers, const Unit* factors,
                         float scale, float bias, int64_t count, Unit* out,
                         int64_t sample_stride) const {
    for (const int32_t s : takers) {
      V sum[2 * kTile] = {};
      const auto add = [&](auto term) __attribute__((always_inline)) {
        int64_t c = s * std::ssize(summands_[s]);
        for (const uint32_t offset : summands_[s]) {
          auto* row = reinterpret_cast<const V*>(reinterpret_cast<const char*>(table) + offset);
#pragma GCC unroll 8
          for (int v = 0; v < 2 * kTile; ++v) sum[v] += term(row[v], c, v % 2);
          ++c;
        }
      };
      if (factors) {
        add([&](V x, int64_t c, int h) { return x * factors[c].half[h]; });
      } else {
        add([](V x, int64_t, int) { return x; });
      }
      V* to = vectors(out + s * sample_stride);
      if (count == 0) {
#pragma GCC unroll 2
        for (int h = 0; h < 2; ++h) {
          const V top =
              max_or_nan(max_or_nan(sum[h], sum[2 + h]), max_or_nan(sum[4 + h], sum[6 + h]));
          to[h] = top * scale + bias;
        }
        continue;
      }
#pragma GCC unroll 8
      for (int v = 0; v < 2 * kTile; ++v) {
        if (v < 2 * count) to[v] = sum[v] * scale + bias;
      }
    }
  }

  std::vector<Term> window_, terms_, tile_terms_[kTile];
  int64_t term_count_ = 0;
  float scale_ = 1;  // As a local it would take a register from the sums.
  std::vector<int32_t> channels_;
  std::vector<Unit> table_;  // [kRows, input channels, kTile]
  std::vector<std::vector<uint32_t>> summands_;
  std::vector<std::vector<int32_t>> takers_;
};

}  // namespace flashbald::FB_ISA
