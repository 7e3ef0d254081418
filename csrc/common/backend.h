// A back end is one implementation of every operator.
#pragma once

#include <vector>

#include "common/args.h"

namespace flashbald {

struct Context {
  int threads;
};

struct Backend {
  const char* name;
  void (*scores)(const ScoresArgs&, Context);
  int64_t (*posteriors)(const PosteriorsArgs&, Context);  // returns the rows written
  int64_t (*groups)(const GroupsArgs&, Context);          // returns the number of groups
  void (*gains)(const GainsArgs&, Context);
  void (*uniforms)(const UniformsArgs&, Context);
  void (*mask)(const MaskArgs&, Context);
  void (*masked_linear)(const MaskedLinearArgs&, Context);
  void (*masked_conv)(const MaskedConvArgs&, Context);
};

// The CPU builds that this processor can run, fastest first.
std::vector<const Backend*> cpu_backends();

}  // namespace flashbald
