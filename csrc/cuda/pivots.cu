// Greedy picks for regression, with one pass over the points for each. All of them are queued
// without a wait for the host, and those after a stop do nothing.
#include "common/regression.h"
#include "cuda/operators.h"
#include "cuda/parallel.h"

namespace flashbald::gpu {
namespace {

constexpr int kTeam = 8;

// Variances order as their bits do, with NaN highest.
__device__ Word ordered(double variance) {
  return Word(__double_as_longlong(variance)) & ~Word(0) >> 1;
}

// A block's shared memory, which one point's f follows.
struct Room {
  double parts[kWarps];
  int counts[kWarps], finalists[kThreads];

  static size_t bytes(int64_t samples) { return sizeof(Room) + samples * sizeof(double); }
};

struct Search {
  PivotsArgs args;
  double *means, *highs, *widths, *roundings;  // [count]
  double* root;                                // [T, T]
  double* g;                                   // [T + 1]: the latest label's f R, and its variance
  double* directions;                          // [given or 1, T]
  Word *lows, *bests;                          // [most]: the highest low end, and exact variance

  __device__ double scale(int64_t point) const { return args.scales[point * args.scale_stride]; }
  __device__ bool stopped(int64_t pick) const { return pick > 0 && args.picks[pick - 1] < 0; }
  __device__ double tied(Word variance) const {
    return tied_variance(__longlong_as_double(variance), args.tie);
  }

  template <class Source>
  __device__ const Source* source(const Source* data, int64_t point) const {
    return data + args.points.offset(point);
  }

  // A team takes one point through the directions since the last pick.
  template <class Source>
  __device__ void follow(const Source* data, int64_t job, int64_t pick) const {
    if (stopped(pick)) return;
    const int64_t i = min(job, args.points.count - 1), samples = args.points.samples;
    const bool own = job == i && lane() % kTeam == 0;
    const double mean = means[i], factor = scale(i);
    Interval interval{};
    double rounding = 0;
    if (own && pick == 0) {
      const Prior prior(mean, highs[i], factor, samples);
      interval = prior.interval, roundings[i] = rounding = prior.rounding;
    } else if (own) {
      interval = {highs[i], widths[i]}, rounding = roundings[i];
    }
    const bool open = own && interval.high != kPicked;
    const Source* from = source(data, i);
    for (int64_t k = 0; k < (pick ? 1 : args.given); ++k) {
      double along = 0;
#pragma unroll 4
      for (int64_t t = lane() % kTeam; t < samples; t += kTeam) {
        along += (double(from[t * args.points.sample_stride]) - mean) * directions[k * samples + t];
      }
      along = sum_lanes(along, kTeam) * factor;
      interval.lower(along * along, fabs(along), 1, rounding);
    }
    if (open) highs[i] = interval.high, widths[i] = interval.width;
    const Word low = max_lanes(open ? ordered(interval.low()) : 0);
    if (lane() == 0) raise_to(lows + pick, low);
  }

  // The whole block works out |f R|², with f R going to `out` if that is given. A point below 0
  // stands for one of the known.
  __device__ double exact(int64_t point, double* out) const {
    const int64_t samples = args.points.samples;
    Room* room = shared_memory<Room>();
    double* f = reinterpret_cast<double*>(room + 1);
    with_type(args.points.dtype, args.points.data, [&](const auto* data) {
      for (int64_t t = threadIdx.x; t < samples; t += kThreads) {
        f[t] = point < 0
                   ? args.known[(args.given + point) * samples + t]
                   : (double(source(data, point)[t * args.points.sample_stride]) - means[point]) *
                         scale(point);
      }
    });
    __syncthreads();
    double variance = 0;
    for (int64_t column = threadIdx.x; column < samples; column += kThreads) {
      double value = 0;
#pragma unroll 8
      for (int64_t t = 0; t < samples; ++t) value += f[t] * root[t * samples + column];
      if (out) out[column] = value;
      variance += value * value;
    }
    variance = sum_lanes(variance);
    if (lane() == 0) room->parts[warp()] = variance;
    __syncthreads();
    variance = 0;
    for (const double part : room->parts) variance += part;
    return variance;
  }
};

// Works out the points whose interval reaches the best.
__global__ void __launch_bounds__(kThreads) confirm_kernel(Search search, int64_t pick) {
  Room& room = *shared_memory<Room>();
  if (search.stopped(pick)) return;
  const int64_t count = search.args.points.count;
  const double least = search.tied(search.lows[pick]);
  for (int64_t first = int64_t(blockIdx.x) * kThreads; first < count;
       first += int64_t(gridDim.x) * kThreads) {
    const int total = list_kept(
        room.counts, 0, int(min(count - first, int64_t(kThreads))),
        [&](int i) { return search.highs[first + i] >= least; },
        [&](int rank, int i) { room.finalists[rank] = i; });
    for (int rank = 0; rank < total; ++rank) {
      const int64_t point = first + room.finalists[rank];
      const double variance = search.exact(point, nullptr);
      if (threadIdx.x != 0) continue;
      search.highs[point] = variance, search.widths[point] = 0;
      raise_to(search.bests + pick, ordered(variance));
    }
  }
}

// One block finds the g of a pick or, below 0, of one of the known.
__global__ void __launch_bounds__(kThreads) label_kernel(Search search, int64_t pick) {
  const int64_t point = pick < 0 ? pick : search.args.picks[pick];
  if (pick >= 0 && point < 0) return;
  const double variance = search.exact(point, search.g);
  if (threadIdx.x != 0) return;
  search.g[search.args.points.samples] = variance;
  if (pick >= 0) search.args.gains[pick] = Pivot(variance).gain, search.highs[point] = kPicked;
}

void observe(const Search s, int64_t pick, const Context& context) {
  const int64_t samples = s.args.points.samples;
  double* direction = s.directions + (pick < 0 ? s.args.given + pick : 0) * samples;
  launch(context, label_kernel, 1, Room::bytes(samples), s, pick);
  for_each<32>(context, samples, [=] __device__(int64_t t) {
    if (s.stopped(pick + 1)) return;
    const Pivot pivot(s.g[samples]);
    double *row = s.root + t * samples, along = 0;
    for (int64_t i = lane(); i < samples; i += 32) along += row[i] * s.g[i];
    along = sum_lanes(along);
    for (int64_t i = lane(); i < samples; i += 32) row[i] -= along * pivot.step * s.g[i];
    if (lane() == 0) direction[t] = pivot.length < double(INFINITY) ? along / pivot.length : NAN;
  });
}

}  // namespace

void pivots(const PivotsArgs& args, const Progress& progress, const Context& context) {
  const int64_t count = args.points.count, samples = args.points.samples, most = args.most;
  const auto doubles = [&](int64_t size) { return scratch<double>(context, size); };
  const Search s{args,
                 doubles(count),
                 doubles(count),
                 doubles(count),
                 doubles(count),
                 doubles(samples * samples),
                 doubles(samples + 1),
                 doubles(std::max<int64_t>(args.given, 1) * samples),
                 scratch<Word>(context, most),
                 scratch<Word>(context, most)};
  moments({args.points, s.means, s.highs, nullptr, true}, context);
  for_each(context, std::max(most, samples * samples), [=] __device__(int64_t i) {
    // As R starts by centring, it takes out what the rounding of a mean leaves in f.
    if (i < samples * samples) s.root[i] = (i % (samples + 1) == 0) - 1 / double(samples);
    if (i < most) s.lows[i] = s.bests[i] = 0, s.args.picks[i] = -1;  // the highest Word
  });
  for (int64_t known = -args.given; known < 0; ++known) observe(s, known, context);
  const int64_t blocks = std::min(ceil_div(count, kThreads), kResidentBlocks);
  Reports reports(progress, most, (count + 4 * samples) * samples);
  for (int64_t pick = 0; pick < most; ++pick) {
    for_each<kTeam>(context, round_up(count, 32 / kTeam), [=] __device__(int64_t job) {
      with_type(s.args.points.dtype, s.args.points.data,
                [&](const auto* data) { s.follow(data, job, pick); });
    });
    launch(context, confirm_kernel, blocks, Room::bytes(samples), s, pick);
    for_each(context, count, [=] __device__(int64_t i) {
      if (s.stopped(pick) || s.widths[i] != 0) return;
      const bool finite = __longlong_as_double(s.lows[pick]) < double(INFINITY);
      if (finite && s.highs[i] >= s.tied(s.bests[pick])) {
        lower_to(reinterpret_cast<Word*>(s.args.picks + pick), i);
      }
    });
    observe(s, pick, context);
    reports.step();
  }
}

}  // namespace flashbald::gpu
