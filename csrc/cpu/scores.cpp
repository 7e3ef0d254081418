// One score for each point, in a pass over the predictions that also checks them.
#include <cmath>

#include "common/scores.h"
#include "cpu/bundle.h"
#include "cpu/operators.h"

namespace flashbald::FB_ISA {
namespace {

template <class Real>
class Scorer {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;

 public:
  explicit Scorer(const ScoresArgs& args)
      : args_(args), reader_(args.points), sums_(3 * reader_.classes) {}

  template <bool Spread>
  void score(int64_t first) {
    const int64_t classes = reader_.classes;
    const Real share = Real(1) / Real(args_.points.samples);
    // Sums are of differences from the first sample. They stay accurate when the samples are
    // close, and the spread is exactly zero when they are equal.
    V *origins = sums_.get(), *sums = origins + classes, *squares = sums + classes;
    V first_entropy{}, entropy_sum{};
    reader_.read(first, [&](int64_t t, V* values, V scale, V entropy) {
      if (t == 0) {
        for (int64_t c = 0; c < classes; ++c) {
          origins[c] = values[c] * scale, sums[c] = squares[c] = V{};
        }
        first_entropy = entropy;
      } else if constexpr (Spread) {
        // Stored, so that no fused multiply-add can skip the rounding that the origin had.
        for (int64_t c = 0; c < classes; ++c) values[c] *= scale;
        for (int64_t c = 0; c < classes; ++c) {
          const V difference = values[c] - origins[c];
          sums[c] += difference;
          squares[c] += difference * difference;
        }
      } else {
        for (int64_t c = 0; c < classes; ++c) sums[c] += values[c] * scale - origins[c];
      }
      entropy_sum += entropy - first_entropy;
    });

    V entropy{}, lost{}, spread{}, top{}, second{};
    for (int64_t c = 0; c < classes; ++c) {
      const V shift = sums[c] * share, mean = max(V{}, origins[c] + shift);
      const V term = -mean * log(mean) - lost, sum = entropy + term;  // Kahan's summation
      lost = (sum - entropy) - term;
      entropy = sum;
      if constexpr (Spread) {
        V deviation = max(V{}, squares[c] * share - shift * shift);
        for (int lane = 0; lane < lanes; ++lane) deviation[lane] = std::sqrt(deviation[lane]);
        spread += deviation;
      }
      second = max(second, min(top, mean));
      top = max(top, mean);
      if (args_.means) put(mean, args_.means, c, first);
    }
    const V expected = first_entropy + entropy_sum * share;
    put(finish_score(args_.score, entropy, expected, spread, top, second, Real(classes)), args_.out,
        0, first);
    if (args_.firsts) report(first, expected);
  }

 private:
  FB_INLINE void put(V values, void* table, int64_t row, int64_t first) const {
    const int64_t count = args_.points.count;
    Real* to = static_cast<Real*>(table) + row * count + first;
    if (count - first >= lanes) return store(to, values);
    std::memcpy(to, &values, (count - first) * sizeof(Real));
  }

  // A thread takes its points in rising order, so it has nothing to add after its first of a kind.
  FB_INLINE void report(int64_t first, V expected) {
    const auto note = [&](Oddity oddity, auto holds) {
      if (reported_[oddity] || !sum_lanes(holds)) return;
      int lane = 0;
      while (!holds[lane]) ++lane;
      reported_[oddity] = true;
#pragma omp critical
      args_.firsts[oddity] = std::min(args_.firsts[oddity], first + lane);
    };
    find_oddities(expected, reader_.lowest, reader_.highest, reader_.drift, Real(args_.tolerance),
                  note);
  }

  const ScoresArgs& args_;
  BundleReader<Real> reader_;
  Buffer<V> sums_;
  bool reported_[kOddities] = {};
};

template <class Real, bool Spread>
void run(const ScoresArgs& args, const Context& context) {
  const Points& points = args.points;
  const int64_t grain = kLanes<Real> * ceil_div(16384, points.samples * points.classes);
  parallel_for(
      context, points.count, grain, [&] { return Scorer<Real>(args); },
      [](int64_t first, int64_t end, Scorer<Real>& scorer) {
        for (; first < end; first += kLanes<Real>) scorer.template score<Spread>(first);
      });
}

}  // namespace

void scores(const ScoresArgs& args, const Context& context) {
  if (args.firsts) std::fill_n(args.firsts, kOddities, args.points.count);
  if (needs_spread(args.score)) {
    args.precise ? run<double, true>(args, context) : run<float, true>(args, context);
  } else {
    args.precise ? run<double, false>(args, context) : run<float, false>(args, context);
  }
}

}  // namespace flashbald::FB_ISA
