// Plain reads of points. For a few values, torch's own operators take far longer to start.
#include <cstring>
#include <stdexcept>

#include "cpu/operators.h"
#include "cpu/parallel.h"

namespace flashbald::FB_ISA {
namespace {

template <class Value>
void copy(const Points& points, const Value* from, Value* to) {
  if (points.class_stride == 1 && points.sample_stride == points.classes) {
    std::memcpy(to, from, points.samples * points.classes * sizeof(Value));
    return;
  }
  for (int64_t t = 0; t < points.samples; ++t, from += points.sample_stride) {
    for (int64_t c = 0; c < points.classes; ++c) *to++ = from[c * points.class_stride];
  }
}

}  // namespace

void take(const TakeArgs& args, const Context& context) {
  const Points& points = args.points;
  const int64_t size = points.samples * points.classes;
  parallel_for(context, points.count, 1 + 32768 / (size + 1), [&](int64_t i, int64_t end) {
    with_type(points.dtype, points.data, [&]<class Value>(const Value* data) {
      for (; i < end; ++i) {
        if (uint64_t(points.rows[i]) >= uint64_t(args.length))
          throw std::out_of_range("no such row");
        copy(points, data + points.offset(i), static_cast<Value*>(args.out) + i * size);
      }
    });
  });
}

bool glance(const Points& points, double tolerance, const Context&) {
  bool outside = false;
  with_type(points.dtype, points.data, [&](const auto* data) {
    for (int64_t t = 0; t < std::min<int64_t>(points.samples, 8); ++t) {
      const auto* row = data + points.offset(0) + t * points.sample_stride;
      for (int64_t c = 0; c < std::min<int64_t>(points.classes, 32); ++c) {
        const double value = row[c * points.class_stride];
        outside |= value < -tolerance || value > 1 + tolerance;
      }
    }
  });
  return !outside;
}

}  // namespace flashbald::FB_ISA
