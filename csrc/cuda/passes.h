// Cuts points and samples into passes whose activations fit in scratch memory. Activations are
// [samples, units, points], so any dropped unit can be skipped and all loads are coalesced.
#pragma once

#include "cuda/transpose.h"

namespace flashbald::gpu {

struct Pass {
  int64_t first_point, points, first_sample, samples;

  // Points with their padding.
  __host__ __device__ int64_t pitch() const { return round_up(points, 32); }
};

template <class T>
struct Activations {
  const T* data;
  int64_t sample_stride;  // 0 if all samples share them
};

class Passes {
 public:
  // A point takes `each` bytes in every sample, and `once` bytes in some other array.
  Passes(int64_t points, int64_t samples, int64_t each, int64_t once)
      : all_points_(points), all_samples_(samples) {
    const int64_t fit = std::max<int64_t>(1, kScratchBytes / (32 * std::max<int64_t>(each, 1)));
    this->samples = ceil_div(samples, ceil_div(samples, fit));
    const int64_t most = kScratchBytes / std::max<int64_t>({each * this->samples, once, 1});
    const int64_t whole_tiles = most >= 256 ? most / 256 * 256 : most / 32 * 32;
    this->points = std::clamp<int64_t>(whole_tiles, 32, round_up(points, 32));
  }

  int64_t points, samples;  // in one pass, at most

  template <class Body>
  void each(Body body) const {
    for (int64_t point = 0; point < all_points_; point += points) {
      for (int64_t sample = 0; sample < all_samples_; sample += samples) {
        body(Pass{point, std::min(points, all_points_ - point), sample,
                  std::min(samples, all_samples_ - sample)});
      }
    }
  }

 private:
  int64_t all_points_, all_samples_;
};

// The whole block calls zero(k, point) for each dropped one of the `Depth` inputs from `unit` on,
// in a tile of `Points` points of which `left` exist. It ends with a barrier.
template <int Depth, int Points, class Zero>
__device__ void drop_independently(Dropout dropout, int64_t sample, const int64_t* positions,
                                   int64_t left, int unit, Zero zero) {
  constexpr int kEach = Depth * Points / kThreads;
  const int point = threadIdx.x % Points, first = threadIdx.x / Points * kEach;
  const uint32_t position = point < left ? uint32_t(positions[point]) : 0;
#pragma unroll
  for (int i = 0; i < kEach; i += 4) {
    const Words words = dropout.draw(uint32_t(unit + first + i) / 4, 0, uint32_t(sample), position);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (!dropout.keeps(words.at[j])) zero(first + i + j, point);
    }
  }
  __syncthreads();
}

// The pass's part of an [N, T, units] input.
template <class T>
Activations<T> read_input(const Context& context, const Pass& pass, const T* x,
                          int64_t point_stride, int64_t sample_stride, int64_t units, T* to,
                          int last_channels = 1) {
  x += pass.first_point * point_stride + pass.first_sample * sample_stride;
  const int64_t size = units * pass.pitch();
  transpose<T>(context, {sample_stride ? pass.samples : 1, pass.points, pass.pitch(), units, x,
                         sample_stride, point_stride, to, size, pass.pitch(), 1, last_channels});
  return {to, sample_stride ? size : 0};
}

}  // namespace flashbald::gpu
