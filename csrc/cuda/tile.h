// One block's tile of a matrix product, with its sums in registers.
#pragma once

#include "cuda/parallel.h"

namespace flashbald::gpu {

template <class Real>
struct alignas(16) Quad {
  Real at[4];
};

// sum[i][j] = Σ_k a(k, row(i)) b(k, column(j)). Neighbouring threads load neighbouring rows or
// columns, so operands should have k as their slow axis; any list of k is then as good as a range.
template <class Real, int Rows, int Columns, int RowsEach, int ColumnsEach>
class Tile {
  static constexpr int kDepth = 8, kWarpsAcross = Columns / (4 * ColumnsEach);
  // The padding spreads four k over the banks.
  template <int Side>
  using Stage = Quad<Real>[kDepth][Side / 4 + 2];

 public:
  static constexpr int kRows = Rows, kColumns = Columns;
  static constexpr int kRowsEach = RowsEach, kColumnsEach = ColumnsEach;
  static constexpr int kDown = Rows / RowsEach;  // threads that hold the same columns
  static_assert(kDown * 4 * kWarpsAcross == kThreads);
  static_assert(kThreads % Rows == 0 && kThreads % Columns == 0);

  // Two stages: one is multiplied while the next is loaded.
  struct Shared {
    Stage<Rows> a[2];
    Stage<Columns> b[2];
  };

  Real sum[RowsEach][ColumnsEach] = {};

  // A thread's sums are runs of four rows, by adjacent columns. Four adjacent lanes share rows.
  static __device__ int row(int i) {
    return warp() / kWarpsAcross * 8 * RowsEach + i / 4 * 32 + lane() / 4 * 4 + i % 4;
  }
  static __device__ int column(int j) {
    return (warp() % kWarpsAcross * 4 + lane() % 4) * ColumnsEach + j;
  }
  static __device__ int rank_down() { return warp() / kWarpsAcross * 8 + lane() / 4; }
  static __device__ int loaded_row() { return threadIdx.x % Rows; }
  static __device__ int loaded_column() { return threadIdx.x % Columns; }

  // a(k) and b(k) give this thread's loaded row and column. edit_b(k, quad) may change the values
  // of b from k, a multiple of 4, on. It ends with a barrier.
  template <class A, class B, class Edit>
  __device__ void add(Shared& shared, int depth, A a, B b, Edit edit_b) {
    Loader<Rows> rows;
    Loader<Columns> columns;
    for (int k = -kDepth, stage = 1; k < depth; k += kDepth, stage ^= 1) {
      const int next = k + kDepth;
      if (next < depth) rows.fetch(next, depth, a), columns.fetch(next, depth, b);
      if (k >= 0) multiply(shared.a[stage], shared.b[stage]);
      if (next < depth) {
        rows.store(shared.a[stage ^ 1], next, [](int, Quad<Real>&) {});
        columns.store(shared.b[stage ^ 1], next, edit_b);
      }
      __syncthreads();
    }
  }

  template <class A, class B>
  __device__ void add(Shared& shared, int depth, A a, B b) {
    add(shared, depth, a, b, [](int, Quad<Real>&) {});
  }

 private:
  // A thread carries runs of four k from global to shared memory.
  template <int Side>
  struct Loader {
    static constexpr int kRuns = int(ceil_div(Side * kDepth / 4, kThreads));
    Quad<Real> held[kRuns];

    static __device__ int start(int run) { return (run * kThreads + threadIdx.x) / Side * 4; }

    template <class Load>
    __device__ void fetch(int k, int depth, Load load) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int at = k + start(run) + i;
          held[run].at[i] = start(run) < kDepth && at < depth ? load(at) : 0;
        }
      }
    }

    template <class Edit>
    __device__ void store(Stage<Side>& to, int k, Edit edit) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        if (start(run) >= kDepth) break;
        edit(k + start(run), held[run]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          to[start(run) + i][threadIdx.x % Side / 4].at[threadIdx.x % 4] = held[run].at[i];
        }
      }
    }
  };

  __device__ void multiply(const Stage<Rows>& a, const Stage<Columns>& b)
    requires std::is_same_v<Real, double>
  {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const Quad<Real> down = a[k][row(0) / 4], across = b[k][column(0) / 4];
#pragma unroll
      for (int i = 0; i < 16; ++i) sum[i / 4][i % 4] += down.at[i / 4] * across.at[i % 4];
    }
  }

  // Tensor cores read 11 bits of a float, so each is split in two, and three products of the parts
  // give float32's accuracy. They also round sums toward zero, so only one stage is summed there.
  __device__ void multiply(const Stage<Rows>& a, const Stage<Columns>& b)
    requires std::is_same_v<Real, float>
  {
    const auto split = [](float x, uint32_t& high, uint32_t& again, uint32_t& low) {
      high = again = (__float_as_uint(x) + 0x1000u) & ~0x1FFFu;
      low = __float_as_uint(x - __uint_as_float(high));
    };
    uint32_t across[3][4][2], down[3][4];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const Quad<float> quad = b[4 * h + lane() % 4][warp() % kWarpsAcross * 8 + lane() / 4];
#pragma unroll
      for (int n = 0; n < 4; ++n)
        split(quad.at[n], across[0][n][h], across[2][n][h], across[1][n][h]);
    }
#pragma unroll
    for (int i = 0; i < RowsEach; i += 2) {
      const Quad<float> quads[] = {a[lane() % 4][row(i) / 4], a[4 + lane() % 4][row(i) / 4]};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        split(quads[j / 2].at[i % 4 + j % 2], down[1][j], down[2][j], down[0][j]);
      float part[4][4] = {};
      add_products<float>(part, down, across);
#pragma unroll
      for (int j = 0; j < 16; ++j) sum[i + j / 8][j % 8] += part[j % 4][j / 4];
    }
  }
};

template <class Real>
using SquareTile =
    std::conditional_t<sizeof(Real) == 4, Tile<float, 128, 128, 8, 8>, Tile<double, 64, 64, 4, 4>>;
using FlatTile = Tile<float, 32, 256, 4, 8>;

// The whole of a tile's product, for operands that are [depth, rows] and [depth, columns] arrays.
// Rows and columns past the end repeat the last.
template <class Real>
__device__ SquareTile<Real> product(typename SquareTile<Real>::Shared& shared, int depth,
                                    const Real* a, int64_t first_row, int64_t rows, const Real* b,
                                    int64_t first_column, int64_t columns) {
  SquareTile<Real> tile;
  a += min(first_row + tile.loaded_row(), rows - 1);
  b += min(first_column + tile.loaded_column(), columns - 1);
  tile.add(
      shared, depth, [&](int k) { return a[k * rows]; }, [&](int k) { return b[k * columns]; });
  return tile;
}

}  // namespace flashbald::gpu
