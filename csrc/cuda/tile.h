// One block's tile of a matrix product, with its sums in registers.
#pragma once

#include "cuda/parallel.h"

namespace flashbald::gpu {

template <class Real>
struct alignas(16) Quad {
  Real at[4];
};

// Where some values are, unless they are zeros.
struct Source {
  const void* data;
  bool real = true;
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

  struct Shared {
    Stage<Rows> a[kStages];
    Stage<Columns> b[kStages];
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

  // A thread copies `Width` adjacent rows or columns, from this one on: one, or an aligned `kWide`.
  static constexpr int kWide = 16 / sizeof(Real);
  template <int Width>
  static __device__ int loaded_row() {
    return threadIdx.x * Width % Rows;
  }
  template <int Width>
  static __device__ int loaded_column() {
    return threadIdx.x * Width % Columns;
  }

  // a(k) and b(k) are the Sources of this thread's loaded rows and columns. Once the
  // terms from k on have landed, the block calls edit(k, their columns). It ends with a barrier.
  template <int WidthA, int WidthB, class A, class B, class Edit>
  __device__ void add(Shared& shared, int depth, A a, B b, Edit edit) {
    pipeline(
        int(ceil_div(depth, kDepth)),
        [&](int step, int stage) {
          fetch<Rows, WidthA>(shared.a[stage], step * kDepth, depth, a);
          fetch<Columns, WidthB>(shared.b[stage], step * kDepth, depth, b);
        },
        [&](int step, int stage) {
          edit(step * kDepth, shared.b[stage]);
          multiply(shared.a[stage], shared.b[stage]);
        });
  }

  template <int WidthA, int WidthB, class A, class B>
  __device__ void add(Shared& shared, int depth, A a, B b) {
    add<WidthA, WidthB>(shared, depth, a, b, [](int, Stage<Columns>&) {});
  }

 private:
  template <int Side, int Width, class Locate>
  static __device__ void fetch(Stage<Side>& to, int first, int depth, Locate locate) {
    constexpr int kTogether = kThreads * Width / Side;
    if (kTogether > kDepth && threadIdx.x * Width / Side >= kDepth) return;
    const unsigned index = threadIdx.x * Width % Side;
#pragma unroll
    for (int i = 0; i < kDepth; i += kTogether) {
      const int k = i + threadIdx.x * Width / Side;
      const Source from = locate(first + k);  // Past the depth it is not read.
      copy_async<Width * sizeof(Real)>(&to[k][index / 4].at[index % 4], from.data,
                                       from.real & (first + k < depth));
    }
  }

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
    const int t = lane() % 4, left = warp() % kWarpsAcross * 8 + lane() / 4;
    uint32_t across[3][4][2], down[3][4];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const Quad<float> quad = b[4 * h + t][left];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        split(quad.at[n], across[0][n][h], across[2][n][h], across[1][n][h]);
      }
    }
#pragma unroll
    for (int i = 0; i < RowsEach; i += 2) {
      const Quad<float> quads[] = {a[t][row(i) / 4], a[4 + t][row(i) / 4]};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        split(quads[j / 2].at[i % 4 + j % 2], down[1][j], down[2][j], down[0][j]);
      }
      float part[4][4] = {};
      add_products<float>(part, down, across);
#pragma unroll
      for (int j = 0; j < 16; ++j) sum[i + j / 8][j % 8] += part[j % 4][j / 4];
    }
  }
};

// The square one takes nearly all of a thread's registers, if two blocks are to run at once.
using SquareTile = Tile<float, 128, 128, 8, 8>;
template <class Real>
using TallTile =
    std::conditional_t<sizeof(Real) == 4, Tile<float, 128, 64, 4, 8>, Tile<double, 64, 64, 4, 4>>;
using FlatTile = Tile<float, 32, 256, 4, 8>;

// Operands of `product` are [depth, padded(rows)] arrays, with zeros for padding.
template <class Integer>
FB_INLINE Integer padded(Integer rows) {
  return (rows + 3) & ~Integer(3);
}

// The whole of a tile's product. Rows and columns past the end hold some finite value.
template <class Real>
__device__ TallTile<Real> product(typename TallTile<Real>::Shared& shared, int depth, const Real* a,
                                  int first_row, int rows, const Real* b, int first_column,
                                  int columns) {
  using T = TallTile<Real>;
  constexpr int kWide = T::kWide;
  T tile;
  rows = padded(rows), columns = padded(columns);
  a += min(first_row + T::template loaded_row<kWide>(), rows - kWide);
  b += min(first_column + T::template loaded_column<kWide>(), columns - kWide);
  tile.template add<kWide, kWide>(
      shared, depth, [&](int k) { return Source{strided(a, k, rows)}; },
      [&](int k) { return Source{strided(b, k, columns)}; });
  return tile;
}

}  // namespace flashbald::gpu
