// A chain of convolutions, pools, activations and shared masks, with one launch for each step.
#include <vector>

#include "cuda/channel_steps.h"
#include "cuda/convolver.h"
#include "cuda/operators.h"

namespace flashbald::gpu {
namespace {

constexpr Activation kIdentity{Curve::identity, 1, 0, 0};

class Chain {
 public:
  Chain(const MaskedConvArgs& args, const Context& context)
      : args_(args), context_(context), plan_(args), weights_(args.depth) {
    for (int64_t i = 0; i < args.depth; ++i) {
      const Step& step = args.steps[i];
      small(std::max(step.in.size(), step.out.size()));
      if (step.kind != StepKind::convolve) continue;
      weights_[i] = transposed_weights(context, step.weight, step.out.channels, step.out.channels,
                                       small(step.in.channels * step.down.size * step.across.size));
    }
    if (plan_.summed) {
      const Step& conv = args.steps[plan_.shared + 1];
      table_size_ = conv.in.channels * conv.out.size();
      // Costs for each pair of channels and position. The table goes through memory.
      const double taps = double(conv.down.size * conv.across.size);
      const double rows = double(round_up(args.samples, TallTile<float>::kRows));
      plan_.summed = taps + 70 + rows < taps * double(args.samples) * plan_.kept_pairs &&
                     table_size_ * 32 * 4 <= kScratchBytes;
    }
    if (!plan_.summed) table_size_ = 0;
  }

  void run() {
    // The largest activation of a point: among those that samples share, and in any one sample.
    int64_t once = args_.steps[0].in.size(), each = args_.x_sample_stride ? once : 0;
    for (int64_t i = 0; i < args_.depth; ++i) {
      const int64_t size = args_.steps[i].out.size();
      if (i < plan_.shared) once = std::max(once, size);
      if (i >= plan_.shared && i + 1 >= plan_.per_sample()) each = std::max(each, size);
    }
    const Passes passes(args_.points, args_.samples, 4 * each, 4 * std::max(once, table_size_));
    for (float*& buffer : buffers_) {
      buffer = scratch<float>(context_, std::max(once, each * passes.samples) * passes.points);
    }
    if (plan_.summed) {
      table_ = scratch<float>(context_, table_size_ * passes.points);
      keep_ =
          scratch<float>(context_, args_.steps[plan_.shared].in.channels * padded(passes.samples));
    }
    passes.each([&](const Pass& pass) { run(pass); });
  }

 private:
  void run(const Pass& pass) const {
    auto x = read_input(context_, pass, args_.x, args_.x_point_stride, args_.x_sample_stride,
                        args_.steps[0].in.size(), buffers_[0],
                        args_.x_channels_last ? int(args_.steps[0].in.channels) : 1);
    x = advance(x, {pass.first_point, pass.points, 0, 1}, 0, plan_.shared);
    if (args_.x_sample_stride == 0) x.sample_stride = 0;
    int64_t next = plan_.per_sample();
    if (plan_.summed) x = sum(x, pass, take_activation(next, args_.depth));
    x = advance(x, pass, next, args_.depth);
    const Shape shape = args_.steps[args_.depth - 1].out;
    const int64_t size = shape.size();
    float* out = args_.out + (pass.first_sample * args_.points + pass.first_point) * size;
    transpose<float>(context_, {pass.samples, size, size, pass.points, x.data, x.sample_stride,
                                pass.pitch(), out, args_.points * size, size,
                                args_.out_channels_last ? int(shape.channels) : 1});
  }

  float* other_buffer(Activations<float> x) const { return buffers_[x.data == buffers_[0]]; }

  // The step at `next`, if it is an activation that can be a product's epilogue.
  Activation take_activation(int64_t& next, int64_t end) const {
    const bool follows = next < end && args_.steps[next].kind == StepKind::activate;
    return follows ? args_.steps[next++].activation : kIdentity;
  }

  Mask mask(int32_t index, const Pass& pass) const {
    return index < 0 ? Mask() : Mask(args_.steps[index], pass);
  }
  Mask channel_mask(int32_t index, const Pass& pass) const {
    return mask(index >= 0 && args_.steps[index].by_channel ? index : -1, pass);
  }

  // The mask that a step applies itself. A convolution can skip only whole channels.
  Mask input_mask(const Step& step, const Pass& pass) const {
    return step.kind == StepKind::convolve ? channel_mask(step.input_mask, pass)
                                           : mask(step.input_mask, pass);
  }

  Activations<float> advance(Activations<float> x, const Pass& pass, int64_t begin,
                             int64_t end) const {
    for (int64_t next = begin; next < end;) {
      const int64_t i = next++;
      const Step& step = args_.steps[i];
      if (i + 1 < end && input_mask(args_.steps[i + 1], pass).keep) continue;
      const Mask present = step.kind == StepKind::mask ? Mask(step, pass) : input_mask(step, pass);
      // What all samples share must be whole, whatever any one of them drops.
      const Mask needed = channel_mask(i < plan_.shared ? -1 : step.output_mask, pass);
      float* out = other_buffer(x);
      if (step.kind == StepKind::convolve) {
        masked_product<FlatTile>(context_, convolution(step, weights_[i], pass, x, present, needed,
                                                       take_activation(next, end), out));
      } else {
        apply_by_channel(context_, step, pass, x, present, needed, out);
      }
      x = {out, step.out.size() * pass.pitch()};
    }
    return x;
  }

  Activations<float> sum(Activations<float> x, const Pass& pass, Activation activation) const {
    const Step& conv = args_.steps[plan_.shared + 1];
    Convolution table =
        convolution(conv, weights_[plan_.shared + 1], pass, x, {}, {}, kIdentity, table_);
    table.contributions = true, table.samples = conv.in.channels, table.bias = nullptr;
    masked_product<FlatTile>(context_, table);
    const Shape shape = args_.steps[plan_.per_sample() - 1].out;
    sum_contributions(
        context_, {pass, table_, keep_, conv.out, shape, plan_.pooled, input_mask(conv, pass),
                   channel_mask(conv.output_mask, pass), conv.bias, activation, other_buffer(x)});
    return {other_buffer(x), shape.size() * pass.pitch()};
  }

  const MaskedConvArgs& args_;
  const Context& context_;
  ChainPlan plan_;
  std::vector<const float*> weights_;
  int64_t table_size_ = 0;
  float *buffers_[2] = {}, *table_ = nullptr, *keep_ = nullptr;
};

}  // namespace

void masked_conv(const MaskedConvArgs& args, const Context& context) {
  if (args.positions) throw std::invalid_argument("on a GPU, points in a chain share their masks");
  if (args.points > 0) Chain(args, context).run();
}

}  // namespace flashbald::gpu
