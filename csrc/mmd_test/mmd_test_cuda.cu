// A block takes every gridDim.x-th tile on or above the diagonal, puts its kernel values in shared
// memory, and adds its share to the block's own sum for each split. A second pass adds the blocks'
// sums in order, so the result does not depend on scheduling.
#include "common/elementwise_cuda.h"
#include "mmd/tile_cuda.h"
#include "mmd_test/mmd_test.h"
#include "sample/draws.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int kSide = 64, kSquares = kSide / kSquare;

template <class T>
struct Plan {
  int64_t across, blocks;
  SplitPoints<T> points = {};
  double* totals;  // [blocks, splits]

  Plan(const Context& ctx, Workspace& workspace, int64_t count, int64_t width, int64_t splits)
      : across(ceil_div(count, kSide)),
        blocks(std::min<int64_t>(across * (across + 1) / 2, 2 * multiprocessors(ctx))) {
    if (Tile<T, kSide>::kTensorCores) points = {workspace, count, width, kSide, false};
    totals = workspace.take<double>(blocks * splits);
  }
};

// One thread draws one split.
__global__ void draw_splits(Splits splits, int64_t seed, int64_t* order) {
  const int64_t split = thread_in_grid();
  if (split < splits.count) splits.draw(split, Draws(seed, split), split ? nullptr : order);
}

// The smaller sample is the marked one. A row's sum over the other sample is then the difference of
// two sums of which it is usually the greater part, so it keeps its digits.
template <class T>
struct Marks {
  const Splits& splits;
  const bool flipped = splits.n > splits.m;
  const T marked = T(1) / (flipped ? splits.m : splits.n);
  const T unmarked = T(-1) / (flipped ? splits.n : splits.m);

  // Returns a bit for each of the kSide positions from `first`. Those past the end do not matter.
  __device__ __forceinline__ uint64_t of(int64_t split, int64_t first) const {
    split = min(split, splits.count - 1);
    const uint64_t high = first + 32 < splits.n + splits.m ? splits.word(first / 32 + 1)[split] : 0;
    const uint64_t bits = high << 32 | splits.word(first / 32)[split];
    return flipped ? ~bits : bits;
  }

  __device__ __forceinline__ T weight(uint64_t bits, int at) const {
    return bits >> at & 1 ? marked : unmarked;
  }
};

// The tensor cores multiply the tile by the marks as ones and zeros, which halves hold exactly and
// which a lane makes from the bits. A warp takes 32 splits at a time, as four operands of 8; a
// fifth is all ones, and gives each row's whole sum.
__device__ __forceinline__ void add_tile(const TileShare<float, kSide>& values, Marks<float> marks,
                                         int64_t row, int64_t column, double* totals) {
  constexpr float kScale = 256;  // It keeps the low halves of small values out of the denormals.
  constexpr uint32_t kOne = 0x3c00, kOnes = kOne << 16 | kOne;
  const Operand tile = store_operand(values, kScale);
  const int lane = threadIdx.x % kWarp;
  for (int64_t first = threadIdx.x - lane; first < marks.splits.count; first += kTileThreads) {
    uint32_t ones[4][kSquares][2];
    uint64_t of_rows[4][2];
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const uint64_t bits = marks.of(first + 8 * n + lane / 4, column) >> lane_column(0);
#pragma unroll
      for (int k = 0; k < 2 * kSquares; ++k) {
        const uint32_t two = uint32_t(bits >> 8 * k);
        ones[n][k / 2][k % 2] = ((two & 1) | (two & 2) << 15) * kOne;
      }
#pragma unroll
      for (int c = 0; c < 2; ++c) of_rows[n][c] = marks.of(first + 8 * n + lane_column(c), row);
    }
    float shares[4][2] = {};
#pragma unroll 1
    for (int i = 0; i < kSide; i += kSquare) {
      float sums[4][4] = {}, whole[4] = {};
#pragma unroll
      for (int step = 0; step < kSquares; ++step) {
        const Fragments<1> a(tile.from(i), step);
        tensor_product(whole, a.low[0].at, kOnes, kOnes);
        tensor_product(whole, a.high[0].at, kOnes, kOnes);
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          tensor_product(sums[n], a.low[0].at, ones[n][step][0], ones[n][step][1]);
          tensor_product(sums[n], a.high[0].at, ones[n][step][0], ones[n][step][1]);
        }
      }
#pragma unroll
      for (int e = 0; e < 16; ++e) {
        const int n = e / 4, r = e % 4 / 2, c = e % 2;
        const float part = sums[n][e % 4], rest = whole[e % 4] - part;
        shares[n][c] += (part * marks.marked + rest * marks.unmarked) *
                        marks.weight(of_rows[n][c], i + lane_row(r));
      }
    }
    float own = 0;  // Each lane ends with the share of the split that has its number.
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      float share = shares[e / 2][e % 2];
      for (int flip = 4; flip < kWarp; flip *= 2) share += __shfl_xor_sync(kAllLanes, share, flip);
      if (e == lane / 4) own = share;
    }
    own = __shfl_sync(kAllLanes, own, (lane / 8 * 2 + lane % 2) * 4 + lane % 8 / 2);
    if (first + lane < marks.splits.count) totals[first + lane] += own / kScale;
  }
}

// In float64 one thread takes one split.
__device__ __forceinline__ void add_tile(const TileShare<double, kSide>& values,
                                         Marks<double> marks, int64_t row, int64_t column,
                                         double* totals) {
  double* tile = dynamic_shared<double>();
  values.each(
      [&](int r, int c) { tile[values.row(r) * kSide + values.column(c)] = values.at[r][c]; });
  __syncthreads();
  for (int64_t split = threadIdx.x; split < marks.splits.count; split += kTileThreads) {
    const uint64_t of_rows = marks.of(split, row), of_columns = marks.of(split, column);
    double share = 0;
    for (int i = 0; i < kSide; ++i) {
      double sum = 0;
      for (int j = 0; j < kSide; ++j) sum += tile[i * kSide + j] * marks.weight(of_columns, j);
      share += sum * marks.weight(of_rows, i);
    }
    totals[split] += share;
  }
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, sizeof(T) == 4 ? 2 : 1)
    sum_splits(PooledRows<T> rows, Plan<T> plan, Bandwidths<T> kernel, Splits splits) {
  double* totals = plan.totals + blockIdx.x * splits.count;
  for (int64_t split = threadIdx.x; split < splits.count; split += kTileThreads) totals[split] = 0;
  // Tiles are numbered row by row, and `at` counts from the diagonal tile of row `block`.
  for (int64_t block = 0, at = blockIdx.x;; at += gridDim.x) {
    while (block < plan.across && at >= plan.across - block) at -= plan.across - block++;
    if (block == plan.across) return;
    const Tile<T, kSide> tile{rows, plan.points, block * kSide, (block + at) * kSide};
    TileShare<T, kSide> pairs;
    tile.measure(pairs);
    tile.apply(kernel, pairs, [&](int r, int c, T value, T) {
      const bool real =
          tile.row + pairs.row(r) < rows.count && tile.column + pairs.column(c) < rows.count;
      return real ? value * (at ? 2 : 1) : 0;
    });
    add_tile(pairs, Marks<T>{splits}, tile.row, tile.column, totals);
    __syncthreads();
  }
}

}  // namespace

int64_t mmd_test_workspace(const Context& ctx, const Tensor& x, const Tensor& y, int64_t splits) {
  Workspace workspace;
  with_real(
      x, [&]<class T>(T) { Plan<T>(ctx, workspace, x.shape[0] + y.shape[0], x.shape[1], splits); });
  return workspace.bytes();
}

void mmd_test(const Context& ctx, const Tensor& x, const Tensor& y,
              const std::vector<double>& alphas, const Tensor& scale, bool laplacian, int64_t seed,
              const Tensor& words, const Tensor& order, const Tensor& statistics,
              const Tensor& bytes) {
  with_real(x, [&]<class T>(T) {
    const int64_t n = x.shape[0], count = n + y.shape[0], width = x.shape[1];
    const Splits splits(words, n, y.shape[0]);
    const PooledRows<T> rows{x.data<T>(), y.data<T>(), n, count, width, order.data<int64_t>()};
    Workspace workspace(bytes);
    const Plan<T> plan(ctx, workspace, count, width, splits.count);
    launch(ctx, draw_splits, {ceil_div(splits.count, kWarp), kWarp}, splits, seed,
           order.data<int64_t>());
    if constexpr (Tile<T, kSide>::kTensorCores) split(ctx, rows, T(1), plan.points);
    launch(ctx, sum_splits<T>, {plan.blocks, kTileThreads, Tile<T, kSide>::kSharedBytes}, rows,
           plan, Bandwidths<T>(alphas, scale, laplacian), splits);
    launch(ctx, sum_partials<double>, {splits.count, kSumThreads}, plan.totals, plan.blocks,
           statistics.data<double>(), false);
  });
}

}  // namespace cgl::CGL_BACKEND
