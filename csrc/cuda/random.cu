// Dropout masks and uniform numbers, written out.
#include "cuda/operators.h"
#include "cuda/parallel.h"

namespace flashbald::gpu {

void mask(const MaskArgs& given, const Context& context) {
  const MaskArgs args = given;
  const int64_t width = args.shape[args.axes - 1], quads = ceil_div(width, 4), lines = args.lines();
  for_each(context, args.samples * args.points * lines * quads, [=] __device__(int64_t i) {
    const int64_t row = i / quads, quad = i % quads;
    const Line line = args.line(row, lines);
    const Words words = args.dropout.draw(uint32_t(quad), line.name, line.sample, line.position);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (4 * quad + k < width)
        args.out[row * width + 4 * quad + k] = args.dropout.keeps(words.at[k]);
    }
  });
}

void uniforms(const UniformsArgs& given, const Context& context) {
  const UniformsArgs args = given;
  for_each(context, args.count, [=] __device__(int64_t i) { args.out[i] = uniform(args.key, i); });
}

}  // namespace flashbald::gpu
