// Reads predictions a point at a time: a warp turns one point's values into probabilities.
#pragma once

#include "cuda/parallel.h"

namespace flashbald::gpu {

// Of the probabilities that a lane has read: their extremes, and the worst distance from a sum
// of 1.
template <class Real>
struct Range {
  Real lowest = 0, highest = 0, drift = 0;

  __device__ Range over(int lanes) const {
    return {-max_lanes(-lowest, lanes), max_lanes(highest, lanes), max_lanes(drift, lanes)};
  }
};

// Turns a sample's values into probabilities and returns their entropy, which is NaN for an invalid
// row. `team` lanes share the row, and each(visit) visits this lane's values.
template <class Real, class Each>
__device__ Real normalise(bool probabilities, int team, Range<Real>& range, Each each) {
  Real total = 0, product = 0;  // With weights v, the entropy is ln Σv − Σ v ln v / Σv.
  if (probabilities) {
    each([&](Real& x) {
      range.lowest = min(range.lowest, x), range.highest = max(range.highest, x);
      x = not_negative(x);
      total += x, product += x * logarithm(x);
    });
  } else {
    Real top = -INFINITY;
    each([&](Real& x) { top = max(top, x); });
    top = max_lanes(top, team);
    each([&](Real& x) {
      const Real exponent = x - top;
      x = exponential(exponent);
      total += x, product += x * max(exponent, Real(-1000));
    });
  }
  total = sum_lanes(total, team), product = sum_lanes(product, team);
  if (probabilities) range.drift = max(range.drift, max(total - 1, 1 - total));
  const Real scale = reciprocal(total);
  each([&](Real& x) { x = rounded_product(x, scale); });
  return logarithm(total) - product * scale;
}

template <class Real>
struct Point {
  int samples, classes;
  int pitch;  // odd, so that a lane for each sample meets no bank conflict
  Real* values;
  Range<Real> range;

  static int64_t size(const Points& points) { return points.samples * ((points.classes | 1) + 1); }
  __device__ Real& p(int t, int c) const { return values[t * pitch + c]; }
  __device__ Real& entropy(int t) const { return values[samples * pitch + t]; }

  // Neighbouring lanes read neighbouring values.
  template <class Source>
  __device__ void copy(const Source* from, const Points& points) {
    constexpr int kInFlight = 4;
    const int down = 32 / classes, across = 32 % classes;
    int t = lane() / classes, c = lane() % classes;
    while (t < samples) {
      Real value[kInFlight];
      int place[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        place[i] = t < samples ? t * pitch + c : -1;
        value[i] = t < samples ? Real(from[t * points.sample_stride + c * points.class_stride]) : 0;
        t += down, c += across;
        if (c >= classes) ++t, c -= classes;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (place[i] >= 0) values[place[i]] = value[i];
      }
    }
  }

  __device__ void normalise(bool probabilities) {
    const int team = classes <= 32 ? 1 : classes <= 256 ? 8 : 32, first = lane() % team;
    range = {};
    for (int start = 0; start < samples; start += 32 / team) {
      // Lanes past the last sample have no classes, but take part in the shuffles.
      const int t = start + lane() / team, end = t < samples ? classes : 0;
      Range<Real> widened = range;
      const Real h = gpu::normalise(probabilities, team, widened, [&](auto visit) {
        for (int c = first; c < end; c += team) visit(p(t, c));
      });
      if (t < samples) range = widened;
      if (t < samples && first == 0) entropy(t) = h;
    }
  }
};

template <class Real, bool Shared, class Visit>
__global__ void __launch_bounds__(kThreads, 4)
    points_kernel(Points points, int64_t first, int64_t count, int size, Real* memory,
                  Visit visit) {
  const int64_t own = int64_t(blockIdx.x) * kWarps + warp();
  Real* values = Shared ? shared_memory<Real>() + warp() * size : memory + own * size;
  Point<Real> point{int(points.samples), int(points.classes), int(points.classes | 1), values, {}};
  for (int64_t i = own; i < count; i += int64_t(gridDim.x) * kWarps) {
    const int64_t offset = points.offset(first + i);
    with_type(points.dtype, points.data,
              [&](const auto* data) { point.copy(data + offset, points); });
    __syncwarp();
    point.normalise(points.probabilities);
    __syncwarp();
    visit(i, point);
    __syncwarp();
  }
}

// Holds points in shared memory where they fit, and in scratch memory otherwise.
class PointReader {
 public:
  // Narrowing logits with a large common offset would lose their differences.
  PointReader(const Context& context, const Points& points, bool precise)
      : context_(context),
        points_(points),
        wide_(precise || points.dtype == Dtype::float64),
        size_(small(Point<float>::size(points))),
        block_bytes_(int64_t(size_) * kWarps * (wide_ ? 8 : 4)) {
    if (block_bytes_ <= kSharedBytes) return;
    blocks_ = std::clamp<int64_t>(kScratchBytes / block_bytes_, 1, kResidentBlocks);
    const int64_t warps = std::min(blocks_ * kWarps, points.count);
    memory_ = scratch<uint8_t>(context, warps * block_bytes_ / kWarps);
  }

  // A warp calls visit(i, point) for point first + i.
  template <class Visit>
  void read(int64_t first, int64_t count, Visit visit) const {
    wide_ ? read_as<double>(first, count, visit) : read_as<float>(first, count, visit);
  }

 private:
  template <class Real, class Visit>
  void read_as(int64_t first, int64_t count, Visit visit) const {
    launch(context_, memory_ ? points_kernel<Real, false, Visit> : points_kernel<Real, true, Visit>,
           std::min(blocks_, ceil_div(count, kWarps)), memory_ ? 0 : block_bytes_, points_, first,
           count, size_, static_cast<Real*>(memory_), visit);
  }

  const Context& context_;
  const Points points_;
  const bool wide_;
  const int size_;
  const int64_t block_bytes_;
  int64_t blocks_ = kResidentBlocks;
  void* memory_ = nullptr;
};

}  // namespace flashbald::gpu
