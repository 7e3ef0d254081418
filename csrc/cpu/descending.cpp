// The highest of some keys, in one pass that holds a few more than are wanted.
#include <algorithm>
#include <bit>
#include <vector>

#include "cpu/operators.h"

namespace flashbald::FB_ISA {
namespace {

struct Place {
  uint64_t rank;  // It falls as the key rises, and orders NaN too.
  int64_t index;

  bool operator<(const Place& other) const {
    return rank != other.rank ? rank < other.rank : index < other.index;
  }
};

uint64_t rank_of(double key) {
  const uint64_t bits = std::bit_cast<uint64_t>(key + 0.0);  // The sum makes -0 equal to 0.
  return bits >> 63 ? bits : ~bits ^ (uint64_t(1) << 63);
}

}  // namespace

void descending(const DescendingArgs& args, const Context&) {
  if (args.wanted == 0) return;
  const int64_t room = std::min(args.count, 2 * args.wanted + 256);
  std::vector<Place> held;
  held.reserve(room);
  const auto trim = [&] {
    std::nth_element(held.begin(), held.begin() + args.wanted - 1, held.end());
    held.resize(args.wanted);
    return held.back().rank;
  };
  uint64_t last = UINT64_MAX;
  for (int64_t i = 0; i < args.count; ++i) {
    if (const uint64_t rank = rank_of(args.keys[i]); rank <= last) {
      if (std::ssize(held) == room) last = trim();
      held.push_back({rank, i});
    }
  }
  trim();
  std::sort(held.begin(), held.end());
  for (int64_t i = 0; i < args.wanted; ++i) args.top[i] = args.keys[args.order[i] = held[i].index];
}

}  // namespace flashbald::FB_ISA
