// Takes the place of this folder in a build without nvcc.
#include "common/backend.h"

namespace flashbald {

const bool kBuiltWithCuda = false;

const Backend* cuda_backend() { return nullptr; }

}  // namespace flashbald
