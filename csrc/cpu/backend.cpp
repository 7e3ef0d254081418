#include "cpu/operators.h"

namespace flashbald::FB_ISA {

extern const Backend backend;
const Backend backend = {FB_ISA_NAME, scores,     posteriors, groups, gains,
                         moments,     pivots,     uniforms,   mask,   masked_linear,
                         masked_conv, covariance, descending, take,   glance};

}  // namespace flashbald::FB_ISA
