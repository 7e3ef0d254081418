// A stack of Dropout -> Linear -> activation layers in float32, with the masks drawn on the way.
#include <vector>

#include "cuda/masked_product.h"
#include "cuda/operators.h"
#include "cuda/passes.h"

namespace flashbald::gpu {
namespace {

// Shared masks decide which terms are listed. Independent ones zero the inputs once they are
// loaded.
template <bool Shared>
struct Linear : Product {
  Activations<float> x;
  int inputs;
  int64_t pitch, first_sample;
  const int64_t* positions;
  Dropout dropout, next;

  static constexpr int kBlocksAtOnce = Shared ? 2 : 1;
  struct Term {
    int k;
  };

  __device__ bool skips_outputs() const { return Shared && next.threshold > 0; }
  __device__ bool needs(int64_t sample, int output) const {
    return next.keeps_shared(output, first_sample + sample);
  }
  __device__ int begin(int64_t) const { return 0; }
  __device__ int end(int64_t) const { return inputs; }
  __device__ bool has(int64_t sample, int k) const {
    return !Shared || dropout.keeps_shared(k, first_sample + sample);
  }
  __device__ Term term(int k) const { return {k}; }
  __device__ const float* column(int64_t sample, int64_t point) const {
    return x.data + sample * x.sample_stride + point;
  }
  __device__ Source input(const float* column, Term term) const {
    return {strided(column, term.k, pitch)};
  }

  template <int Depth, int Quads>
  __device__ void edit(int64_t sample, int64_t first_point, int unit,
                       Quad<float> (&inputs)[Depth][Quads]) const {
    if (Shared) return;
    drop_independently<Depth, (Quads - 2) * 4>(
        dropout, first_sample + sample, positions + first_point, columns - first_point, unit,
        [&](int k, int point) { inputs[k][point / 4].at[point % 4] = 0; });
  }
};

template <bool Shared>
void run(const MaskedLinearArgs& args, const Context& context) {
  const int64_t inputs = args.layers[0].inputs;
  int64_t hidden = 0;
  std::vector<const float*> weights;
  for (int64_t i = 0; i < args.depth; ++i) {
    const LinearLayer& layer = args.layers[i];
    if (i > 0) hidden = std::max(hidden, layer.inputs);
    weights.push_back(transposed_weights(context, static_cast<const float*>(layer.weight),
                                         layer.outputs, layer.outputs, layer.inputs));
  }
  const bool by_sample = args.x_sample_stride != 0;
  const Passes passes(args.points, args.samples, 4 * std::max(hidden, by_sample ? inputs : 0),
                      4 * inputs);
  float* first = scratch<float>(context, (by_sample ? passes.samples : 1) * inputs * passes.points);
  const int64_t size = passes.samples * hidden * passes.points;
  float* buffers[] = {scratch<float>(context, size),
                      scratch<float>(context, args.depth > 2 ? size : 0)};

  passes.each([&](const Pass& pass) {
    auto x = read_input(context, pass, static_cast<const float*>(args.x), args.x_point_stride,
                        args.x_sample_stride, inputs, first);
    for (int64_t i = 0; i < args.depth; ++i) {
      const LinearLayer& layer = args.layers[i];
      const bool last = i + 1 == args.depth;
      Linear<Shared> linear{
          {pass.samples, pass.points, small(layer.outputs), weights[i], layer.bias, layer.scale,
           layer.activation, buffers[i % 2], layer.outputs * pass.pitch(), pass.pitch(), 1},
          x,
          small(layer.inputs),
          pass.pitch(),
          args.first_sample + pass.first_sample,
          Shared ? nullptr : args.positions + pass.first_point,
          layer.dropout,
          last ? Dropout{} : args.layers[i + 1].dropout};
      if (last) {
        linear.out = static_cast<float*>(args.out) +
                     (pass.first_point * args.samples + pass.first_sample) * layer.outputs;
        linear.sample_stride = layer.outputs, linear.output_stride = 1;
        linear.column_stride = args.samples * layer.outputs;
      }
      if (layer.outputs <= 64 && last) {
        masked_product<FlatTile, Fours::none>(context, linear);
      } else if (layer.outputs <= 64) {
        masked_product<FlatTile>(context, linear);
      } else if (!last) {
        masked_product<SquareTile>(context, linear);
      } else if (layer.outputs % 4 == 0) {
        masked_product<SquareTile, Fours::outputs>(context, linear);
      } else {
        masked_product<SquareTile, Fours::none>(context, linear);
      }
      x = {linear.out, linear.sample_stride};
    }
  });
}

}  // namespace

void masked_linear(const MaskedLinearArgs& args, const Context& context) {
  if (args.points == 0) return;
  if (args.dtype != Dtype::float32) return masked_linear_half(args, context);
  args.positions ? run<false>(args, context) : run<true>(args, context);
}

}  // namespace flashbald::gpu
