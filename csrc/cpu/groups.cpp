// Groups similar posteriors. Any grouping gives a valid bound on a gain; a good one a tight one.
//
// A partition starts with one group for each most likely sample. The groups with most spread are
// then bisected by weighted 2-means on the square roots of the posteriors.
#include <cmath>
#include <numeric>
#include <span>

#include "cpu/operators.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace flashbald::FB_ISA {
namespace {

using V = Vec<float>;

struct Group {
  std::span<int32_t> members;
  double spread;  // weighted squared distance from the centre; 0 if it cannot be split
};

// The square roots of the posteriors, which are unit vectors, and their weights.
class Roots {
 public:
  Roots(const GroupsArgs& args, const Context& context)
      : vectors_(ceil_div(args.samples, kLanes<float>)),
        roots_(args.configurations * vectors_),
        weights_(args.configurations) {
    parallel_for(context, args.configurations, 512, [&](int64_t begin, int64_t end) {
      for (int64_t m = begin; m < end; ++m) {
        const double* row = args.joint + m * args.samples;
        double weight = 0;
#pragma omp simd reduction(+ : weight)
        for (int64_t t = 0; t < args.samples; ++t) weight += row[t];
        const double scale = weight > 1e-30 ? 1 / weight : 0;
        roots_[(m + 1) * vectors_ - 1] = V{};
        float* root = reinterpret_cast<float*>(&roots_[m * vectors_]);
        for (int64_t t = 0; t < args.samples; ++t) root[t] = std::sqrt(float(row[t] * scale));
        weights_[m] = float(weight);
      }
    });
  }

  Group measure(std::span<int32_t> members) const {
    if (members.size() < 2) return {members, 0};
    const Buffer<V> mean(vectors_);
    const double weight = centre(members, mean.get());
    return {members, std::max(0.0, weight * (1 - dot(mean.get(), mean.get())))};
  }

  // Reorders the members and returns how many fall on the first side.
  size_t bisect(std::span<int32_t> members) const {
    const Buffer<V> first(vectors_), second(vectors_);
    centre(members, second.get());
    const float norm = dot(second.get(), second.get());
    int32_t outlier = members[0];
    float furthest = -1;
    for (const int32_t m : members) {
      const float distance = weights_[m] * (1 + norm - 2 * dot(root(m), second.get()));
      if (distance > furthest) furthest = distance, outlier = m;
    }
    std::copy_n(root(outlier), vectors_, first.get());
    float boundary = dot(first.get(), second.get()) - norm;  // the plane through the centre
    for (int pass = 0;; ++pass) {
      for (int64_t v = 0; v < vectors_; ++v) first[v] -= second[v];
      const auto middle = std::partition(members.begin(), members.end(), [&](int32_t m) {
        return dot(root(m), first.get()) > boundary;
      });
      const size_t size = middle - members.begin();
      if (pass == 1 || size == 0 || size == members.size()) return size;
      centre(members.first(size), first.get());
      centre(members.subspan(size), second.get());
      boundary = (dot(first.get(), first.get()) - dot(second.get(), second.get())) / 2;
    }
  }

  int32_t likeliest(int64_t m) const {
    const float* values = reinterpret_cast<const float*>(root(m));
    V tops = root(m)[0];
    for (int64_t v = 1; v < vectors_; ++v) tops = max(tops, root(m)[v]);
    int best = 0;
    for (int lane = 1; lane < kLanes<float>; ++lane) best = tops[lane] > tops[best] ? lane : best;
    const float top = tops[best];
    while (values[best] < top) best += kLanes<float>;
    return best;
  }

 private:
  const V* root(int64_t m) const { return &roots_[m * vectors_]; }

  float dot(const V* a, const V* b) const {
    V sum{};
    for (int64_t v = 0; v < vectors_; ++v) sum += a[v] * b[v];
    return sum_lanes(sum);
  }

  double centre(std::span<const int32_t> members, V* mean) const {
    double weight = 0;
    std::fill_n(mean, vectors_, V{});
    for (const int32_t m : members) {
      weight += weights_[m];
      for (int64_t v = 0; v < vectors_; ++v) mean[v] += weights_[m] * root(m)[v];
    }
    const float scale = weight > 1e-30 ? float(1 / weight) : 0;
    for (int64_t v = 0; v < vectors_; ++v) mean[v] *= scale;
    return weight;
  }

  const int64_t vectors_;
  Buffer<V> roots_;
  Buffer<float> weights_;
};

// Fills `order` with the rows sorted by group, and returns the groups that have any.
std::vector<Group> collect(const GroupsArgs& args, std::vector<int32_t>& order) {
  const int32_t labels = *std::max_element(args.group, args.group + args.configurations) + 1;
  std::vector<int32_t> next(labels + 1);
  for (int64_t m = 0; m < args.configurations; ++m) ++next[args.group[m] + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<Group> parts;
  for (int32_t g = 0; g < labels; ++g) {
    if (next[g + 1] > next[g])
      parts.push_back({{&order[next[g]], size_t(next[g + 1] - next[g])}, 0});
  }
  for (int32_t m = 0; m < args.configurations; ++m) order[next[args.group[m]]++] = m;
  return parts;
}

}  // namespace

int64_t groups(const GroupsArgs& args, const Context& context) {
  const Roots roots(args, context);
  if (args.group[0] < 0) {
    parallel_for(context, args.configurations, 1024, [&](int64_t begin, int64_t end) {
      for (int64_t m = begin; m < end; ++m) args.group[m] = roots.likeliest(m);
    });
  }
  std::vector<int32_t> order(args.configurations);
  std::vector<Group> parts = collect(args, order);
  const auto each = [&](int64_t count, auto body) {
    parallel_for(context, count, 8, [&](int64_t begin, int64_t end) {
      for (int64_t g = begin; g < end; ++g) body(g);
    });
  };

  if (std::ssize(parts) < args.wanted) {
    each(std::ssize(parts), [&](int64_t g) { parts[g] = roots.measure(parts[g].members); });
  }
  while (std::ssize(parts) < args.wanted) {
    std::ranges::sort(parts, std::greater{}, &Group::spread);
    const int64_t size = std::ssize(parts);
    const int64_t loose = std::ranges::count_if(parts, [](Group g) { return g.spread > 0; });
    const int64_t splits = std::min({loose, args.wanted - size, ceil_div(size, 2)});
    if (splits == 0) break;
    parts.resize(size + splits);
    each(splits, [&](int64_t g) {
      const std::span<int32_t> members = parts[g].members;
      const size_t first = roots.bisect(members);
      if (first == 0 || first == members.size()) {
        parts[g].spread = 0;
      } else {
        parts[g] = roots.measure(members.first(first));
        parts[size + g] = roots.measure(members.subspan(first));
      }
    });
    std::erase_if(parts, [](Group g) { return g.members.empty(); });
  }

  each(std::ssize(parts), [&](int64_t g) {
    double* sum = args.merged + g * args.samples;
    std::fill_n(sum, args.samples, 0.0);
    for (const int32_t m : parts[g].members) {
      args.group[m] = int32_t(g);
      for (int64_t t = 0; t < args.samples; ++t) sum[t] += args.joint[m * args.samples + t];
    }
  });
  return std::ssize(parts);
}

}  // namespace flashbald::FB_ISA
