// One Dropout -> Linear layer in float16 or bfloat16, on tensor cores with float32 sums.
#include "cuda/operators.h"
#include "cuda/passes.h"

namespace flashbald::gpu {
namespace {

// A block makes kPoints by kOutputs of one sample, and a warp 64 by 64 of them.
constexpr int kPoints = 128, kOutputs = 256, kDepth = 32, kWindow = 1024;

template <class T>
struct alignas(16) Eight {
  T at[8];
};

template <class T>
struct Layer {
  Pass pass;
  Activations<T> x;
  const T* weight;  // [inputs, weight_pitch]
  int64_t weight_pitch;
  int inputs, outputs;
  const float* bias;
  float scale;
  Dropout dropout;
  int64_t first_sample;
  const int64_t* positions;
  T* out;
  int64_t out_point_stride;
};

// Rows are padded by one Eight, which spreads them over the banks.
template <class T>
struct Shared {
  using Stage = Eight<T>[kDepth][(kPoints + kOutputs) / 8 + 1];  // for each k, points then outputs
  union {
    Stage stages[kStages];
    Eight<T> results[kPoints][kOutputs / 8 + 1];
  };
  int terms[kWindow], counts[kWarps];
};

template <class T>
struct Block {
  using Stage = typename Shared<T>::Stage;
  const Layer<T>& layer;
  Shared<T>& shared;
  int64_t sample, first_point;
  int first_output;
  float sums[4][8][4];

  __device__ uint32_t draw() const { return uint32_t(layer.first_sample + sample); }
  static __device__ int top() { return warp() / 4 * 64; }
  static __device__ int left() { return warp() % 4 * 64; }

  // Eight threads copy each k's row. `x` and `weight` are this thread's first values for k = 0.
  __device__ void fetch(Stage& stage, int step, int depth, const T* x, const T* weight) const {
    const int k = threadIdx.x / 8, piece = threadIdx.x % 8;
    const bool listed = step * kDepth + k < depth;
    const int term = shared.terms[step * kDepth + k], pitch = int(layer.pass.pitch());
    x = strided(x, term, pitch), weight = strided(weight, term, layer.weight_pitch);
    Eight<T>* to = stage[k] + piece;
#pragma unroll
    for (int i = 0; i < kPoints; i += 64) {
      copy_async<16>(to + i / 8, strided(x, i, 1),
                     listed & (int(first_point) + i + piece * 8 < pitch));
    }
#pragma unroll
    for (int i = 0; i < kOutputs; i += 64) {
      copy_async<16>(to + (kPoints + i) / 8, strided(weight, i, 1), listed);
    }
  }

  // For independent masks. The stage holds the inputs from `unit` on.
  __device__ void drop(Stage& stage, int unit) const {
    drop_independently<kDepth, kPoints>(
        layer.dropout, draw(), layer.positions + first_point, layer.pass.points - first_point, unit,
        [&](int k, int point) { stage[k][point / 8].at[point % 8] = {}; });
  }

  __device__ void multiply(const Stage& stage) {
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      // The four squares of a load go down k first for outputs, and last for points.
      const int square = lane() / 8, row = k + lane() % 8;
      uint32_t points[1][4], outputs[1][8][2];
#pragma unroll
      for (int n = 0; n < 8; n += 2) {
        uint32_t words[4];
        load_transposed(words,
                        &stage[row + square % 2 * 8][(kPoints + left()) / 8 + n + square / 2]);
#pragma unroll
        for (int i = 0; i < 4; ++i) outputs[0][n + i / 2][i % 2] = words[i];
      }
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        load_transposed(points[0], &stage[row + square / 2 * 8][top() / 8 + 2 * m + square % 2]);
        add_products<T>(sums[m], points, outputs);
      }
    }
  }

  // Through shared memory, so that a warp writes one point's outputs at a time.
  __device__ void write() const {
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const int output = first_output + left() + 8 * n + lane() % 4 * 2, last = layer.outputs - 1;
      const float bias[] = {layer.bias ? layer.bias[min(output, last)] : 0,
                            layer.bias ? layer.bias[min(output + 1, last)] : 0};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        T pair[2];
        round_to(pair[0], sums[i / 2][n][i % 2 * 2] * layer.scale + bias[0]);
        round_to(pair[1], sums[i / 2][n][i % 2 * 2 + 1] * layer.scale + bias[1]);
        Eight<T>& to = shared.results[top() + 8 * i + lane() / 4][left() / 8 + n];
        reinterpret_cast<uint32_t*>(&to)[lane() % 4] = pair[0].bits | uint32_t(pair[1].bits) << 16;
      }
    }
    __syncthreads();
    const int points = int(min(layer.pass.points - first_point, int64_t(kPoints)));
    const int outputs = min(layer.outputs - first_output, kOutputs);
    T* out =
        layer.out + first_point * layer.out_point_stride + sample * layer.outputs + first_output;
#pragma unroll 4
    for (int point = warp(); point < points; point += kWarps) {
      T* to = out + point * layer.out_point_stride;
      if (layer.outputs % 8 != 0) {
        for (int i = lane(); i < outputs; i += 32) to[i] = shared.results[point][i / 8].at[i % 8];
      } else if (lane() * 8 < outputs) {
        reinterpret_cast<Eight<T>*>(to)[lane()] = shared.results[point][lane()];
      }
    }
  }
};

template <class T, bool SharedMasks>
__global__ void __launch_bounds__(kThreads) half_kernel(const __grid_constant__ Layer<T> layer) {
  Shared<T>& shared = *shared_memory<Shared<T>>();
  const unsigned across = unsigned(ceil_div(layer.outputs, kOutputs));
  const unsigned down = unsigned(ceil_div(layer.pass.points, kPoints));
  Block<T> block{layer,
                 shared,
                 blockIdx.x / across / down,
                 int64_t(blockIdx.x / across % down) * kPoints,
                 int(blockIdx.x % across) * kOutputs,
                 {}};
  const int own = threadIdx.x % 8 * 8;
  const T* x = layer.x.data + block.sample * layer.x.sample_stride + block.first_point + own;
  const T* weight = layer.weight + block.first_output + own;
  for (int first = 0; first < layer.inputs; first += kWindow) {
    const int depth = list_kept(
        shared.counts, first, min(first + kWindow, layer.inputs),
        [&](int k) { return !SharedMasks || layer.dropout.keeps_shared(k, block.draw()); },
        [&](int rank, int k) { shared.terms[rank] = k; });
    pipeline(
        int(ceil_div(depth, kDepth)),
        [&](int step, int stage) { block.fetch(shared.stages[stage], step, depth, x, weight); },
        [&](int step, int stage) {
          if (!SharedMasks) block.drop(shared.stages[stage], first + step * kDepth);
          block.multiply(shared.stages[stage]);
        });
  }
  block.write();
}

template <class T>
void run(const MaskedLinearArgs& args, const Context& context) {
  static_assert(sizeof(Shared<T>) <= 99 << 10, "more than compute capability 8.6 allows");
  const LinearLayer& linear = args.layers[0];
  const int64_t inputs = linear.inputs, outputs = linear.outputs,
                pitch = round_up(outputs, kOutputs);
  const T* weight =
      transposed_weights(context, static_cast<const T*>(linear.weight), outputs, pitch, inputs);
  const bool by_sample = args.x_sample_stride != 0;
  const Passes passes(args.points, args.samples, by_sample ? 2 * inputs : 0, 2 * inputs);
  T* buffer = scratch<T>(context, (by_sample ? passes.samples : 1) * inputs * passes.points);
  passes.each([&](const Pass& pass) {
    const Layer<T> layer{
        pass,
        read_input(context, pass, static_cast<const T*>(args.x), args.x_point_stride,
                   args.x_sample_stride, inputs, buffer),
        weight,
        pitch,
        small(inputs),
        small(outputs),
        linear.bias,
        linear.scale,
        linear.dropout,
        args.first_sample + pass.first_sample,
        args.positions ? args.positions + pass.first_point : nullptr,
        static_cast<T*>(args.out) + (pass.first_point * args.samples + pass.first_sample) * outputs,
        args.samples * outputs};
    launch(context, args.positions ? half_kernel<T, false> : half_kernel<T, true>,
           pass.samples * ceil_div(pass.points, kPoints) * ceil_div(outputs, kOutputs),
           sizeof(Shared<T>), layer);
  });
}

}  // namespace

void masked_linear_half(const MaskedLinearArgs& args, const Context& context) {
  if (args.depth != 1 || args.layers[0].activation.curve != Curve::identity) {
    throw std::invalid_argument("half precision takes one layer with no activation");
  }
  args.dtype == Dtype::float16 ? run<Half>(args, context) : run<BFloat16>(args, context);
}

}  // namespace flashbald::gpu
