// Greedy picks for regression. Variances only fall, so a point is brought up to date only while its
// old variance could still be the best.
#include "cpu/variances.h"

namespace flashbald::FB_ISA {
namespace {

constexpr int kChunk = Highs::kChunk;
// Values, and at most chunks, in one task.
constexpr int64_t kTask = 1 << 17, kMostChunks = 16;
// Leaders that are lowered together.
constexpr int kLeaders = 16;

template <class Variances>
class Search {
  using Worker = typename Variances::Worker;

 public:
  Search(const PivotsArgs& args, const Context& context)
      : args_(args),
        context_(context),
        samples_(args.points.samples),
        root_(samples_, context),
        highs_(args.points.count),
        variances_(args_, root_, highs_),
        lows_(highs_.chunks) {}

  void run(const Progress& progress) {
    std::fill_n(args_.picks, args_.most, -1);
    if (!start()) return;
    Worker own = variances_.worker();
    const Buffer<double> row(2 * samples_);
    double *f = row.get(), *spare = f + samples_;
    const auto observe = [&](double variance) {
      const Pivot pivot(variance);
      root_.observe(f, pivot, spare);
      variances_.learn(spare);
      return pivot.gain;
    };
    for (int64_t i = 0; i < args_.given; ++i) {
      std::copy_n(args_.known + i * samples_, samples_, f);
      if (!std::isfinite(observe(root_.apply(f, spare)))) return;
    }
    Reports reports(progress, args_.most, (args_.points.count + 4 * samples_) * samples_);
    for (int64_t pick = 0; pick < args_.most; ++pick) {
      const int64_t point = args_.picks[pick] = best(own);
      if (point < 0) return;
      args_.gains[pick] = observe(exact(point, f));
      highs_[point] = kPicked;
      highs_.elect(point / kChunk);
      reports.step();
    }
  }

 private:
  // Calls body(begin, end, worker) over `count` chunks, on all threads if they are many.
  template <class MakeWorker, class Body>
  void each(int64_t count, MakeWorker make_worker, Body body) const {
    const int64_t grain = std::min(kMostChunks, ceil_div(kTask, kChunk * samples_));
    parallel_for(context_, count, grain, make_worker, body);
  }

  auto workers() const {
    return [this] { return variances_.worker(); };
  }

  // Whether all variances are finite.
  bool start() {
    std::atomic<bool> finite = true;
    each(highs_.chunks, workers(), [&](int64_t chunk, int64_t end, Worker& own) {
      for (; chunk < end; highs_.elect(chunk++)) {
        const int64_t first = chunk * kChunk;
        variances_.start(first, std::min<int64_t>(kChunk, args_.points.count - first), own);
        if (!all_finite(&highs_[first], kChunk)) finite = false;
      }
    });
    return finite;
  }

  // Leaves f R in the first half of a row of 2 T values.
  double exact(int64_t point, double* row) const {
    const Points& points = args_.points;
    with_type(points.dtype, points.data, [&](const auto* data) {
      const auto* from = data + points.offset(point);
      for (int64_t t = 0; t < samples_; ++t) {
        row[t] = double(from[t * points.sample_stride]) - double(from[0]);
      }
    });
    const double shift = std::accumulate(row, row + samples_, 0.0) / double(samples_);
    const double scale = args_.scales[point * args_.scale_stride];
    for (int64_t t = 0; t < samples_; ++t) row[t] = (row[t] - shift) * scale;
    return root_.apply(row, row + samples_);
  }

  // A level that the best point reaches, from the leaders.
  double scout(Worker& own) {
    double low = 0;
    for (int64_t chunk = 0; chunk < highs_.chunks;) {
      int64_t leaders[kLeaders], *end = leaders;
      for (; chunk < highs_.chunks && end < std::end(leaders); ++chunk) {
        if (highs_.top(chunk) > low) *end++ = highs_.leader(chunk);
      }
      low = max(variances_.lower({leaders, end}, low, own), low);
      for (const int64_t leader : std::span(leaders, end)) highs_.cover(leader);
    }
    return low;
  }

  // A higher one, from all the points that could beat `low`.
  double sweep(double low) {
    const double least = tied_variance(low, args_.tie);
    const std::vector<int64_t> chunks = highs_.chunks_reaching(least);
    std::fill_n(lows_.get(), highs_.chunks, low);
    each(std::ssize(chunks), workers(), [&](int64_t begin, int64_t end, Worker& own) {
      int64_t points[kMostChunks * kChunk], *last = points;
      for (int64_t i = begin; i < end; ++i) last = highs_.points_reaching(chunks[i], least, last);
      lows_[begin] = max(variances_.lower({points, last}, least, own), low);
      for (int64_t i = begin; i < end; ++i) highs_.elect(chunks[i]);
    });
    return *std::max_element(lows_.get(), lows_.get() + highs_.chunks);
  }

  int64_t best(Worker& own) {
    const double least = tied_variance(sweep(scout(own)), args_.tie);
    const std::vector<int64_t> chunks = highs_.chunks_reaching(least);
    const auto rows = [this] { return Buffer<double>(2 * samples_); };
    each(std::ssize(chunks), rows, [&](int64_t i, int64_t end, Buffer<double>& row) {
      for (int64_t points[kChunk]; i < end; highs_.elect(chunks[i++])) {
        for (int64_t point : std::span(points, highs_.points_reaching(chunks[i], least, points))) {
          variances_.settle(point, [&] { return exact(point, row.get()); });
        }
      }
    });
    double highest = 0;
    for (const int64_t chunk : chunks) highest = max(highs_.top(chunk), highest);
    const double tied = tied_variance(highest, args_.tie);
    for (int64_t points[kChunk]; const int64_t chunk : chunks) {
      if (highs_.points_reaching(chunk, tied, points) != points) return points[0];
    }
    return -1;
  }

  const PivotsArgs args_;
  const Context& context_;
  const int64_t samples_;
  Root root_;
  Highs highs_;
  Variances variances_;
  Buffer<double> lows_;  // what each task of a sweep found
};

}  // namespace

void pivots(const PivotsArgs& args, const Progress& progress, const Context& context) {
  if (args.points.classes > 1) return block_pivots(args, progress, context);
  if (Recomputed::suits(args)) return Search<Recomputed>(args, context).run(progress);
  with_type(args.points.dtype, args.points.data, [&]<class Source>(const Source*) {
    Search<Followed<Source>>(args, context).run(progress);
  });
}

}  // namespace flashbald::FB_ISA
