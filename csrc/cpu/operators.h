// The CPU operators. FB_ISA names the instruction set that this build is for.
#pragma once

#include "common/backend.h"

namespace flashbald::FB_ISA {

void scores(const ScoresArgs&, const Context&);
int64_t posteriors(const PosteriorsArgs&, const Context&);
int64_t groups(const GroupsArgs&, const Context&);
void gains(const GainsArgs&, const Context&);
bool moments(const MomentsArgs&, const Context&);
void pivots(const PivotsArgs&, const Progress&, const Context&);
bool covariance(const CovarianceArgs&, const Context&);
void descending(const DescendingArgs&, const Context&);
void take(const TakeArgs&, const Context&);
bool glance(const Points&, double tolerance, const Context&);
void uniforms(const UniformsArgs&, const Context&);
void mask(const MaskArgs&, const Context&);
void masked_linear(const MaskedLinearArgs&, const Context&);
void masked_conv(const MaskedConvArgs&, const Context&);

// What `pivots` does for points of several outputs.
void block_pivots(const PivotsArgs&, const Progress&, const Context&);

// Whether each of `count` units on one line is kept. Writes up to three entries past `count`.
void draw_line(Dropout, uint32_t line, uint32_t sample, uint32_t position, int64_t count,
               int32_t* keep);

}  // namespace flashbald::FB_ISA
