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

void mask(const MaskArgs& args, Context context) {
  const int64_t width = args.shape[args.axes - 1];
  int64_t lines = 1;
  for (int axis = 0; axis + 1 < args.axes; ++axis) lines *= args.shape[axis];
  if (width == 0) return;
  const int64_t total = args.samples * args.points * lines;
  parallel_for(context, total, ceil_div(16384, width), [&](int64_t begin, int64_t end) {
    const Buffer<int32_t> keep(width + 3);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t point = i / lines % args.points, sample = i / lines / args.points;
      draw_line(args.dropout, line_name(i % lines, args.shape, args.axes - 1),
                uint32_t(args.first_sample + sample),
                args.positions ? uint32_t(args.positions[point]) : 0, width, keep.get());
      std::copy_n(keep.get(), width, args.out + i * width);
    }
  });
}

void uniforms(const UniformsArgs& args, Context context) {
  parallel_for(context, args.count, 16384, [args](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      args.out[i] = to_uniform(philox(args.key, uint32_t(i), 0, 0, 0).at[0]);
    }
  });
}

}  // namespace flashbald::FB_ISA
