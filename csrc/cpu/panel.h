// Rows times a dense panel that stays in the first-level cache.
//
// Posteriors are sparse, and so are activations after dropout and ReLU. They need one load for
// each multiply-add; dense rows share their loads, and run about half as fast again.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace flashbald::FB_ISA {

// Vectors in one row of a panel.
inline constexpr int kPanel = kVectorBytes == 64 ? 4 : 8;

template <class T>
struct Entry {
  T value;
  uint32_t offset;  // of its row in the panel, in bytes

  static constexpr uint32_t offset_of(int64_t row) { return uint32_t(row) * kPanel * kVectorBytes; }
};

// sum += the entries' combination of the first `Width` vectors of the panel's rows.
template <int Width, class T>
FB_INLINE void add_rows(const Entry<T>* entry, const Entry<T>* end, const Vec<T>* panel,
                        Vec<T> (&sum)[Width]) {
  const auto add = [&](const Entry<T>& e, Vec<T>(&to)[Width]) __attribute__((always_inline)) {
    auto* row = reinterpret_cast<const Vec<T>*>(reinterpret_cast<const char*>(panel) + e.offset);
    // Keeps the address in one register: indexed operands split into extra micro-operations.
    asm("" : "+r"(row));
#pragma GCC unroll 8
    for (int v = 0; v < Width; ++v) to[v] += e.value * row[v];
  };
  // Hiding the latency of a multiply-add takes about eight independent sums.
  constexpr int sets = Width >= 8 ? 1 : Width >= 4 ? 2 : 4;
  if constexpr (sets > 1) {
    Vec<T> partial[sets][Width] = {};
    for (; end - entry >= sets; entry += sets) {
#pragma GCC unroll 4
      for (int s = 0; s < sets; ++s) add(entry[s], partial[s]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < sets * Width; ++i) sum[i % Width] += partial[i / Width][i % Width];
  }
  for (; entry != end; ++entry) add(*entry, sum);
}

// Calls visit<min(width, Most)>().
template <int Most, class Visit>
FB_INLINE void with_width(int64_t width, Visit visit) {
  if (width >= Most) return visit.template operator()<Most>();
  if constexpr (Most > 1) with_width<Most - 1>(width, visit);
}

// sums[rows, Width] += values[rows, depth] times the panel; rows of values are `Stride` apart.
template <int Width, int64_t Stride, class T>
void add_product(const T* values, int64_t rows, int64_t depth, const Vec<T>* panel, Vec<T>* sums) {
  constexpr int kRows = 6, kColumns = kVectorBytes == 64 ? 4 : 2;  // sums that fit the registers
  for (int64_t row = 0; row < rows; row += kRows) {
    for (int column = 0; column < Width; column += kColumns) {
      with_width<kRows>(rows - row, [&]<int height>() {
        with_width<std::min(Width, kColumns)>(Width - column, [&]<int width>() {
          Vec<T>* to = sums + row * Width + column;
          Vec<T> sum[height * width];
#pragma GCC unroll 24
          for (int i = 0; i < height * width; ++i) sum[i] = to[i / width * Width + i % width];
          for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 24
            for (int i = 0; i < height * width; ++i) {
              sum[i] +=
                  values[(row + i / width) * Stride + k] * panel[k * kPanel + column + i % width];
            }
          }
#pragma GCC unroll 24
          for (int i = 0; i < height * width; ++i) to[i / width * Width + i % width] = sum[i];
        });
      });
    }
  }
}

}  // namespace flashbald::FB_ISA
