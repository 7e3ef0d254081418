// The posterior over samples for each label configuration of the picks, built in log space.
#include <cmath>
#include <numeric>

#include "common/labels.h"
#include "cpu/operators.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace flashbald::FB_ISA {
namespace {

using V = Vec<double>;
constexpr int lanes = kLanes<double>;
constexpr double kImpossible = -std::numeric_limits<double>::infinity();

// Spells out the labels of configuration m.
class Labeller {
 public:
  explicit Labeller(const PosteriorsArgs& args)
      : args_(args), cumulative_(args.draws ? args.picks * args.samples * args.classes : 0) {
    for (size_t i = 0; i < cumulative_.size(); i += args.classes) {
      std::partial_sum(args.picked + i, args.picked + i + args.classes, &cumulative_[i]);
    }
  }

  void operator()(int64_t m, std::vector<int32_t>& labels) const {
    spell_labels(args_, cumulative_.data(), m,
                 [&](int64_t j, int32_t label) { labels[j] = label; });
  }

 private:
  const PosteriorsArgs& args_;
  std::vector<double> cumulative_;
};

struct Distinct {
  uint64_t hash;
  int64_t configuration, repeats;
};

// Confident picks draw the same labels again and again; each distinct draw gets one row.
std::vector<Distinct> distinct_configurations(const PosteriorsArgs& args, const Labeller& spell,
                                              const Context& context) {
  std::vector<Distinct> all(args.configurations);
  for (int64_t m = 0; m < args.configurations; ++m) all[m] = {0, m, 1};
  if (args.draws == 0) return all;
  parallel_for(context, args.configurations, 512, [&](int64_t begin, int64_t end) {
    std::vector<int32_t> labels(args.picks);
    for (int64_t m = begin; m < end; ++m) {
      spell(m, labels);
      uint64_t hash = 0;
      for (const int32_t label : labels) {
        hash = (hash + uint64_t(label) + 1) * 0x9E3779B97F4A7C15u;
        hash ^= hash >> 29;
      }
      all[m].hash = hash;
    }
  });
  std::vector<Distinct> distinct;
  std::vector<int32_t> slots(std::bit_ceil(2 * all.size()), -1);
  for (const Distinct& drawn : all) {
    size_t slot = drawn.hash & (slots.size() - 1);
    while (slots[slot] >= 0 && distinct[slots[slot]].hash != drawn.hash) {
      slot = (slot + 1) & (slots.size() - 1);
    }
    if (slots[slot] >= 0) {
      ++distinct[slots[slot]].repeats;
    } else {
      slots[slot] = int32_t(distinct.size());
      distinct.push_back(drawn);
    }
  }
  return distinct;
}

// [picks, C, vectors] log-likelihoods; the lanes past the last sample are impossible.
Buffer<V> log_likelihoods(const PosteriorsArgs& args, int64_t vectors, const Context& context) {
  Buffer<V> table(args.picks * args.classes * vectors);
  parallel_for(context, args.picks * args.classes, 256, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const double* from =
          args.picked + row / args.classes * args.samples * args.classes + row % args.classes;
      for (int64_t v = 0; v < vectors; ++v) {
        V p{};
        for (int64_t t = v * lanes; t < std::min(args.samples, (v + 1) * lanes); ++t) {
          p[t % lanes] = from[t * args.classes];
        }
        table[row * vectors + v] = p > V{} ? log(p) : splat(kImpossible);
      }
    }
  });
  return table;
}

}  // namespace

int64_t posteriors(const PosteriorsArgs& args, const Context& context) {
  const int64_t vectors = ceil_div(args.samples, lanes);
  const Buffer<V> table = log_likelihoods(args, vectors, context);
  const Labeller spell(args);
  const std::vector<Distinct> rows = distinct_configurations(args, spell, context);

  parallel_for(context, std::ssize(rows), 256, [&](int64_t begin, int64_t end) {
    std::vector<int32_t> labels(args.picks);
    const Buffer<V> row(vectors);
    for (int64_t m = begin; m < end; ++m) {
      spell(rows[m].configuration, labels);
      for (int64_t v = 0; v < vectors; ++v) row[v] = V{};
      for (int64_t t = args.samples; t < vectors * lanes; ++t) {
        row[vectors - 1][t % lanes] = kImpossible;
      }
      for (int64_t j = 0; j < args.picks; ++j) {
        const V* term = &table[(j * args.classes + labels[j]) * vectors];
        for (int64_t v = 0; v < vectors; ++v) row[v] += term[v];
      }
      V tops = row[0];
      for (int64_t v = 1; v < vectors; ++v) tops = max(tops, row[v]);
      double top = kImpossible;
      for (int lane = 0; lane < lanes; ++lane) top = std::max(top, tops[lane]);

      double* out = args.joint + m * args.samples;
      if (top == kImpossible) {
        std::fill_n(out, args.samples, 0.0);
        args.entropy[m] = 0;
        continue;
      }
      V totals{}, products{};
      for (int64_t v = 0; v < vectors; ++v) {
        const V logarithm = max(splat(Ieee<double>::underflow), row[v] - top);
        row[v] = exp_in_range(logarithm);
        totals += row[v];
        products += row[v] * logarithm;
      }
      const double total = sum_lanes(totals);
      const double weight = args.draws ? double(rows[m].repeats) / double(args.configurations)
                                       : std::exp(top) * total / double(args.samples);
      for (int64_t v = 0; v < vectors; ++v) row[v] *= weight / total;
      std::memcpy(out, row.get(), args.samples * sizeof(double));
      args.entropy[m] = weight * (std::log(total) - sum_lanes(products) / total);
    }
  });
  return std::ssize(rows);
}

}  // namespace flashbald::FB_ISA
