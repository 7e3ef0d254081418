// Greedy picks for regression. Each takes one pass, which conditions a row and measures it again.
#include "common/regression.h"

#include "cpu/operators.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace flashbald::FB_ISA {
namespace {

// The sum of term(like, t) over a row, where `like` is a vector or a number, as the term must be.
// The order is fixed, so equal rows stay equal.
template <class Term>
FB_INLINE double sum_terms(int64_t count, Term term) {
  constexpr int lanes = kLanes<double>;
  Vec<double> even{}, odd{};
  int64_t t = 0;
  for (; t + 2 * lanes <= count; t += 2 * lanes) {
    even += term(even, t), odd += term(odd, t + lanes);
  }
  if (t + lanes <= count) even += term(even, t), t += lanes;
  double sum = sum_lanes(even + odd);
  for (; t < count; ++t) sum += term(sum, t);
  return sum;
}

template <class V>
FB_INLINE V at(const double* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

FB_INLINE double dot(const double* a, const double* b, int64_t count) {
  return sum_terms(count, [&]<class V>(V, int64_t t) { return at<V>(a + t) * at<V>(b + t); });
}

// Takes amount * g from the row, and returns its squared length.
FB_INLINE double subtract(double* row, double amount, const double* g, int64_t count) {
  return sum_terms(count, [&]<class V>(V, int64_t t) {
    const V value = at<V>(row + t) - amount * at<V>(g + t);
    std::memcpy(row + t, &value, sizeof value);
    return value * value;
  });
}

}  // namespace

void pivots(const PivotsArgs& args, const Context& context) {
  const int64_t candidates = args.candidates, samples = args.samples;
  const int64_t grain = ceil_div(16384, samples);
  const Buffer<double> buffer(candidates);
  double *variances = buffer.get(), *end = variances + candidates;
  const auto row = [&](int64_t i) { return args.rows + i * samples; };
  parallel_for(context, candidates, grain, [&](int64_t i, int64_t last) {
    for (; i < last; ++i) variances[i] = dot(row(i), row(i), samples);
  });
  std::fill_n(args.picks, args.most, -1);
  if (std::any_of(variances, end, [](double variance) { return variance != variance; })) return;
  for (int64_t pick = 0; pick < args.most; ++pick) {
    const double least = tied_variance(args, *std::max_element(variances, end));
    double* best = std::find_if(variances, end, [&](double variance) { return variance >= least; });
    if (best == end) return;
    const Pivot pivot(std::exchange(*best, kPicked));
    const double* g = row(args.picks[pick] = best - variances);
    args.gains[pick] = pivot.gain;
    parallel_for(context, candidates + args.followers, grain, [&](int64_t i, int64_t last) {
      for (; i < last; ++i) {
        if (i < candidates && variances[i] == kPicked) continue;
        const double along = dot(row(i), g, samples);
        const double variance = subtract(row(i), along * pivot.step, g, samples);
        if (i < candidates) {
          variances[i] = variance;
        } else {
          args.learned[pick * args.followers + i - candidates] = along / pivot.length;
        }
      }
    });
  }
}

}  // namespace flashbald::FB_ISA
