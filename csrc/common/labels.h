// The labels of a configuration, enumerated or drawn.
#pragma once

#include "common/args.h"

namespace flashbald {

// The class that a word selects from cumulative probabilities; never one of probability zero.
FB_INLINE int32_t draw_label(uint32_t word, const double* cumulative, int64_t classes) {
  const double target = to_uniform(word) * cumulative[classes - 1];
  int64_t low = 0, high = classes - 1;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    const bool beyond = cumulative[middle] <= target;
    low = beyond ? middle + 1 : low;
    high = beyond ? high : middle;
  }
  return int32_t(low);
}

// Calls visit(pick, label) for configuration m. `cumulative` is `picked`, summed along its classes.
template <class Visit>
FB_INLINE void spell_labels(const PosteriorsArgs& args, const double* cumulative, int64_t m,
                            Visit visit) {
  if (args.draws == 0) {
    for (int64_t j = args.picks - 1; j >= 0; --j, m /= args.classes) {
      visit(j, int32_t(m % args.classes));
    }
    return;
  }
  const int64_t sample = m / args.draws;
  Words words{};
  for (int64_t j = 0; j < args.picks; ++j) {
    if (j % 4 == 0) words = philox(args.key, uint32_t(j / 4), uint32_t(m), 0, 0);
    const double* row = cumulative + (j * args.samples + sample) * args.classes;
    visit(j, draw_label(words.pick(j % 4), row, args.classes));
  }
}

}  // namespace flashbald
