// A chain of convolutions, pools, activations and masks, run a block of points at a time
// so that its activations stay in the cache.
#include "cpu/channel_steps.h"
#include "cpu/convolver.h"
#include "cpu/operators.h"

namespace flashbald::FB_ISA {
namespace {

using V = Vec<float>;
constexpr int lanes = kLanes<float>;

struct Plan : ChainPlan {
  int64_t samples = 0;  // in one task
  int64_t largest = 0;  // extent of any step's input or output

  Plan(const MaskedConvArgs& args, const Context& context) : ChainPlan(args) {
    const Step* steps = args.steps;
    for (int64_t i = 0; i < args.depth; ++i) {
      largest = std::max({largest, extent(steps[i].in), extent(steps[i].out)});
    }
    const int64_t blocks = ceil_div(args.points, kBlockPoints);
    samples = ceil_div(args.samples, blocks >= 4 * context.threads ? 1 : context.threads);
    if (!summed) return;
    // All of a task's samples are held at once.
    const int64_t fit = (int64_t(16) << 20) / (extent(steps[per_sample() - 1].out) * sizeof(Unit));
    const int64_t together = ceil_div(samples, ceil_div(samples, std::max<int64_t>(fit, 1)));
    // Costs for each pair of channels and position, over a task.
    const double taps = double(steps[shared + 1].down.size * steps[shared + 1].across.size);
    const double pairs = double(together) * kept_pairs;
    summed = 1.2 * taps + 1.5 * pairs < taps * pairs;
    if (summed) samples = together;
  }
};

class Worker {
 public:
  Worker(const MaskedConvArgs& args, const Plan& plan)
      : args_(args),
        plan_(plan),
        buffers_{Buffer<Unit>(plan.largest), Buffer<Unit>(plan.largest),
                 Buffer<Unit>(plan.largest)},
        summed_(plan.summed ? plan.samples * extent(summed_shape()) : 0) {}

  void run(int64_t first_point, int64_t first_sample, int64_t samples) {
    const bool shared_input = args_.x_sample_stride == 0;
    const Unit* shared = nullptr;
    for (int64_t i = 0; args_.positions && i < kBlockPoints; ++i) {
      positions_[i] = uint32_t(args_.positions[std::min(first_point + i, args_.points - 1)]);
    }
    if (shared_input) shared = advance(read(first_point, 0), 0, plan_.shared, 0, nullptr);
    if (plan_.summed) {
      const Step &mask = args_.steps[plan_.shared], &conv = args_.steps[plan_.shared + 1];
      convolver_.convolve_samples(conv, mask, mask_at(conv.output_mask), first_sample, samples,
                                  plan_.pooled, summed_shape(),
                                  factors(mask, first_sample, samples), shared, summed_.get());
    }
    for (int64_t s = 0; s < samples; ++s) {
      const int64_t sample = first_sample + s;
      const Unit* start = plan_.summed   ? &summed_[s * extent(summed_shape())]
                          : shared_input ? shared
                                         : read(first_point, sample);
      write(advance(start, plan_.per_sample(), args_.depth, sample, start), first_point, sample);
    }
  }

 private:
  const Shape& summed_shape() const { return args_.steps[plan_.per_sample() - 1].out; }
  const Step* mask_at(int32_t index) const { return index < 0 ? nullptr : &args_.steps[index]; }

  // Null if points share their masks.
  const Unit* factors(const Step& mask, int64_t first_sample, int64_t samples) {
    if (!args_.positions) return nullptr;
    factors_.resize(std::max<size_t>(factors_.size(), samples * mask.in.channels + 3));
    for (int64_t s = 0; s < samples; ++s) {
      draw_factors(mask, positions_, args_.first_sample + first_sample + s,
                   &factors_[s * mask.in.channels]);
    }
    return factors_.data();
  }

  // Runs steps [begin, end) on `in`, without writing to `preserved`.
  const Unit* advance(const Unit* in, int64_t begin, int64_t end, int64_t sample,
                      const Unit* preserved) {
    for (const Step* step = args_.steps + begin; step != args_.steps + end; ++step) {
      const Step* next = step + 1;
      if (next != args_.steps + end && mask_at(next->input_mask) == step) continue;
      const bool in_place = step->kind >= StepKind::activate && in != preserved;
      Unit* out =
          std::ranges::find_if(buffers_, [&](const Buffer<Unit>& buffer) {
            return in_place ? buffer.get() == in : buffer.get() != in && buffer.get() != preserved;
          })->get();
      apply(*step, sample, in, out);
      in = out;
    }
    return in;
  }

  void apply(const Step& step, int64_t sample, const Unit* in, Unit* out) {
    if (step.kind == StepKind::mask && args_.positions) {
      return apply_factors(step.in, factors(step, sample, 1), in, out);
    }
    // What all samples share must be whole, whatever any one of them drops.
    const bool shared = &step < args_.steps + plan_.shared;
    const Kept present(step.kind == StepKind::mask ? &step : mask_at(step.input_mask), sample);
    const Kept needed(mask_at(shared ? -1 : step.output_mask), sample);
    if (step.kind == StepKind::convolve) {
      convolver_.convolve(step, present, needed, in, out);
    } else {
      apply_by_channel(step, present, needed, in, out);
    }
  }

  // A point's values in memory order: `count` runs of `length`, and the strides of both in units.
  struct Runs {
    int64_t count, length, between, within;

    Runs(const Shape& shape, bool channels_last)
        : count(shape.channels), length(shape.area()), between(plane(shape)), within(1) {
      if (channels_last && length > 1) {
        std::swap(count, length), std::swap(between, within);
      } else if (between == length) {  // Channels of odd area have no gap between them.
        length *= count, count = 1;
      }
    }
  };

  // Lanes past the last point repeat it.
  const Unit* read(int64_t first_point, int64_t sample) {
    const Runs runs(args_.steps[0].in, args_.x_channels_last);
    Unit* to = buffers_[0].get();
    for (int64_t run = 0; run < runs.count; ++run) {
      const float* from[kBlockPoints];
      for (int64_t i = 0; i < kBlockPoints; ++i) {
        from[i] = args_.x + std::min(first_point + i, args_.points - 1) * args_.x_point_stride +
                  sample * args_.x_sample_stride + run * runs.length;
      }
      for (int h = 0; h < 2; ++h) {
        gather_lanes(from + h * lanes, runs.length, vectors(to + run * runs.between) + h,
                     2 * runs.within);
      }
    }
    return to;
  }

  void write(const Unit* from, int64_t first_point, int64_t sample) const {
    const Runs runs(args_.steps[args_.depth - 1].out, args_.out_channels_last);
    const int64_t size = runs.count * runs.length;
    const int64_t points = std::min(kBlockPoints, args_.points - first_point);
    float* out = args_.out + (sample * args_.points + first_point) * size;
    for (int64_t run = 0; run < runs.count; ++run, from += runs.between, out += runs.length) {
      for (int h = 0; h * lanes < points; ++h) {
        const int64_t used = std::min<int64_t>(lanes, points - h * lanes);
        float* to = out + h * lanes * size;
        int64_t i = 0;
        for (; i + lanes <= runs.length; i += lanes) {
          V square[lanes];
          for (int k = 0; k < lanes; ++k) square[k] = from[(i + k) * runs.within].half[h];
          transpose(square);
          for (int64_t lane = 0; lane < used; ++lane) store(to + lane * size + i, square[lane]);
        }
        for (; i < runs.length; ++i) {
          for (int64_t lane = 0; lane < used; ++lane)
            to[lane * size + i] = from[i * runs.within].half[h][lane];
        }
      }
    }
  }

  const MaskedConvArgs& args_;
  const Plan& plan_;
  Buffer<Unit> buffers_[3], summed_;
  Convolver convolver_;
  uint32_t positions_[kBlockPoints] = {};
  std::vector<Unit> factors_;
};

}  // namespace

void masked_conv(const MaskedConvArgs& args, const Context& context) {
  const Plan plan(args, context);
  const int64_t ranges = ceil_div(args.samples, plan.samples);
  run_workers(context, ceil_div(args.points, kBlockPoints) * ranges, [&] {
    return [&, worker = Worker(args, plan)](int64_t task) mutable {
      const int64_t first = task % ranges * plan.samples;
      worker.run(task / ranges * kBlockPoints, first, std::min(plan.samples, args.samples - first));
    };
  });
}

}  // namespace flashbald::FB_ISA
