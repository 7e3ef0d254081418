// Many samples of one input that differ only in which channels they keep. Each input channel's
// contribution to a convolution is computed once, and a sample is a sum of them. Both steps are
// too shallow for a tiled product, so each thread works alone, in its registers.
#pragma once

#include "cuda/convolver.h"

namespace flashbald::gpu {

// A thread has this many outputs of the table, or samples of the sum, by four columns.
inline constexpr int kRun = 16;

// Takes the mixed-radix digits of an index, lowest first.
struct Digits {
  unsigned rest;

  __device__ int operator()(int64_t base) {
    const unsigned digit = rest % unsigned(base);
    rest /= unsigned(base);
    return int(digit);
  }
};

// Fills [input channels, *step.out, pitch]. `weight` is [inputs * taps, outputs in whole runs].
inline void tabulate(const Context& context, const Step step, const float* weight, int64_t pitch,
                     const float* x, float* table) {
  const int64_t runs = ceil_div(step.out.channels, kRun);
  const int64_t jobs = step.in.channels * step.out.area() * runs * (pitch / 4);
  for_each(context, jobs, [=] __device__(int64_t job) {
    Digits digit{unsigned(job)};
    const int point = digit(pitch / 4) * 4, first = digit(runs) * kRun;
    const int column = digit(step.out.width), row = digit(step.out.height), channel = digit.rest;
    const int height = int(step.in.height), width = int(step.in.width);
    const int down = int(step.down.size), across = int(step.across.size);
    const float* image = x + channel * step.in.area() * pitch + point;
    const float* filter = weight + channel * down * across * runs * kRun + first;
    float sums[kRun][4] = {};
    for (int a = 0; a < down; ++a) {
      const unsigned y = unsigned(step.down.source(row, a));
      unsigned at = unsigned(step.across.source(column, 0));
      for (int b = 0; b < across; ++b, at += unsigned(step.across.dilation)) {
        const bool inside = y < unsigned(height) && at < unsigned(width);
        const Quad<float> in =
            inside ? quad_at(strided(image, y * width + at, pitch)) : Quad<float>{};
#pragma unroll
        for (int i = 0; i < kRun; i += 4) {
          const Quad<float> w = quad_at(filter + i);
#pragma unroll
          for (int j = 0; j < 16; ++j) sums[i + j / 4][j % 4] += w.at[j / 4] * in.at[j % 4];
        }
        filter += runs * kRun;
      }
    }
    const int64_t unit = (channel * step.out.channels + first) * step.out.area();
    float* to = table + (unit + row * step.out.width + column) * pitch + point;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (first + i >= step.out.channels) break;
      quad_at(to + i * step.out.area() * pitch) = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
    }
  });
}

// For each output channel, the samples that need it, in runs, and which inputs each one keeps.
struct Roster {
  int64_t inputs, outputs, runs;
  int* samples;    // [outputs, runs, kRun], and then -1
  unsigned* kept;  // [outputs, runs, inputs], with a bit for each sample of the run

  Roster() = default;
  Roster(const Context& context, const Step& conv, int64_t most_samples)
      : inputs(conv.in.channels),
        outputs(conv.out.channels),
        runs(ceil_div(most_samples, kRun)),
        samples(scratch<int>(context, outputs * runs * kRun)),
        kept(scratch<unsigned>(context, outputs * runs * inputs)) {}

  void fill(const Context& context, int64_t count, Mask present, Mask needed) const {
    const Roster own = *this;
    for_each(context, outputs, [=] __device__(int64_t output) {
      int *next = own.samples + output * own.runs * kRun, *end = next + own.runs * kRun;
      for (int sample = 0; sample < count; ++sample) {
        if (needed(sample, output)) *next++ = sample;
      }
      while (next < end) *next++ = -1;
    });
    for_each(context, outputs * runs * inputs, [=] __device__(int64_t i) {
      unsigned bits = 0;
      for (int slot = 0; slot < kRun; ++slot) {
        const int sample = own.samples[i / own.inputs * kRun + slot];
        bits |= unsigned(sample >= 0 && present(sample, i % own.inputs)) << slot;
      }
      own.kept[i] = bits;
    });
  }
};

struct Summation {
  int64_t pitch;
  const float* table;
  Roster roster;
  Shape convolved, shape;
  const float* bias;
  float scale;
  Activation activation;
  float* out;
};

// A warp makes one output channel for 32 points and 4 positions, which are a 2 x 2 square if it
// takes their maximum. Neighbouring warps take turns at its runs, and so share what they load.
template <bool Pooled>
void sum_contributions(const Context& context, const Summation job) {
  constexpr int kKept = Pooled ? 1 : 4;
  const int64_t squares = ceil_div(job.shape.area(), kKept), pitch = job.pitch;
  const int64_t turns = std::min<int64_t>(job.roster.runs, 4);
  const int64_t warps = job.shape.channels * squares * (pitch / 32) * turns;
  for_each<32>(context, warps, [=] __device__(int64_t index) {
    Digits digit{unsigned(index)};
    const int turn = digit(turns), point = digit(pitch / 32) * 32 + lane();
    const int square = digit(squares), output = digit.rest;
    const int area = int(job.convolved.area()), width = int(job.convolved.width);
    const int across = int(job.shape.width), inputs = int(job.roster.inputs);
    const unsigned stride = unsigned(job.convolved.size() * pitch);
    const float* corners[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int position = Pooled
                               ? (square / across * 2 + k / 2) * width + square % across * 2 + k % 2
                               : min(square * 4 + k, area - 1);
      corners[k] = job.table + (output * area + position) * pitch + point;
    }
    const float bias = job.bias[output];
    float* out = job.out + (output * job.shape.area() + square * kKept) * pitch + point;

    for (int64_t run = output * job.roster.runs + turn; run < (output + 1) * job.roster.runs;
         run += turns) {
      const int* samples = job.roster.samples + run * kRun;
      if (samples[0] < 0) break;
      const unsigned* kept = job.roster.kept + run * inputs;
      float sums[kRun][4] = {};
#pragma unroll 4
      for (int c = 0; c < inputs; ++c) {
        const unsigned bits = kept[c];
        float terms[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) terms[k] = *strided(corners[k], c, stride);
#pragma unroll
        for (int i = 0; i < kRun * 4; ++i) {
          if (bits & (1u << (i / 4))) sums[i / 4][i % 4] += terms[i % 4];
        }
      }
      float values[kRun][kKept];
#pragma unroll
      for (int i = 0; i < kRun * kKept; ++i) {
        const float* sum = sums[i / kKept];
        const float top = max_or_nan(max_or_nan(sum[0], sum[1]), max_or_nan(sum[2], sum[3]));
        values[i / kKept][i % kKept] = (Pooled ? top : sum[i % kKept]) * job.scale + bias;
      }
      activate_all(job.activation, values);
#pragma unroll
      for (int i = 0; i < kRun * kKept; ++i) {
        const int sample = samples[i / kKept], k = i % kKept;
        if (sample < 0 || square * kKept + k >= job.shape.area()) continue;
        out[(sample * job.shape.size() + k) * pitch] = values[i / kKept][k];
      }
    }
  });
}

}  // namespace flashbald::gpu
