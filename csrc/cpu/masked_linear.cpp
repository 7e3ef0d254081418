// A stack of Dropout -> Linear -> activation layers, with the masks drawn on the way.
//
// Inputs that are dropped or zero are never multiplied. Where a block of rows shares its masks,
// the outputs that the next layer drops are not computed either.
#include <numeric>

#include "cpu/operators.h"
#include "cpu/panel.h"
#include "cpu/parallel.h"

namespace flashbald::FB_ISA {
namespace {

using V = Vec<float>;
constexpr int lanes = kLanes<float>;
constexpr int64_t kPanelWidth = kPanel * lanes;
// Inputs in one panel: 24 kB of weights.
constexpr int64_t kPanelDepth = 24576 / (kPanel * kVectorBytes);
// With fewer points, packing each sample's weights costs more than skipping outputs saves.
constexpr int64_t kFewPoints = 48;

// Takes one block of rows through every layer. Row r is point r % N in sample r / N.
class Block {
 public:
  Block(const MaskedLinearArgs& args, int64_t capacity, int64_t widest, bool uniform)
      : args_(args),
        capacity_(capacity),
        uniform_(uniform),
        stride_(round_up(widest, kPanelWidth) + lanes),  // staggered, against cache aliasing
        values_(capacity * stride_),
        keep_(widest + 3),
        kept_(widest),
        entries_(ceil_div(widest, kPanelDepth) * slab()),
        ends_(ceil_div(widest, kPanelDepth) * (capacity + 1)),
        panel_(kPanelDepth * kPanel),
        sums_(capacity * kPanel) {}

  void run(int64_t first, int64_t rows) {
    first_ = first, rows_ = rows;
    surviving(0, inputs_);
    for (int64_t index = 0; index < args_.depth; ++index) {
      dense_ = is_dense(index);
      dense_ ? copy_inputs(index) : compress(index);
      surviving(index + 1, outputs_);
      for (int64_t column = 0; column < std::ssize(outputs_); column += kPanelWidth) {
        with_width<kPanel>(ceil_div(std::ssize(outputs_) - column, lanes),
                           [&]<int width>() { multiply<width>(index, column); });
      }
      std::swap(inputs_, outputs_);
    }
  }

 private:
  int64_t slab() const { return capacity_ * kPanelDepth + 16; }
  int64_t point(int64_t row) const { return (first_ + row) % args_.points; }
  int64_t sample(int64_t row) const { return (first_ + row) / args_.points; }

  void draw(const LinearLayer& layer, int64_t row) {
    const uint32_t position = args_.positions ? uint32_t(args_.positions[point(row)]) : 0;
    draw_line(layer.dropout, 0, uint32_t(args_.first_sample + sample(row)), position, layer.inputs,
              keep_.get());
  }

  // The inputs of layer `index` that any row of the block can need.
  void surviving(int64_t index, std::vector<int32_t>& units) {
    const bool last = index == args_.depth;
    units.resize(last ? args_.layers[index - 1].outputs : args_.layers[index].inputs);
    std::iota(units.begin(), units.end(), 0);
    if (last || !uniform_) return;
    draw(args_.layers[index], 0);
    std::erase_if(units, [&](int32_t unit) { return !keep_[unit]; });
  }

  // The row's values at inputs_, with zeros where its own mask drops them.
  const float* input_row(int64_t index, int64_t row) {
    const LinearLayer& layer = args_.layers[index];
    const float* from = index > 0 ? &values_[row * stride_]
                                  : static_cast<const float*>(args_.x) +
                                        point(row) * args_.x_point_stride +
                                        sample(row) * args_.x_sample_stride;
    float* __restrict kept = kept_.get();
    if (uniform_) {
      if (index > 0) return from;
      for (size_t k = 0; k < inputs_.size(); ++k) kept[k] = from[inputs_[k]];
    } else {
      if (layer.dropout.threshold == 0) return from;
      draw(layer, row);
      for (int64_t k = 0; k < layer.inputs; ++k) {
        kept[k] = std::bit_cast<float>(std::bit_cast<int32_t>(from[k]) & -keep_[k]);
      }
    }
    return kept;
  }

  // Judged from a few rows. Either way of multiplying gives the same sums, to rounding.
  bool is_dense(int64_t index) {
    const int64_t rows = std::min<int64_t>(rows_, 4), count = std::ssize(inputs_);
    int64_t zeros = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const float* values = input_row(index, row);
      zeros += std::count(values, values + count, 0.0f);
    }
    return 3 * zeros < rows * count;
  }

  // Each slab then holds [rows, kPanelDepth] floats instead of entries.
  float* dense_slab(int64_t s) const { return reinterpret_cast<float*>(&entries_[s * slab()]); }

  void copy_inputs(int64_t index) {
    const int64_t count = std::ssize(inputs_);
    for (int64_t row = 0; row < rows_; ++row) {
      const float* values = input_row(index, row);
      for (int64_t s = 0; s * kPanelDepth < count; ++s) {
        std::memcpy(dense_slab(s) + row * kPanelDepth, values + s * kPanelDepth,
                    std::min(kPanelDepth, count - s * kPanelDepth) * sizeof(float));
      }
    }
  }

  // Lists each row's non-zero inputs, in one slab for each panel's depth.
  void compress(int64_t index) {
    const int64_t count = std::ssize(inputs_);
    for (int64_t row = 0; row < rows_; ++row) {
      const float* values = input_row(index, row);
      for (int64_t s = 0; s * kPanelDepth < count; ++s, values += kPanelDepth) {
        uint32_t* ends = &ends_[s * (capacity_ + 1)];
        if (row == 0) ends[0] = 0;
        const int64_t depth = std::min(kPanelDepth, count - s * kPanelDepth);
        ends[row + 1] =
            ends[row] + list_non_zeros(values, depth, &entries_[s * slab() + ends[row]]);
      }
    }
  }

  static uint32_t list_non_zeros(const float* values, int64_t count, Entry<float>* entries) {
    size_t size = 0;
#pragma GCC unroll 8
    for (int64_t k = 0; k < count; ++k) {
      const uint32_t bits = std::bit_cast<uint32_t>(values[k]);
      entries[size] = {values[k], Entry<float>::offset_of(k)};
      size += (bits << 1) != 0;
    }
    return uint32_t(size);
  }

  // Lanes past the last output repeat it; they are computed and never read.
  int32_t output_at(int64_t column) const {
    return outputs_[std::min<int64_t>(column, std::ssize(outputs_) - 1)];
  }

  void pack(const LinearLayer& layer, int64_t column, int width, int64_t begin, int64_t depth) {
    const int32_t* units = &inputs_[begin];
    for (int v = 0; v < width; ++v) {
      const float* rows[lanes];
      for (int lane = 0; lane < lanes; ++lane) {
        rows[lane] = static_cast<const float*>(layer.weight) +
                     output_at(column + v * lanes + lane) * layer.inputs;
      }
      // Transposing a whole span and picking from it beats gathering weight by weight.
      V span[kPanelDepth];
      for (int64_t k = 0; k < depth;) {
        const int32_t start = units[k];
        const int64_t length = std::min<int64_t>(
            {kPanelDepth, layer.inputs - start, round_up(units[depth - 1] + 1 - start, lanes)});
        const float* from[lanes];
        for (int lane = 0; lane < lanes; ++lane) from[lane] = rows[lane] + start;
        gather_lanes(from, length, span);
        for (; k < depth && units[k] < start + length; ++k) {
          panel_[k * kPanel + v] = span[units[k] - start] * layer.scale;
        }
      }
    }
  }

  template <int Width>
  void multiply(int64_t index, int64_t column) {
    const LinearLayer& layer = args_.layers[index];
    V bias[Width];
    for (int i = 0; i < Width * lanes; ++i) {
      bias[i / lanes][i % lanes] = layer.bias ? layer.bias[output_at(column + i)] : 0;
    }
    V* sums = sums_.get();
    for (int64_t row = 0; row < rows_; ++row) std::copy_n(bias, Width, sums + row * Width);

    const int64_t count = std::ssize(inputs_);
    for (int64_t s = 0; s * kPanelDepth < count; ++s) {
      const int64_t depth = std::min(kPanelDepth, count - s * kPanelDepth);
      pack(layer, column, Width, s * kPanelDepth, depth);
      if (dense_) {
        add_product<Width, kPanelDepth>(dense_slab(s), rows_, depth, panel_.get(), sums);
        continue;
      }
      const Entry<float>* entries = &entries_[s * slab()];
      const uint32_t* ends = &ends_[s * (capacity_ + 1)];
      const V* panel = panel_.get();
      for (int64_t row = 0, rows = rows_; row < rows; ++row) {
        V sum[Width];
#pragma GCC unroll 8
        for (int v = 0; v < Width; ++v) sum[v] = sums[row * Width + v];
        add_rows(entries + ends[row], entries + ends[row + 1], panel, sum);
#pragma GCC unroll 8
        for (int v = 0; v < Width; ++v) sums[row * Width + v] = sum[v];
      }
    }

    activate(layer.activation, sums, sums, rows_ * Width);
    const bool last = index + 1 == args_.depth;
    const int64_t used =
        last ? std::min<int64_t>(Width * lanes, layer.outputs - column) : Width * lanes;
    for (int64_t row = 0; row < rows_; ++row) {
      float* to = last ? static_cast<float*>(args_.out) +
                             (point(row) * args_.samples + sample(row)) * layer.outputs
                       : &values_[row * stride_];
      if (used == Width * lanes) {  // A constant size is copied inline.
        std::memcpy(to + column, sums + row * Width, Width * sizeof(V));
      } else {
        std::memcpy(to + column, sums + row * Width, used * sizeof(float));
      }
    }
  }

  const MaskedLinearArgs& args_;
  const int64_t capacity_;
  const bool uniform_;  // whether all rows of a block have the same masks
  const int64_t stride_;
  int64_t first_ = 0, rows_ = 0;
  bool dense_ = false;
  std::vector<int32_t> inputs_, outputs_;
  Buffer<float> values_;
  Buffer<int32_t> keep_;
  Buffer<float> kept_;
  Buffer<Entry<float>> entries_;
  Buffer<uint32_t> ends_;
  Buffer<V> panel_, sums_;
};

}  // namespace

void masked_linear(const MaskedLinearArgs& args, const Context& context) {
  if (args.points == 0) return;
  const int64_t outputs = args.points * args.samples * args.layers[args.depth - 1].outputs;
  prefer_huge_pages(args.out, outputs * sizeof(float));
  int64_t widest = 1;
  for (int64_t i = 0; i < args.depth; ++i) widest = std::max(widest, args.layers[i].inputs);
  const bool uniform = !args.positions && args.points >= kFewPoints;
  // Blocks cut up each sample's rows if they are uniform, and all rows otherwise.
  const int64_t spans = uniform ? args.samples : 1, span = args.points * args.samples / spans;
  const int64_t most = std::clamp<int64_t>(524288 / widest, 64, 512);
  const int64_t wanted = std::max(ceil_div(span, most), ceil_div(context.threads, spans));
  const int64_t rows = ceil_div(span, wanted), blocks = ceil_div(span, rows);
  run_workers(context, spans * blocks, [&] {
    return [&, block = Block(args, rows, widest, uniform)](int64_t task) mutable {
      const int64_t begin = task / spans * rows;
      block.run(task % spans * span + begin, std::min(rows, span - begin));
    };
  });
}

}  // namespace flashbald::FB_ISA
