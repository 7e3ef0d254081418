// Chooses among the CPU builds. This file alone is compiled once, for any processor.
#include "common/backend.h"

namespace flashbald {

namespace baseline {
extern const Backend backend;
}
namespace avx2 {
extern const Backend backend;
}
namespace avx512 {
extern const Backend backend;
}

std::vector<const Backend*> cpu_backends() {
  std::vector<const Backend*> usable;
#ifdef FB_X86_BUILDS
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      usable.push_back(&avx512::backend);
    }
    usable.push_back(&avx2::backend);
  }
#endif
  usable.push_back(&baseline::backend);
  return usable;
}

}  // namespace flashbald
