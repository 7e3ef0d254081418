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
  static constexpr int kDepth = 8, kDown = Rows / RowsEach;

 public:
  static constexpr int kRows = Rows, kColumns = Columns;
  static constexpr int kRowsEach = RowsEach, kColumnsEach = ColumnsEach;
  static constexpr int kAcross = Columns / ColumnsEach;  // threads that hold the same rows
  static_assert(kDown * kAcross == kThreads && kThreads % Rows == 0 && kThreads % Columns == 0);

  // Two stages: one is multiplied while the next is loaded.
  struct Shared {
    Quad<Real> a[2][kDepth][Rows / 4], b[2][kDepth][Columns / 4];
  };

  Real sum[RowsEach][ColumnsEach] = {};

  // A thread's sums come in runs of four rows and four columns.
  static __device__ int row(int i) { return (i / 4 * kDown + threadIdx.x / kAcross) * 4 + i % 4; }
  static __device__ int column(int j) {
    return (j / 4 * kAcross + threadIdx.x % kAcross) * 4 + j % 4;
  }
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
      if (k >= 0) multiply(shared, stage);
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
    __device__ void store(Quad<Real> (&to)[kDepth][Side / 4], int k, Edit edit) {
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

  __device__ void multiply(const Shared& shared, int stage) {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      Quad<Real> a[RowsEach / 4], b[ColumnsEach / 4];
#pragma unroll
      for (int i = 0; i < RowsEach; i += 4) a[i / 4] = shared.a[stage][k][row(i) / 4];
#pragma unroll
      for (int j = 0; j < ColumnsEach; j += 4) b[j / 4] = shared.b[stage][k][column(j) / 4];
#pragma unroll
      for (int i = 0; i < RowsEach; ++i) {
#pragma unroll
        for (int j = 0; j < ColumnsEach; ++j) sum[i][j] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
      }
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
