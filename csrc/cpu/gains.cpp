// gain(x) = Σ_m w_m [H(r_m p_x) − r_m · h_x]: a product with the entropy as its epilogue.
#include <numeric>

#include "cpu/bundle.h"
#include "cpu/operators.h"
#include "cpu/sparse_joint.h"

namespace flashbald::FB_ISA {
namespace {

// Works on a few bundles at a time. A column is one class of one bundle, and panels hold kPanel
// columns for every sample, so they are full whatever the number of classes.
template <class Real>
class Evaluator {
  using V = Vec<Real>;
  using Block = typename SparseJoint<Real>::Block;
  static constexpr int lanes = kLanes<Real>;

 public:
  Evaluator(const Points& points, const SparseJoint<Real>& joint, int64_t bundles)
      : points_(points),
        joint_(joint),
        reader_(points),
        panels_(round_up(bundles * points.classes, kPanel) * points.samples),
        columns_(points.classes),
        sums_(bundles * lanes),
        varies_(bundles * lanes) {}

  // Writes, for `count` points, the share of the gain that falls to part `part` of `parts`.
  void evaluate(int64_t first, int64_t count, int64_t part, int64_t parts, double* out) {
    const int64_t bundles = ceil_div(count, lanes), columns = bundles * points_.classes;
    for (int64_t bundle = 0; bundle < bundles; ++bundle) pack(first, bundle, part == 0);
    for (int64_t column = 0; column < columns; column += kPanel) {
      with_width<kPanel>(columns - column, [&]<int width>() {
        for (int64_t b = part; b < std::ssize(joint_.blocks); b += parts) {
          add_entropies<width>(joint_.blocks[b], column);
        }
      });
    }
    for (int64_t i = 0; i < count; ++i) out[i] = varies_[i] ? sums_[i] : 0;
  }

 private:
  void pack(int64_t first, int64_t bundle, bool with_constant_terms) {
    const int64_t classes = points_.classes;
    V** columns = columns_.get();
    for (int64_t c = 0, column = bundle * classes; c < classes; ++c, ++column) {
      columns[c] = &panels_[column / kPanel * kPanel * points_.samples + column % kPanel];
    }
    double expected[lanes] = {};
    decltype(V{} != V{}) varies{};
    reader_.read(first + bundle * lanes, [&](int64_t t, const V* values, V scale, V entropy) {
      for (int64_t c = 0; c < classes; ++c) {
        V* column = columns[c];
        column[t * kPanel] = values[c] * scale;
        varies |= column[t * kPanel] != column[0];
      }
      for (int lane = 0; lane < lanes; ++lane) expected[lane] += joint_.marginal[t] * entropy[lane];
    });
    for (int lane = 0; lane < lanes; ++lane) {
      sums_[bundle * lanes + lane] = with_constant_terms ? joint_.slack - expected[lane] : 0;
      varies_[bundle * lanes + lane] = varies[lane] != 0;
    }
  }

  template <int Width>
  void add_entropies(const Block& block, int64_t column) {
    const V* panel = &panels_[column * points_.samples];
    const Entry<Real>* entries = block.entries.data();
    V total[Width] = {};
    uint32_t begin = 0;
    for (const auto [end, weight] : block.rows) {
      V mixture[Width] = {};
      add_rows(entries + begin, entries + end, panel, mixture);
#pragma GCC unroll 8
      for (int v = 0; v < Width; ++v) total[v] += weight * mixture[v] * log(mixture[v]);
      begin = end;
    }
    for (int v = 0; v < Width; ++v) {
      double* sums = &sums_[(column + v) / points_.classes * lanes];
      for (int lane = 0; lane < lanes; ++lane) sums[lane] -= total[v][lane];
    }
  }

  const Points& points_;
  const SparseJoint<Real>& joint_;
  BundleReader<Real> reader_;
  Buffer<V> panels_;
  Buffer<V*> columns_;
  Buffer<double> sums_;
  Buffer<bool> varies_;
};

template <class Real>
void run(const GainsArgs& args, const Context& context) {
  const Points& points = args.points;
  const SparseJoint<Real> joint(args, context);
  const int64_t fill = kPanel / std::gcd<int64_t>(points.classes, kPanel);
  const int64_t fit = 262144 / (points.samples * points.classes * kVectorBytes);
  const int64_t bundles = std::clamp<int64_t>(fit, 1, fill), grain = bundles * kLanes<Real>;
  const int64_t tasks = ceil_div(points.count, grain);
  // With few points, threads share out the rows of the joint as well.
  const int64_t parts = std::clamp<int64_t>(8 / tasks, 1, ceil_div(std::ssize(joint.blocks), 4));
  const Buffer<double> shares((parts - 1) * points.count);
  run_workers(context, tasks * parts, [&] {
    return [&, evaluator = Evaluator<Real>(points, joint, bundles)](int64_t task) mutable {
      const int64_t first = task / parts * grain, part = task % parts;
      double* out = part == 0 ? args.out : &shares[(part - 1) * points.count];
      evaluator.evaluate(first, std::min(grain, points.count - first), part, parts, out + first);
    };
  });
  for (int64_t i = 0; i < (parts - 1) * points.count; ++i) args.out[i % points.count] += shares[i];
}

}  // namespace

void gains(const GainsArgs& args, const Context& context) {
  if (args.points.count == 0) return;
  args.precise ? run<double>(args, context) : run<float>(args, context);
}

}  // namespace flashbald::FB_ISA
