// The operators' arguments. Arrays are contiguous unless they have strides, which count elements.
// Symbols: N points, T samples, C classes, M label configurations.
#pragma once

#include <functional>
#include <numeric>

#include "common/activation.h"
#include "common/dtype.h"
#include "common/philox.h"

namespace flashbald {

// Some points of an [N, T, C] array, read in place.
struct Points {
  const void* data;
  Dtype dtype;
  int64_t samples, classes;
  int64_t point_stride, sample_stride, class_stride;
  const int64_t* rows;  // [count], or null for the first `count` points
  int64_t count;
  bool probabilities;  // otherwise logits

  FB_INLINE int64_t offset(int64_t point) const {
    return (rows ? rows[point] : point) * point_stride;
  }
};

// Copies points that have rows.
struct TakeArgs {
  Points points;
  int64_t length;  // of their array
  void* out;       // [count, T, C], of their type
};

enum class Score : int32_t { bald, entropy, expected_entropy, variation_ratio, mean_std, margin };

// What may be wrong with a point. The last three are of probabilities, beyond a tolerance: a value
// outside [0, 1], or a sum away from 1.
enum Oddity : int { kInvalid, kBelowZero, kAboveOne, kDrifts, kOddities };

// On a CPU, points of one class are yes-or-no: each value is the logit or the probability of yes.
struct ScoresArgs {
  Points points;
  Score score;
  bool precise;  // work and answer in float64, not float32
  double tolerance;
  void* out;        // [count]
  void* means;      // [C, count] mean probabilities, or null; asked of a CPU only
  int64_t* firsts;  // [kOddities]: the first point with each, or else `count`; or null
};

// Of the T samples of each output of each point, whose `classes` are its D outputs. The operator
// returns whether the variances are known to be finite; a GPU does not wait to see.
struct MomentsArgs {
  Points points;
  double *mean, *variance;  // [count, D], or both null
  void* centred;            // [count, D, T]: the samples less their mean; or null
  bool precise;             // whether `centred` is float64, not float32
};

// Across the D outputs of each point. The operator returns whether every variance is finite.
struct CovarianceArgs {
  Points points;
  double noise;  // added to the diagonal
  void* out;     // [count, D, D]
  bool precise;  // whether that is float64, not float32
};

// Greedy picks for regression. An output's f is its centred samples times its scale, and it is
// worth ½ log(1 + |f R|²), where R starts as I and shrinks with each label; see
// regression/posterior.py. A point has one output or, on a CPU, up to T.
struct PivotsArgs {
  Points points;
  const double* scales;  // [count, D], or one for all if the stride is 0
  int64_t scale_stride;
  const double* known;  // [given, T]: each f whose label comes before the picks
  int64_t given;
  double tie;  // gains within this share of the best go to the first point
  int64_t most;
  int64_t* picks;  // [most], and -1 from where a variance is not finite
  double* gains;   // [most]
};

// A `joint` is an [M, T] array of P(configuration, sample): a row's sum is its weight, and the
// row over its sum is the posterior over samples. Equal and impossible rows may be left out.
struct PosteriorsArgs {
  const double* picked;  // [picks, T, C] probabilities
  int64_t picks, samples, classes;
  int64_t draws;  // configurations drawn from each sample, or 0 to enumerate them
  uint64_t key;
  int64_t configurations;  // draws * T, or C ^ picks
  double* joint;           // [configurations, T]
  double* entropy;         // [configurations]: weight times the entropy of the posterior
};

// Partitions a joint's rows, starting from an earlier partition, and sums the rows of each part.
struct GroupsArgs {
  const double* joint;
  int64_t configurations, samples;
  int32_t* group;  // [M], updated; all -1 to start a partition
  int64_t wanted;
  double* merged;  // [M, T], of which one row is written for each part
};

// out lies between the gain and the gain plus `tolerance`, rounding aside.
struct GainsArgs {
  Points points;
  const double* joint;
  int64_t configurations;
  double tolerance;
  bool precise;
  double* out;  // [count]
};

// The highest keys, from the top down. Equal ones keep their order.
struct DescendingArgs {
  const double* keys;
  int64_t count, wanted;  // no more are wanted than there are
  double* top;            // [wanted]
  int64_t* order;         // [wanted]: where they are among the keys
};

struct UniformsArgs {
  uint64_t key;
  int64_t count;
  double* out;
};

inline constexpr int kMaxAxes = 8;

// The counter words that a run of units along the last axis shares.
struct Line {
  uint32_t name, sample, position;
};

struct MaskArgs {
  Dropout dropout;
  int64_t first_sample, samples;
  const int64_t* positions;  // [points], or null for one mask that all points share
  int64_t points;
  int axes;
  int64_t shape[kMaxAxes];
  uint8_t* out;  // [samples, points, *shape]

  int64_t lines() const {
    return std::accumulate(shape, shape + axes - 1, int64_t(1), std::multiplies{});
  }

  // A line of `out` is named by its coordinates, so padding an axis renames nothing.
  FB_INLINE Line line(int64_t row, int64_t lines) const {
    uint32_t name = 0, place = 1;
    int64_t index = row % lines;
    for (int axis = axes - 2; axis >= 0; --axis) {
      name += uint32_t(index % shape[axis]) * place;
      index /= shape[axis];
      place *= 0x9E3779B1u;
    }
    const int64_t point = row / lines % points, sample = row / lines / points;
    return {name, uint32_t(first_sample + sample), positions ? uint32_t(positions[point]) : 0};
  }
};

// activation((x * mask * scale) @ weight.T + bias)
struct LinearLayer {
  Dropout dropout;
  float scale;
  const void* weight;  // [outputs, inputs]
  const float* bias;   // [outputs], or null
  int64_t inputs, outputs;
  Activation activation;
};

struct MaskedLinearArgs {
  Dtype dtype;    // of x, the weights and out; on a CPU, float32
  const void* x;  // [N, T, inputs]; a sample stride of 0 shares it between samples
  int64_t x_point_stride, x_sample_stride;
  int64_t points, first_sample, samples;
  const int64_t* positions;  // as in MaskArgs
  const LinearLayer* layers;
  int64_t depth;
  void* out;  // [N, T, outputs]
};

struct Shape {
  int64_t channels, height, width;

  FB_INLINE int64_t area() const { return height * width; }
  FB_INLINE int64_t size() const { return channels * area(); }
};

// How a filter slides along one axis.
struct Slide {
  int64_t size, stride, padding, dilation;

  FB_INLINE int64_t source(int64_t output, int64_t tap) const {
    return output * stride - padding + tap * dilation;
  }
};

enum class StepKind : int32_t { convolve, max_pool, average_pool, activate, affine, mask };

// One step of a convolutional chain. A linear layer is a convolution as large as its input.
struct Step {
  StepKind kind;
  Shape in, out;
  Slide down, across;   // convolve and the pools
  const float* weight;  // convolve: [out.channels, in.channels, down, across]; affine: [channels]
  const float* bias;    // [out.channels]
  Activation activation;
  const uint8_t* keep;  // mask: [T, channels] or [T, channels, height, width]
  Dropout dropout;      // draws a mask by channel for each point, if there are `positions`
  bool by_channel;
  float rate, scale;  // the chance of dropping, and the factor on what is kept
  // The mask step just before, if this step applies it itself, and a later one that discards some
  // of its outputs; or -1.
  int32_t input_mask, output_mask;
};

struct MaskedConvArgs {
  const float* x;  // [N, T, channels, height, width], with strides as in MaskedLinearArgs
  int64_t x_point_stride, x_sample_stride;
  int64_t points, samples;
  // For masks that are drawn here, as in MaskArgs. On a CPU only, and no step may then name a mask.
  int64_t first_sample;
  const int64_t* positions;
  const Step* steps;
  int64_t depth;
  float* out;                               // [T, N, channels, height, width]
  bool x_channels_last, out_channels_last;  // [height, width, channels] instead
};

}  // namespace flashbald
