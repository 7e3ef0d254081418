// One Dropout -> Linear layer in float16 or bfloat16, on tensor cores with float32 sums.
#include "cuda/operators.h"
#include "cuda/passes.h"

namespace flashbald::gpu {
namespace {

// A block makes kSide points by kSide outputs of one sample, and a warp 64 by 32 of them.
constexpr int kSide = 128, kDepth = 32, kWindow = 1024;
// The padding spreads the rows of a fragment over the banks.
constexpr int kPitch = kSide + 8;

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

template <class T>
struct Shared {
  union {
    Eight<T> operands[2][2][kDepth][kPitch / 8];  // [stage, points or outputs, k, index]
    float sums[kWarps][16 * 16];
  };
  int terms[kWindow], counts[kWarps];
};

// Half of the threads carry inputs and half weights: eight of them for each of four k.
template <class T, bool SharedMasks>
struct Carrier {
  const Layer<T>& layer;
  const int side = threadIdx.x / 128, run = threadIdx.x % 16, start = threadIdx.x % 128 / 16 * 4;
  const T* from;
  int64_t pitch, first;
  Eight<T> held[4];

  __device__ Carrier(const Layer<T>& layer, int64_t sample, int64_t first_point, int first_output)
      : layer(layer) {
    pitch = side ? layer.weight_pitch : layer.pass.pitch();
    first = min((side ? first_output : first_point) + run * 8, pitch - 8);
    from = (side ? layer.weight : layer.x.data + sample * layer.x.sample_stride) + first;
  }

  __device__ void fetch(const int* terms, int k, int depth) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      held[i] = {};
      if (k + start + i < depth) {
        held[i] = *reinterpret_cast<const Eight<T>*>(from + terms[k + start + i] * pitch);
      }
    }
  }

  // With independent masks every input is listed, so the first of them is `unit`.
  __device__ void store(Shared<T>& shared, int stage, int unit, uint32_t sample) {
    if (!SharedMasks && side == 0) {
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const uint32_t position = uint32_t(layer.positions[min(first + j, layer.pass.points - 1)]);
        const Words words = layer.dropout.draw(uint32_t(unit + start) / 4, 0, sample, position);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (!layer.dropout.keeps(words.at[i])) held[i].at[j] = {};
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) shared.operands[stage][side][start + i][run] = held[i];
  }
};

// Writes a fragment's 16 x 16 sums: eight outputs of one point from each lane.
template <class T>
__device__ void write_sums(const Layer<T>& layer, const float* sums, int64_t sample,
                           int64_t first_point, int first_output) {
  const int64_t point = first_point + lane() / 2;
  const int output = first_output + lane() % 2 * 8;
  if (point >= layer.pass.points || output >= layer.outputs) return;
  T* to = layer.out + point * layer.out_point_stride + sample * layer.outputs + output;
  Eight<T> values;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float bias = layer.bias[min(output + i, layer.outputs - 1)];
    round_to(values.at[i], sums[lane() * 8 + i] * layer.scale + bias);
    if (layer.outputs % 8 != 0 && output + i < layer.outputs) to[i] = values.at[i];
  }
  if (layer.outputs % 8 == 0) *reinterpret_cast<Eight<T>*>(to) = values;
}

template <class T, bool SharedMasks>
__global__ void __launch_bounds__(kThreads, SharedMasks ? 2 : 1)
    half_kernel(const __grid_constant__ Layer<T> layer) {
  using Core = TensorCore<T>;
  Shared<T>& shared = *shared_memory<Shared<T>>();
  const unsigned across = unsigned(ceil_div(layer.outputs, kSide));
  const unsigned down = unsigned(ceil_div(layer.pass.points, kSide));
  const int first_output = int(blockIdx.x % across) * kSide;
  const int64_t first_point = int64_t(blockIdx.x / across % down) * kSide;
  const int64_t sample = blockIdx.x / across / down;
  const uint32_t draw = uint32_t(layer.first_sample + sample);
  const int top = warp() / 4 * 64, left = warp() % 4 * 32;

  typename Core::Sums sums[4][2];
#pragma unroll
  for (int i = 0; i < 8; ++i) Core::clear(sums[i / 2][i % 2]);
  Carrier<T, SharedMasks> carrier(layer, sample, first_point, first_output);
  for (int first = 0; first < layer.inputs; first += kWindow) {
    const int depth = list_kept(
        shared.counts, first, min(first + kWindow, layer.inputs),
        [&](int k) { return !SharedMasks || layer.dropout.keeps_shared(k, draw); },
        [&](int rank, int k) { shared.terms[rank] = k; });
    for (int k = -kDepth, stage = 1; k < depth; k += kDepth, stage ^= 1) {
      const int next = k + kDepth;
      if (next < depth) carrier.fetch(shared.terms, next, depth);
#pragma unroll
      for (int step = 0; step < kDepth; step += 16) {
        if (k < 0) break;
        const auto& [points, outputs] = shared.operands[stage];
        typename Core::Columns columns[2];
        Core::load(columns[0], outputs[step][left / 8].at, kPitch);
        Core::load(columns[1], outputs[step][left / 8 + 2].at, kPitch);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          typename Core::Rows rows;
          Core::load(rows, points[step][top / 8 + 2 * i].at, kPitch);
          Core::add(sums[i][0], rows, columns[0]);
          Core::add(sums[i][1], rows, columns[1]);
        }
      }
      if (next < depth) carrier.store(shared, stage ^ 1, first + next, draw);
      __syncthreads();
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    Core::store(shared.sums[warp()], sums[i / 2][i % 2]);
    __syncwarp();
    write_sums(layer, shared.sums[warp()], sample, first_point + top + i / 2 * 16,
               first_output + left + i % 2 * 16);
    __syncwarp();
  }
}

template <class T>
void run(const MaskedLinearArgs& args, const Context& context) {
  static_assert(sizeof(Shared<T>) <= kSharedBytes);
  const LinearLayer& linear = args.layers[0];
  const int64_t inputs = linear.inputs, outputs = linear.outputs, pitch = round_up(outputs, 8);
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
           pass.samples * ceil_div(pass.points, kSide) * ceil_div(outputs, kSide),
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
