// Activations with one point in each lane.
//
// Points that share their masks then do the same work in step, so any dropped unit can be
// skipped, and pooling, strides and padding need no shuffles.
#pragma once

#include "common/chain.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace flashbald::FB_ISA {

// One unit of every point in a block.
struct Unit {
  Vec<float> half[2];
};
inline constexpr int64_t kBlockPoints = 2 * kLanes<float>;

// Units from one channel to the next: odd, so that channels fall in different cache sets.
inline int64_t plane(const Shape& shape) { return shape.area() | 1; }
inline int64_t extent(const Shape& shape) { return shape.channels * plane(shape); }

inline Vec<float>* vectors(Unit* units) { return reinterpret_cast<Vec<float>*>(units); }
inline const Vec<float>* vectors(const Unit* units) {
  return reinterpret_cast<const Vec<float>*>(units);
}

// One sample's view of a mask step; without a step it keeps everything.
class Kept {
 public:
  Kept(const Step* mask, int64_t sample)
      : area_(mask && !mask->by_channel ? mask->in.area() : 1),
        keep_(mask ? mask->keep + sample * mask->in.channels * area_ : nullptr),
        scale_(mask ? mask->scale : 1) {}

  float scale() const { return scale_; }
  bool by_channel() const { return area_ == 1; }
  bool operator()(int64_t channel, int64_t position) const {
    return !keep_ || keep_[by_channel() ? channel : channel * area_ + position];
  }

 private:
  int64_t area_;
  const uint8_t* keep_;
  float scale_;
};

}  // namespace flashbald::FB_ISA
