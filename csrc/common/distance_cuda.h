// The distance tile on tensor cores, to float32 accuracy.
//
// Each row is centred, scaled by its own power of two, and split into a high and a low half; three
// products of halves then give 22 bits. The halves are stored in the order in which a warp's lanes
// hold them, so an operand is one 16-byte load a lane, straight from the cache and a step ahead of
// its use: the product's loop needs no shared memory and no barrier.
#pragma once

#include "common/cuda.h"
#include "common/workspace.h"

namespace cgl::CGL_BACKEND {

inline constexpr int kTileThreads = 256, kTileWarps = kTileThreads / kWarp;
inline constexpr int kSquare = 16;  // Operands are cut into squares of this side.

// The rows of x, then those of y, visited in `order` if there is one.
template <class T>
struct PooledRows {
  const T *x, *y;
  int64_t n, count, width;
  const int64_t* order = nullptr;

  __device__ const T* operator[](int64_t point) const {
    const int64_t row = order ? order[point] : point;
    return row < n ? x + row * width : y + (row - n) * width;
  }
};

// The two operands of tensor_product want a lane's words in different registers, and swapping them
// in the product's loop would take twice as many instructions as the products. So each has its
// copy.
enum class Hand { left, right };

// A square's halves as the left operand of tensor_product, or as the two right operands that are
// the transposes of its first 8 rows and of the rest.
struct SplitSquare {
  Pack<uint32_t, 4> high[kWarp], low[kWarp];

  // A whole warp calls this. value(r, c) is the lane's element in its row r of 2 and column c of 4.
  template <class Value>
  __device__ __forceinline__ void fill(Hand hand, Value value) {
    Pack<uint32_t, 4> highs = {}, lows = {};
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int r = e / 4, c = e % 4, word = hand == Hand::left ? c / 2 * 2 + r : e / 2;
      const float whole = value(r, c);
      const Half first = to_half(whole);
      highs.at[word] |= uint32_t(first.bits) << e % 2 * 16;
      lows.at[word] |= uint32_t(to_half(whole - widen(first)).bits) << e % 2 * 16;
    }
    high[threadIdx.x % kWarp] = highs;
    low[threadIdx.x % kWarp] = lows;
  }
};

// Where a lane's row r and column c lie in a run of squares.
__device__ __forceinline__ int lane_row(int r) { return r * 8 + threadIdx.x % kWarp / 4; }
__device__ __forceinline__ int lane_column(int c) {
  return c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2;
}

// The power of two that takes a magnitude with this exponent into [2^13, 2^14), high in a half's
// range, or with `sign` -1 takes it back.
__device__ __forceinline__ float half_scale(int exponent, int sign = 1) {
  return ldexp(1.0f, sign * (13 - min(max(exponent, -110), 110)));
}

// A thread's share of a Side x Side tile, over which the block's warps lie 2 by 4.
template <class T, int Side>
struct TileShare {
  static constexpr int kRows = Side / 16, kColumns = Side / 16;

  T at[kRows][kColumns];

  __device__ static int first_row() { return threadIdx.x / kWarp % 2 * (Side / 2); }
  __device__ static int first_column() { return threadIdx.x / kWarp / 2 * (Side / 4); }
  __device__ static int row(int r) { return first_row() + lane_row(r); }
  __device__ static int column(int c) { return first_column() + lane_column(c); }

  // A mask of the thread's elements has this bit for element (r, c).
  __device__ static uint64_t bit(int r, int c) { return 1ull << (kColumns * r + c); }

  template <class Body>
  __device__ __forceinline__ static void each(Body body) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int c = 0; c < kColumns; ++c) body(r, c);
    }
  }
};

// Rows of squares, `stride` squares apart.
struct Operand {
  SplitSquare* squares;
  int64_t stride;

  __device__ Operand from(int64_t row, int64_t column = 0) const {
    return {squares + row / kSquare * stride + column / kSquare, stride};
  }
};

// The whole block writes a tile, times `scale`, to dynamic shared memory as a left operand.
template <int Side>
__device__ __forceinline__ Operand store_operand(const TileShare<float, Side>& tile, float scale) {
  const Operand operand{dynamic_shared<SplitSquare>(), Side / kSquare};
  tile.each([&](int r, int c) {
    if (r % 2 || c % 4) return;
    const auto value = [&](int down, int across) { return tile.at[r + down][c + across] * scale; };
    operand.from(tile.row(r), tile.column(c)).squares->fill(Hand::left, value);
  });
  __syncthreads();
  return operand;
}

template <int Squares>
struct Fragments {
  Pack<uint32_t, 4> high[Squares], low[Squares];

  __device__ __forceinline__ Fragments(Operand operand, int step) {
#pragma unroll
    for (int s = 0; s < Squares; ++s) {
      const SplitSquare& square = operand.squares[s * operand.stride + step];
      high[s] = square.high[threadIdx.x % kWarp];
      low[s] = square.low[threadIdx.x % kWarp];
    }
  }
};

// Side rows of `left` times the transpose of Side rows of `right`, over `steps` squares. Tensor
// cores round towards zero, which would add up over the steps, so each step is added outside them.
template <int Side>
__device__ __forceinline__ TileShare<float, Side> tile_product(Operand left, Operand right,
                                                               int steps) {
  using Share = TileShare<float, Side>;
  Share sums = {};
  left = left.from(Share::first_row());
  right = right.from(Share::first_column());
  using Left = Fragments<Share::kRows / 2>;
  using Right = Fragments<Share::kColumns / 4>;
  const auto add = [&](const Left& a, const Right& b) {
#pragma unroll
    for (int m = 0; m < Share::kRows / 2; ++m) {
#pragma unroll
      for (int n = 0; n < Share::kColumns / 2; ++n) {
        const uint32_t *high = b.high[n / 2].at + n % 2 * 2, *low = b.low[n / 2].at + n % 2 * 2;
        float part[4] = {};
        tensor_product(part, a.low[m].at, high[0], high[1]);
        tensor_product(part, a.high[m].at, low[0], low[1]);
        tensor_product(part, a.high[m].at, high[0], high[1]);
#pragma unroll
        for (int e = 0; e < 4; ++e) sums.at[2 * m + e / 2][2 * n + e % 2] += part[e];
      }
    }
  };
  Left even_a(left, 0);
  Right even_b(right, 0);
#pragma unroll 1
  for (int step = 0; step < steps; step += 2) {
    const int odd = min(step + 1, steps - 1), even = min(step + 2, steps - 1);
    const Left odd_a(left, odd);
    const Right odd_b(right, odd);
    add(even_a, even_b);
    if (odd == step) break;
    even_a = {left, even};
    even_b = {right, even};
    add(odd_a, odd_b);
  }
  return sums;
}

// The split rows, filled up with zeros to a multiple of the tile's side.
template <class T>
struct SplitPoints {
  int64_t padded, steps;
  T* centre;            // [width]
  float* norms;         // These are the squared norms of the centred rows.
  float* units;         // A row's halves times its unit give the centred row.
  Operand left, right;  // [padded, width]

  // This right operand is the transpose, with the width filled up to a multiple of 32. It is null
  // unless `transposed`.
  Operand by_column;

  SplitPoints() = default;
  SplitPoints(Workspace& workspace, int64_t count, int64_t width, int side, bool transposed)
      : padded(round_up(count, side)),
        steps(std::max<int64_t>(1, ceil_div(width, kSquare))),
        centre(workspace.take<T>(width)),
        norms(workspace.take<float>(padded)),
        units(workspace.take<float>(padded)),
        left{workspace.take<SplitSquare>(padded / kSquare * steps), steps},
        right{workspace.take<SplitSquare>(padded / kSquare * steps), steps},
        by_column{transposed ? workspace.take<SplitSquare>(round_up(steps, 2) * padded / kSquare)
                             : nullptr,
                  padded / kSquare} {}

  // The most that squared_distances is off by, in float32 roundings of |a|^2 + |b|^2: the split,
  // the alignment of terms within a tensor product, the centring, and one addition a step.
  int64_t roundings() const { return 96 + steps; }

  // Returns the distances of the Side points from `row` to the Side points from `column`.
  template <int Side>
  __device__ __forceinline__ TileShare<float, Side> squared_distances(int64_t row,
                                                                      int64_t column) const {
    auto tile = tile_product<Side>(left.from(row), right.from(column), int(steps));
    tile.each([&](int r, int c) {
      const int64_t i = row + tile.row(r), j = column + tile.column(c);
      tile.at[r][c] = (norms[i] + norms[j]) - tile.at[r][c] * units[i] * (2 * units[j]);
    });
    return tile;
  }
};

// One thread takes a column. Any point among the rows serves as a centre, so a few rows are enough.
template <class T>
static __global__ void average_spaced_rows(PooledRows<T> rows, T* centre) {
  const int64_t column = thread_in_grid();
  if (column >= rows.width) return;
  constexpr int kSample = 32;
  T mean = 0;
#pragma unroll
  for (int s = 0; s < kSample; ++s) mean += rows[s * rows.count / kSample][column] / kSample;
  centre[column] = mean;
}

// One block splits 16 points: a warp measures two of them, and then fills every eighth square.
template <class T>
static __global__ void __launch_bounds__(kTileThreads)
    split_rows(PooledRows<T> rows, T scale, SplitPoints<T> points) {
  __shared__ float scales[kSquare];
  __shared__ const T* starts[kSquare];
  const int64_t first = int64_t(blockIdx.x) * kSquare;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const auto centred = [&](const T* row, int64_t k) {
    return row && k < rows.width ? float((row[k] - points.centre[k]) * scale) : 0.0f;
  };
  for (int p = warp; p < kSquare; p += kTileWarps) {
    const T* row = first + p < rows.count ? rows[first + p] : nullptr;
    double norm = 0;
    for (int64_t k = lane; k < rows.width; k += kWarp) {
      const double value = centred(row, k);
      norm += value * value;
    }
    norm = warp_sum(norm);
    if (lane != 0) continue;
    const int exponent = ilogb(norm) >> 1;
    points.norms[first + p] = float(norm);
    points.units[first + p] = half_scale(exponent, -1);
    scales[p] = half_scale(exponent);
    starts[p] = row;
  }
  __syncthreads();
  const auto scaled = [&](int p, int64_t k) { return centred(starts[p], k) * scales[p]; };
  for (int64_t k = warp * kSquare; k < round_up(points.steps, 2) * kSquare;
       k += kTileWarps * kSquare) {
    if (k < points.steps * kSquare) {
      const auto value = [&](int r, int c) { return scaled(lane_row(r), k + lane_column(c)); };
      points.left.from(first, k).squares->fill(Hand::left, value);
      points.right.from(first, k).squares->fill(Hand::right, value);
    }
    if (points.by_column.squares) {
      points.by_column.from(k, first).squares->fill(
          Hand::right, [&](int r, int c) { return scaled(lane_column(c), k + lane_row(r)); });
    }
  }
}

// Fills `points` with the rows, centred and then multiplied by `scale`.
template <class T>
static void split(const Context& ctx, const PooledRows<T>& rows, T scale,
                  const SplitPoints<T>& points) {
  launch(ctx, average_spaced_rows<T>, {ceil_div(rows.width, 64), 64}, rows, points.centre);
  launch(ctx, split_rows<T>, {points.padded / kSquare, kTileThreads}, rows, scale, points);
}

}  // namespace cgl::CGL_BACKEND
