// The CUDA operators. They queue their work on the context's stream, and never wait for it.
#pragma once

#include "common/backend.h"

namespace flashbald::gpu {

void scores(const ScoresArgs&, const Context&);
int64_t posteriors(const PosteriorsArgs&, const Context&);
int64_t groups(const GroupsArgs&, const Context&);
void gains(const GainsArgs&, const Context&);
bool moments(const MomentsArgs&, const Context&);
void pivots(const PivotsArgs&, const Progress&, const Context&);
void uniforms(const UniformsArgs&, const Context&);
void mask(const MaskArgs&, const Context&);
void masked_linear(const MaskedLinearArgs&, const Context&);
void masked_linear_half(const MaskedLinearArgs&, const Context&);
void masked_conv(const MaskedConvArgs&, const Context&);

}  // namespace flashbald::gpu
