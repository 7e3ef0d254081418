// Means and variances over samples. Sums are in float64, and of differences from the first sample,
// so they stay accurate far from zero.
#include <utility>

#include "common/regression.h"
#include "cpu/operators.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace flashbald::FB_ISA {
namespace {

// Outputs of one point that are summed side by side.
constexpr int64_t kRun = 256;
// Below so many samples, that is faster wherever the outputs are.
constexpr int64_t kShort = 24;
using Unit = std::integral_constant<int64_t, 1>;

template <class Source, class Real>
class Summer {
 public:
  Summer(const MomentsArgs& args, const Source* data)
      : args_(args), points_(args.points), data_(data), share_(1 / double(points_.samples)) {}

  void run(int64_t point, int64_t first, int64_t count) const {
    const Source* from = data_ + points_.offset(point) + first * points_.class_stride;
    if (points_.sample_stride != 1 && points_.class_stride == 1 && count >= 16) {
      return across(from, Unit{}, point, first, count);
    }
    if (points_.samples < kShort && count >= 16) {
      return across(from, points_.class_stride, point, first, count);
    }
    for (int64_t d = first; d < first + count; ++d, from += points_.class_stride) {
      if (points_.sample_stride == 1) {
        prefetch(from);
        along(from, Unit{}, point, d);
      } else {
        along(from, points_.sample_stride, point, d);
      }
    }
  }

 private:
  Real* centred(int64_t point, int64_t output) const {
    return static_cast<Real*>(args_.centred) + (point * points_.classes + output) * points_.samples;
  }

  // Rows are too short for the hardware to run ahead of them.
  FB_INLINE void prefetch(const Source* from) const {
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(from) + 4096;
    for (size_t at = 0; at < std::min<size_t>(points_.samples * sizeof(Source), 4096); at += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + at));
    }
  }

  // Returns the mean less the origin.
  FB_INLINE double finish(int64_t point, int64_t output, double origin, double sum,
                          double squares) const {
    const double shift = sum * share_;
    if (args_.mean) {
      args_.mean[point * points_.classes + output] = origin + shift;
      args_.variance[point * points_.classes + output] = variance_of(shift, squares * share_);
    }
    return shift;
  }

  template <class Stride>
  FB_INLINE void along(const Source* from, Stride stride, int64_t point, int64_t output) const {
    const int64_t samples = points_.samples;
    const double origin = from[0];
    double sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares)
    for (int64_t t = 0; t < samples; ++t) {
      const double difference = double(from[t * stride]) - origin;
      sum += difference, squares += difference * difference;
    }
    const double shift = finish(point, output, origin, sum, squares);
    if (args_.centred) centre(from, stride, origin, shift, centred(point, output));
  }

  template <class Stride>
  FB_INLINE void centre(const Source* from, Stride stride, double origin, double shift,
                        Real* __restrict to) const {
    for (int64_t t = 0; t < points_.samples; ++t) {
      to[t] = Real(double(from[t * stride]) - origin - shift);
    }
  }

  template <class Stride>
  void across(const Source* from, Stride step, int64_t point, int64_t first, int64_t count) const {
    const int64_t samples = points_.samples, stride = points_.sample_stride;
    double origins[kRun], sums[kRun], squares[kRun];
    for (int64_t d = 0; d < count; ++d) origins[d] = from[d * step], sums[d] = squares[d] = 0;
    for (int64_t t = 1; t < samples; ++t) {
      for (int64_t d = 0; d < count; ++d) {
        const double difference = double(from[t * stride + d * step]) - origins[d];
        sums[d] += difference, squares[d] += difference * difference;
      }
    }
    for (int64_t d = 0; d < count; ++d) {
      sums[d] = finish(point, first + d, origins[d], sums[d], squares[d]);
    }
    for (int64_t d = 0; args_.centred && d < count; ++d) {
      centre(from + d * step, stride, origins[d], sums[d], centred(point, first + d));
    }
  }

  const MomentsArgs args_;
  const Points points_;
  const Source* data_;
  const double share_;
};

template <class Real, class Source>
bool run(const MomentsArgs& args, const Source* data, const Context& context) {
  const Points& points = args.points;
  const int64_t runs = ceil_div(points.classes, kRun);
  const int64_t grain = ceil_div(32768, points.samples * std::min(points.classes, kRun));
  std::atomic<bool> finite = args.variance;
  parallel_for(context, points.count * runs, grain, [&](int64_t begin, int64_t end) {
    const Summer<Source, Real> summer(args, data);
    const auto place = [&](int64_t run) { return run / runs * points.classes + run % runs * kRun; };
    const int64_t from = place(begin), to = place(end);
    for (int64_t point = begin / runs, first = begin % runs * kRun; begin < end; ++begin) {
      summer.run(point, first, std::min(kRun, points.classes - first));
      if ((first += kRun) >= points.classes) ++point, first = 0;
    }
    if (args.variance && !all_finite(args.variance + from, to - from)) finite = false;
  });
  return finite;
}

}  // namespace

bool moments(const MomentsArgs& given, const Context& context) {
  MomentsArgs args = given;
  if (Points& p = args.points; p.classes == 1 && !p.rows && p.count) {  // as outputs of one point
    p.classes = std::exchange(p.count, 1), p.class_stride = p.point_stride;
  }
  bool finite = false;
  with_type(args.points.dtype, args.points.data, [&](const auto* data) {
    finite = args.precise ? run<double>(args, data, context) : run<float>(args, data, context);
  });
  return finite;
}

}  // namespace flashbald::FB_ISA
