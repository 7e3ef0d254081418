// The CPU operators. FB_ISA names the instruction set that this build is for.
#pragma once

#include "common/backend.h"

namespace flashbald::FB_ISA {

void scores(const ScoresArgs&, Context);
int64_t posteriors(const PosteriorsArgs&, Context);
int64_t groups(const GroupsArgs&, Context);
void gains(const GainsArgs&, Context);
void uniforms(const UniformsArgs&, Context);
void mask(const MaskArgs&, Context);
void masked_linear(const MaskedLinearArgs&, Context);
void masked_conv(const MaskedConvArgs&, Context);

// Whether each of `count` units on one line is kept. Writes up to three entries past `count`.
void draw_line(Dropout, uint32_t line, uint32_t sample, uint32_t position, int64_t count,
               int32_t* keep);

}  // namespace flashbald::FB_ISA
