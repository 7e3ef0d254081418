// A back end is one implementation of every operator.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "common/args.h"

namespace flashbald {

struct Context {
  int threads;  // on a CPU; the rest is for CUDA
  int device = 0;
  uintptr_t stream = 0;
  std::function<uintptr_t(size_t bytes)> allocate = {};
};

// Long work calls it now and then, with the steps done since the last call. It may throw.
using Progress = std::function<void(int64_t)>;

// Calls it after enough steps to be worth the call, and after the last. `work` counts the values
// that a step may read.
class Reports {
 public:
  Reports(const Progress& progress, int64_t steps, int64_t work)
      : progress_(progress), left_(steps), run_(ceil_div(int64_t(1) << 29, work)) {}

  void step() {
    --left_;
    if (++done_ == run_ || left_ == 0) progress_(std::exchange(done_, 0));
  }

 private:
  const Progress& progress_;
  int64_t left_, done_ = 0;
  const int64_t run_;
};

struct Backend {
  const char* name;
  void (*scores)(const ScoresArgs&, const Context&);
  int64_t (*posteriors)(const PosteriorsArgs&, const Context&);  // returns the rows written
  int64_t (*groups)(const GroupsArgs&, const Context&);          // returns the number of groups
  void (*gains)(const GainsArgs&, const Context&);
  bool (*moments)(const MomentsArgs&, const Context&);
  void (*pivots)(const PivotsArgs&, const Progress&, const Context&);
  void (*uniforms)(const UniformsArgs&, const Context&);
  void (*mask)(const MaskArgs&, const Context&);
  void (*masked_linear)(const MaskedLinearArgs&, const Context&);
  void (*masked_conv)(const MaskedConvArgs&, const Context&);
  // On a CPU only.
  bool (*covariance)(const CovarianceArgs&, const Context&) = nullptr;
  void (*descending)(const DescendingArgs&, const Context&) = nullptr;
  void (*take)(const TakeArgs&, const Context&) = nullptr;
  // Whether some values of the first point are all in [0, 1], within the tolerance.
  bool (*glance)(const Points&, double tolerance, const Context&) = nullptr;
};

// The CPU builds that this processor can run, fastest first.
std::vector<const Backend*> cpu_backends();

extern const bool kBuiltWithCuda;
// Null without a CUDA build or a driver that can run it. The first call starts the driver.
const Backend* cuda_backend();

}  // namespace flashbald
