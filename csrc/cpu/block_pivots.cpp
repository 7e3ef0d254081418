// Greedy picks for regression with several outputs. Each point keeps its covariance K = G Gᵀ, which
// follows every direction. That cancels, so gains near the best are worked out again from R.
#include <cmath>

#include "cpu/gram.h"
#include "cpu/operators.h"
#include "cpu/root.h"

namespace flashbald::FB_ISA {
namespace {

using V = Vec<double>;
constexpr int lanes = kLanes<double>;

// For x >= 0, and accurate near 0.
FB_INLINE V log1p(V x) {
  const V sum = 1 + x;
  return log(sum) + (x - (sum - 1)) / sum;
}

class Search {
 public:
  Search(const PivotsArgs& args, const Context& context)
      : args_(args),
        context_(context),
        count_(args.points.count),
        samples_(args.points.samples),
        outputs_(args.points.classes),
        bundles_(ceil_div(count_, lanes)),
        depth_(std::max(args.given, outputs_)),
        root_(samples_, context),
        directions_(depth_ * samples_),
        covariances_(bundles_ * packed(outputs_)),
        traces_(bundles_),
        highs_(bundles_ * lanes),
        lows_(bundles_) {}

  void run(const Progress& progress) {
    std::fill_n(args_.picks, args_.most, -1);
    Worker own(*this);
    std::copy_n(args_.known, args_.given * samples_, own.rows.get());
    if (!std::isfinite(observe(own, args_.given))) return;
    Reports reports(progress, args_.most, (count_ + 4 * samples_) * samples_ * outputs_);
    for (int64_t pick = 0; pick < args_.most; ++pick) {
      const int64_t point = args_.picks[pick] = best(pick == 0);
      if (point < 0) return;
      read(point, own);
      args_.gains[pick] = observe(own, outputs_);
      highs_[point] = kPicked;
      reports.step();
    }
  }

 private:
  struct Worker {
    CentredBundle bundle;
    Buffer<V> scales, products, factor;
    Buffer<double> rows, spare;

    explicit Worker(const Search& s)
        : bundle(s.args_.points),
          scales(s.outputs_),
          products(s.outputs_ * s.depth_),
          factor(packed(s.outputs_)),
          rows(s.depth_ * s.samples_),
          spare(s.samples_) {}
  };

  // Calls body(i, worker) for each i below `count`.
  template <class Body>
  void each(int64_t count, Body body) {
    parallel_for(
        context_, count, ceil_div(4096, samples_ * outputs_), [&] { return Worker(*this); },
        [&](int64_t i, int64_t end, Worker& own) {
          for (; i < end; ++i) body(i, own);
        });
  }

  void read_bundle(int64_t bundle, Worker& own) const {
    own.bundle.read(bundle * lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t first = std::min(bundle * lanes + lane, count_ - 1) * outputs_;
      for (int64_t d = 0; d < outputs_; ++d) {
        own.scales[d][lane] = args_.scales[(first + d) * args_.scale_stride];
      }
    }
  }

  // Leaves the point's F in the worker's rows.
  void read(int64_t point, Worker& own) const {
    read_bundle(point / lanes, own);
    const auto value = own.bundle.values();
    for (int64_t d = 0; d < outputs_; ++d) {
      for (int64_t t = 0; t < samples_; ++t) {
        own.rows[d * samples_ + t] = (value(d, t) * own.scales[d])[point % lanes];
      }
    }
  }

  // Takes in the labels of the worker's rows, and returns their gain.
  double observe(Worker& own, int64_t rows) {
    double gain = 0;
    for (int64_t i = 0; i < rows; ++i) {
      double* row = &own.rows[i * samples_];
      const Pivot pivot(root_.apply(row, own.spare.get()));
      root_.observe(row, pivot, &directions_[i * samples_]);
      gain += pivot.gain;
    }
    latest_ = rows, learned_ += rows;
    return gain;
  }

  double exact(int64_t point, Worker& own) const {
    read(point, own);
    Root within(samples_, context_);  // the point's own earlier outputs
    double gain = 0;
    for (double* row = own.rows.get(); row < &own.rows[outputs_ * samples_]; row += samples_) {
      root_.apply(row, own.spare.get());
      const Pivot pivot(within.apply(row, own.spare.get()));
      within.append(row, pivot);
      gain += pivot.gain;
    }
    return gain;
  }

  // ½ log det(I + K), from I + K = L D Lᵀ. D less 1 keeps tiny gains accurate. A row of `factor`
  // ends with 1 / D.
  V rough_gain(const V* covariance, V* factor, V* scaled) const {
    V sum{};
    for (int64_t i = 0; i < outputs_; ++i) {
      V excess = covariance[packed(i, i)];
      for (int64_t j = 0; j < i; ++j) {
        const V* earlier = factor + packed(j);
        V entry = covariance[packed(i, j)];
        for (int64_t k = 0; k < j; ++k) entry -= scaled[k] * earlier[k];
        scaled[j] = entry;
        excess -= entry * (factor[packed(i, j)] = entry * earlier[j]);
      }
      excess = max(excess, V{});
      factor[packed(i, i)] = 1 / (1 + excess);
      sum += log1p(excess);
    }
    return sum / 2;
  }

  // Takes a bundle through the latest directions, and bounds its gains.
  void follow(int64_t bundle, bool first, Worker& own) {
    V *covariance = &covariances_[bundle * packed(outputs_)], *products = own.products.get();
    const V* scales = own.scales.get();
    read_bundle(bundle, own);
    if (first) {
      own.bundle.gram([&](int64_t i, int64_t j, V sum) {
        covariance[packed(i, j)] = sum * scales[i] * scales[j];
      });
      traces_[bundle] = V{};
      for (int64_t d = 0; d < outputs_; ++d) traces_[bundle] += covariance[packed(d, d)];
      store(&highs_[bundle * lanes], V{});
    }
    const int64_t latest = latest_, samples = samples_;
    const double* directions = directions_.get();
    multiply<false>(
        outputs_, latest, samples, own.bundle.values(),
        [=](int64_t k, int64_t t) { return directions[k * samples + t]; },
        [=](int64_t d, int64_t k, V sum) { products[d * latest + k] = sum * scales[d]; });
    const auto product = [=](int64_t d, int64_t k) { return products[d * latest + k]; };
    multiply<true>(outputs_, outputs_, latest, product, product,
                   [=](int64_t i, int64_t j, V sum) { covariance[packed(i, j)] -= sum; });

    // Rounding has moved K's eigenvalues by at most `error` in all, and those of I + K are over 1.
    const double steps = double(learned_),
                 roundings = (32 + 2 * double(samples)) * (1 + sqrt(steps));
    const V error = traces_[bundle] * (0x1p-52 * sqrt(double(outputs_)) * (roundings + steps));
    const V gain = rough_gain(covariance, own.factor.get(), products), none = splat(kPicked);
    const auto picked = load(&highs_[bundle * lanes]) == none, sure = error < 0.5;
    store(&highs_[bundle * lanes], picked ? none : sure ? gain + error : splat(double(INFINITY)));
    const V low = sure & ~picked ? gain - error : V{};
    lows_[bundle] = 0;
    for (int lane = 0; lane < std::min<int64_t>(lanes, count_ - bundle * lanes); ++lane) {
      lows_[bundle] = max(low[lane], lows_[bundle]);
    }
  }

  int64_t best(bool first) {
    each(bundles_, [&](int64_t bundle, Worker& own) { follow(bundle, first, own); });
    const double least = *std::max_element(lows_.get(), lows_.get() + bundles_) * (1 - args_.tie);
    std::vector<int64_t> finalists;
    for (int64_t i = 0; i < count_; ++i) {
      if (highs_[i] >= least) finalists.push_back(i);
    }
    each(std::ssize(finalists), [&](int64_t i, Worker& own) {
      if (double& high = highs_[finalists[i]]; high > 0) high = exact(finalists[i], own);
    });
    double highest = 0;
    for (const int64_t i : finalists) highest = max_or_nan(highs_[i], highest);
    for (const int64_t i : finalists) {
      if (std::isfinite(highest) && highs_[i] >= highest * (1 - args_.tie)) return i;
    }
    return -1;
  }

  const PivotsArgs args_;
  const Context& context_;
  const int64_t count_, samples_, outputs_, bundles_, depth_;
  Root root_;
  int64_t latest_ = 0, learned_ = 0;  // directions: of the last label, and of all
  Buffer<double> directions_;         // [latest, T]
  Buffer<V> covariances_, traces_;    // by bundle; a trace is from before any label
  Buffer<double> highs_, lows_;       // on gains: each point's high end, each bundle's best low one
};

}  // namespace

void block_pivots(const PivotsArgs& args, const Progress& progress, const Context& context) {
  Search(args, context).run(progress);
}

}  // namespace flashbald::FB_ISA
