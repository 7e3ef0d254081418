// Greedy picks for regression. All of them are queued at once, and those after a stop do nothing.
#include "common/regression.h"
#include "cuda/operators.h"
#include "cuda/parallel.h"

namespace flashbald::gpu {
namespace {

constexpr int kTeam = 8;

// Variances order as their bits do, with NaN highest. 0 is left for none.
__device__ Word ordered(double variance) {
  return (Word(__double_as_longlong(variance)) & ~Word(0) >> 1) + 1;
}

// Conditions the rows on a pick, if there is one before `next`, and measures the candidates.
struct Sweep {
  PivotsArgs args;
  double* variances;  // [candidates]
  Word* highest;      // [most + 1]: the highest variance before each pick
  int64_t next;

  __device__ void operator()(int64_t job) const {
    const int64_t pick = next - 1, best = next ? args.picks[pick] : 0, samples = args.samples;
    if (best < 0) return;
    const int64_t i = min(job, args.candidates + args.followers - 1);
    const bool candidate = i < args.candidates;
    const bool open = job == i && !(next && candidate && (i == best || variances[i] == kPicked));
    const int64_t first = open ? lane() % kTeam : samples;
    double *row = args.rows + i * samples, along = 0, variance = 0;
    const double* g = args.rows + best * samples;
    const Pivot pivot(next ? variances[best] : 0);
    for (int64_t t = first; next && t < samples; t += kTeam) along += row[t] * g[t];
    along = sum_lanes(along, kTeam);
    for (int64_t t = first; t < samples; t += kTeam) {
      const double value = next ? row[t] -= along * pivot.step * g[t] : row[t];
      variance += value * value;
    }
    variance = sum_lanes(variance, kTeam);
    const Word top = max_lanes(open && candidate ? ordered(variance) : 0);
    if (lane() == 0) raise_to(highest + next, top);
    if (next && job == 0 && lane() == 0) args.gains[pick] = pivot.gain;
    if (first != 0) return;
    if (candidate) {
      variances[i] = variance;
    } else if (next) {
      args.learned[pick * args.followers + i - args.candidates] = along / pivot.length;
    }
  }
};

}  // namespace

void pivots(const PivotsArgs& given, const Context& context) {
  const PivotsArgs args = given;
  double* variances = scratch<double>(context, args.candidates);
  Word* highest = scratch<Word>(context, args.most + 1);
  for_each(context, args.most + 1, [=] __device__(int64_t pick) {
    highest[pick] = 0;
    if (pick < args.most) args.picks[pick] = -1;  // the highest Word
  });
  const int64_t jobs = round_up(args.candidates + args.followers, 32 / kTeam);
  for (int64_t pick = 0;; ++pick) {
    for_each<kTeam>(context, jobs, Sweep{args, variances, highest, pick});
    if (pick == args.most) return;
    for_each(context, args.candidates, [=] __device__(int64_t i) {
      if (!highest[pick]) return;
      // The sweep read the last pick's variance, and so could not overwrite it.
      if (pick && i == args.picks[pick - 1]) variances[i] = kPicked;
      if (variances[i] >= tied_variance(args, __longlong_as_double(highest[pick] - 1))) {
        lower_to(reinterpret_cast<Word*>(args.picks + pick), i);
      }
    });
  }
}

}  // namespace flashbald::gpu
