// Every per-point score, in one pass over the predictions.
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

  // Sums are of differences from the first sample. They stay accurate when the samples are
  // close, and are exactly zero when they are equal.
  struct Moments {
    V origin, sum, squares;
  };

 public:
  explicit Scorer(const ScoresArgs& args)
      : args_(args), reader_(args.points), moments_(args.points.classes) {}

  void score(int64_t first) {
    const int64_t classes = args_.points.classes;
    const Real share = Real(1) / Real(args_.points.samples);
    Moments* moments = moments_.get();
    V first_entropy{}, entropy_sum{};
    reader_.read(first, [&](int64_t t, V* values, V scale, V entropy) {
      // Stored, so that no fused multiply-add can skip the rounding that the origin had.
      for (int64_t c = 0; c < classes; ++c) values[c] *= scale;
      if (t == 0) {
        for (int64_t c = 0; c < classes; ++c) moments[c] = {values[c], V{}, V{}};
        first_entropy = entropy;
      }
      for (int64_t c = 0; c < classes; ++c) {
        const V difference = values[c] - moments[c].origin;
        moments[c].sum += difference;
        moments[c].squares += difference * difference;
      }
      entropy_sum += entropy - first_entropy;
    });

    V entropy{}, lost{}, spread{}, top{}, second{};
    for (int64_t c = 0; c < classes; ++c) {
      const V shift = moments[c].sum * share, mean = max(V{}, moments[c].origin + shift);
      const V term = -mean * log(mean) - lost, sum = entropy + term;  // Kahan's summation
      lost = (sum - entropy) - term;
      entropy = sum;
      V deviation = max(V{}, moments[c].squares * share - shift * shift);
      for (int lane = 0; lane < lanes; ++lane) deviation[lane] = std::sqrt(deviation[lane]);
      spread += deviation;
      second = max(second, min(top, mean));
      top = max(top, mean);
      if (args_.means) put(mean, args_.means, c, first);
    }

    V result[kScoreCount];
    finish_scores(result, entropy, first_entropy + entropy_sum * share, spread, top, second,
                  Real(classes));
    result[kLowest] = reader_.lowest;
    result[kHighest] = reader_.highest;
    result[kDrift] = reader_.drift;
    for (int s = 0; s < kScoreCount; ++s) put(result[s], args_.out, s, first);
  }

 private:
  FB_INLINE void put(V values, void* table, int64_t row, int64_t first) const {
    const int64_t count = args_.points.count;
    Real* to = static_cast<Real*>(table) + row * count + first;
    if (count - first >= lanes) return store(to, values);
    std::memcpy(to, &values, (count - first) * sizeof(Real));
  }

  const ScoresArgs& args_;
  BundleReader<Real> reader_;
  Buffer<Moments> moments_;
};

template <class Real>
void run(const ScoresArgs& args, const Context& context) {
  const Points& points = args.points;
  const int64_t grain = kLanes<Real> * ceil_div(16384, points.samples * points.classes);
  run_workers(context, ceil_div(points.count, grain), [&] {
    return [&, scorer = Scorer<Real>(args)](int64_t task) mutable {
      const int64_t end = std::min(points.count, (task + 1) * grain);
      for (int64_t first = task * grain; first < end; first += kLanes<Real>) scorer.score(first);
    };
  });
}

}  // namespace

void scores(const ScoresArgs& args, const Context& context) {
  args.precise ? run<double>(args, context) : run<float>(args, context);
}

}  // namespace flashbald::FB_ISA
