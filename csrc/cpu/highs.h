// An upper bound on each point's variance, in chunks that know their highest.
#pragma once

#include <vector>

#include "common/regression.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace flashbald::FB_ISA {

class Highs {
  using V = Vec<double>;
  static constexpr int lanes = kLanes<double>;

 public:
  static constexpr int kChunk = 256;
  const int64_t chunks;

  explicit Highs(int64_t count)
      : chunks(ceil_div(count, kChunk)), values_(chunks * kChunk), leaders_(chunks), tops_(chunks) {
    std::fill(values_.get() + count, values_.get() + chunks * kChunk, kPicked);
  }

  double& operator[](int64_t point) const { return values_[point]; }
  // Both are as of the chunk's last election.
  int64_t leader(int64_t chunk) const { return leaders_[chunk]; }
  double top(int64_t chunk) const { return tops_[chunk]; }

  void elect(int64_t chunk) {
    const double* first = &values_[chunk * kChunk];
    V highest[4];
    std::ranges::fill(highest, splat(kPicked));
    for (const double* high = first; high < first + kChunk; high += 4 * lanes) {
      for (int k = 0; k < 4; ++k) highest[k] = max(load(high + k * lanes), highest[k]);
    }
    const V tops = max(max(highest[0], highest[1]), max(highest[2], highest[3]));
    int lane = 0;
    for (int other = 1; other < lanes; ++other) lane = tops[other] > tops[lane] ? other : lane;
    const double* leader = first + lane;
    while (*leader < tops[lane]) leader += lanes;
    leaders_[chunk] = leader - values_.get(), tops_[chunk] = tops[lane];
  }

  // For a high that has changed since, as rounding may have raised it.
  void cover(int64_t point) { tops_[point / kChunk] = max(values_[point], tops_[point / kChunk]); }

  std::vector<int64_t> chunks_reaching(double least) const {
    std::vector<int64_t> found;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      if (tops_[chunk] >= least) found.push_back(chunk);
    }
    return found;
  }

  // Lists the chunk's points that reach `least`, in order. Returns the end of the list.
  int64_t* points_reaching(int64_t chunk, double least, int64_t* to) const {
    for (int64_t first = chunk * kChunk; first < (chunk + 1) * kChunk; first += 64) {
      Vec<uint64_t> bits{}, bit{};
      for (int lane = 0; lane < lanes; ++lane) bit[lane] = 1 << lane;
      for (int i = 0; i < 64; i += lanes, bit <<= lanes) {
        bits += load(&values_[first + i]) >= least ? bit : 0;
      }
      for (uint64_t found = sum_lanes(bits); found; found &= found - 1) {
        *to++ = first + std::countr_zero(found);
      }
    }
    return to;
  }

 private:
  Buffer<double> values_;
  Buffer<int64_t> leaders_;
  Buffer<double> tops_;
};

}  // namespace flashbald::FB_ISA
