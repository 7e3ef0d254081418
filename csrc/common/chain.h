// The structure of a convolutional chain.
#pragma once

#include "common/args.h"

namespace flashbald {

// The taps [begin, end) that land inside an axis of `length`, for one output position.
struct Taps {
  int64_t begin, end;

  FB_INLINE Taps(const Slide& slide, int64_t output, int64_t length) : begin(0), end(slide.size) {
    while (begin < end && slide.source(output, begin) < 0) ++begin;
    while (end > begin && slide.source(output, end - 1) >= length) --end;
  }
  bool operator==(const Taps&) const = default;
};

// Where the work that all samples share ends. A back end clears `summed` if that would not pay.
struct ChainPlan {
  int64_t shared = 0;     // steps before this run once
  bool summed = false;    // the mask there and the convolution after it run as contributions
  bool pooled = false;    // and so does the 2 x 2 max-pool after that
  double kept_pairs = 1;  // the share of that convolution's channel pairs that a sample needs

  int64_t per_sample() const { return shared + (summed ? 2 + pooled : 0); }

  explicit ChainPlan(const MaskedConvArgs& args) {
    const Step* steps = args.steps;
    if (args.x_sample_stride != 0) return;
    while (shared < args.depth && steps[shared].kind != StepKind::mask) ++shared;
    if (shared + 1 >= args.depth || !steps[shared].by_channel) return;
    const Step& conv = steps[shared + 1];
    if (conv.kind != StepKind::convolve || conv.out.area() < 4) return;
    summed = true;

    const auto halves = [](Slide s) {
      return s.size == 2 && s.stride == 2 && s.padding == 0 && s.dilation == 1;
    };
    const Step* pool = shared + 2 < args.depth ? &steps[shared + 2] : nullptr;
    pooled = pool && pool->kind == StepKind::max_pool && halves(pool->down) && halves(pool->across);
    if (args.positions) return;
    const bool skips = conv.output_mask >= 0 && steps[conv.output_mask].by_channel;
    kept_pairs = (1 - steps[shared].rate) * (skips ? 1 - steps[conv.output_mask].rate : 1);
  }
};

}  // namespace flashbald
