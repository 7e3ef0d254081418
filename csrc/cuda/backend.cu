#include "cuda/device.h"
#include "cuda/operators.h"

namespace flashbald {

const bool kBuiltWithCuda = true;

const Backend* cuda_backend() {
  using namespace gpu;
  static const Backend backend = {"cuda", scores,   posteriors, groups,        gains,      moments,
                                  pivots, uniforms, mask,       masked_linear, masked_conv};
  return has_driver() ? &backend : nullptr;
}

}  // namespace flashbald
