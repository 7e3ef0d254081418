// Each point's covariance across its outputs.
#include <cmath>

#include "cpu/gram.h"
#include "cpu/operators.h"

namespace flashbald::FB_ISA {
namespace {

template <class Real>
bool run(const CovarianceArgs& args, const Context& context) {
  using V = Vec<double>;
  constexpr int lanes = kLanes<double>;
  const Points& points = args.points;
  const int64_t outputs = points.classes, size = outputs * outputs;
  const int64_t grain = lanes * ceil_div(4096, points.samples * outputs);
  const double share = 1 / double(points.samples);
  std::atomic<bool> finite = true;
  const auto workers = [&] { return std::pair(CentredBundle(points), Buffer<V>(size)); };
  parallel_for(context, points.count, grain, workers, [&](int64_t first, int64_t end, auto& own) {
    CentredBundle& bundle = own.first;
    V* table = own.second.get();
    for (; first < end; first += lanes) {
      bundle.read(first);
      bundle.gram([&](int64_t i, int64_t j, V sum) {
        table[i * outputs + j] = table[j * outputs + i] = sum * share;
      });
      V trace{};
      for (int64_t i = 0; i < size; i += outputs + 1) trace += table[i] += args.noise;
      if (!std::isfinite(sum_lanes(trace))) finite = false;
      for (int lane = 0; lane < std::min<int64_t>(lanes, end - first); ++lane) {
        Real* to = static_cast<Real*>(args.out) + (first + lane) * size;
        for (int64_t i = 0; i < size; ++i) to[i] = Real(table[i][lane]);
      }
    }
  });
  return finite;
}

}  // namespace

bool covariance(const CovarianceArgs& args, const Context& context) {
  return args.precise ? run<double>(args, context) : run<float>(args, context);
}

}  // namespace flashbald::FB_ISA
