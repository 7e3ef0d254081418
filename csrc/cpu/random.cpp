// Dropout masks and uniform numbers, written out.
#include "cpu/operators.h"
#include "cpu/parallel.h"

namespace flashbald::FB_ISA {

void draw_line(Dropout dropout, uint32_t line, uint32_t sample, uint32_t position, int64_t count,
               int32_t* __restrict keep) {
  const int32_t quads = int32_t(ceil_div(count, 4));
  for (int32_t quad = 0; quad < quads; ++quad, keep += 4) {
    const Words words = dropout.draw(uint32_t(quad), line, sample, position);
    for (int i = 0; i < 4; ++i) keep[i] = dropout.keeps(words.at[i]);
  }
}

void mask(const MaskArgs& args, const Context& context) {
  const int64_t width = args.shape[args.axes - 1];
  const int64_t lines = args.lines();
  if (width == 0) return;
  const int64_t total = args.samples * args.points * lines;
  parallel_for(context, total, ceil_div(16384, width), [&](int64_t begin, int64_t end) {
    const Buffer<int32_t> keep(width + 3);
    for (int64_t i = begin; i < end; ++i) {
      const Line line = args.line(i, lines);
      draw_line(args.dropout, line.name, line.sample, line.position, width, keep.get());
      std::copy_n(keep.get(), width, args.out + i * width);
    }
  });
}

void uniforms(const UniformsArgs& args, const Context& context) {
  parallel_for(context, args.count, 16384, [args](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      args.out[i] = uniform(args.key, i);
    }
  });
}

}  // namespace flashbald::FB_ISA
