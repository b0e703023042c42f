// One tile of pairs, in the registers of one block: their distances, their kernel values, and the
// columns' pull on the rows. Both of its products run on tensor cores, and near pairs are mended
// one by one. A tile that is float64, or in which many pairs are near, is summed from differences
// instead, staged through shared memory.
#pragma once

#include <limits>

#include "mmd/mmd.h"
#include "mmd/near_cuda.h"

namespace cgl::CGL_BACKEND {

// One block's own sums for the rows of its tiles, padded so that a warp needs no bounds.
template <class T>
struct Field {
  T* sums;
  int64_t pitch;
  bool fresh;  // This is true while nothing has been written.

  // Every tile gives an element to the same thread, so no barrier guards it.
  template <int Side>
  __device__ __forceinline__ void add(int64_t first, const TileShare<T, Side>& tile,
                                      T factor) const {
    Pack<T, 2> old[Side / 16][Side / 32] = {};
    const auto pair = [&](int r, int c) -> Pack<T, 2>& {
      return *reinterpret_cast<Pack<T, 2>*>(sums + tile.row(r) * pitch + first + tile.column(c));
    };
    tile.each([&](int r, int c) {
      if (c % 2 == 0 && !fresh) old[r][c / 2] = pair(r, c);
    });
    tile.each([&](int r, int c) {
      old[r][c / 2].at[c % 2] += factor * tile.at[r][c];
      if (c % 2) pair(r, c - 1) = old[r][c / 2];
    });
  }
};

// How a tile's near pairs were dealt with. Only `tight` differs between the block's threads.
struct Nearness {
  bool any = false, by_differences = false;
  uint64_t tight = 0;  // This is a mask of the thread's tight pairs, without those that coincide.
};

template <class T, int Side>
struct Tile {
  using Share = TileShare<T, Side>;
  static constexpr bool kTensorCores = std::is_same_v<T, float>;
  static constexpr int kRows = Share::kRows, kColumns = Share::kColumns;

  // The pitches keep a warp's stores in different banks.
  static constexpr int kStaged = 32, kStagePitch = Side + 1, kPullPitch = Side + 4;
  static constexpr size_t kSharedBytes = (Side * kPullPitch + kStaged * kStagePitch) * sizeof(T);

  const PooledRows<T>& rows;
  const SplitPoints<T>& points;
  int64_t row, column;

  // Fills in the squared distances.
  __device__ __forceinline__ Nearness measure(Share& squared) const {
    if constexpr (!kTensorCores) {
      squared = differences();
      return {true, true};
    } else {
      squared = points.template squared_distances<Side>(row, column);
      const int real_rows = before(rows.count, row), real_columns = before(rows.count, column);
      const int diagonal = row == column ? 0 : Side;
      const auto norms_of = [&](int r, int c) {
        return points.norms[row + Share::row(r)] + points.norms[column + Share::column(c)];
      };
      uint64_t near = 0, tight = 0;
      Share::each([&](int r, int c) {
        const int i = Share::row(r), j = Share::column(c);
        const float norms = norms_of(r, c);
        const bool real = i < real_rows && j < real_columns, same = i + diagonal == j;
        // Both tests fail on what is not finite, which the differences then carry to the result.
        const bool far = same ? norms - norms == 0 : squared.at[r][c] > kNear * norms;
        if (!real || same) squared.at[r][c] = 0;
        if (real && !far) near |= Share::bit(r, c);
      });
      if (!__syncthreads_or(near != 0)) return {};
      if (const NearPairs<Side> few(near, row, column); few.fit()) {
        few.measure(rows, squared);
        Share::each([&](int r, int c) {
          if (!(near & Share::bit(r, c)) || squared.at[r][c] == 0) return;
          if (!(squared.at[r][c] >= kTight * norms_of(r, c))) tight |= Share::bit(r, c);
        });
        return {true, false, tight};
      }
      // Other pairs keep their product, so equal columns pull equally from whichever tile.
      const Share direct = differences();
      Share::each([&](int r, int c) {
        if (near & Share::bit(r, c)) squared.at[r][c] = direct.at[r][c];
      });
      return {true, true};
    }
  }

  // Replaces each squared distance with body(r, c, the pair's kernel value, its pull).
  template <class Body>
  __device__ __forceinline__ void apply(const Bandwidths<T>& kernel, Share& pairs,
                                        Body body) const {
    constexpr T kLargest = std::numeric_limits<T>::max();
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      T u[kColumns], value[kColumns] = {}, slope[kColumns] = {};
      T(&factor)[kColumns] = pairs.at[r];
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        u[c] = factor[c] > kLargest ? kLargest : factor[c];
        factor[c] = u[c] == 0 ? 0 : kernel.laplacian ? rsqrt(u[c]) : 1;
        u[c] *= factor[c];
      }
#pragma unroll 1
      for (int a = 0; a < kernel.count; ++a) {
        const T alpha = kernel.alpha(a);
#pragma unroll
        for (int c = 0; c < kColumns; ++c) {
          const T term = power_of_two(u[c] * (alpha * -Bandwidths<T>::kLog2e));
          value[c] += term;
          slope[c] += term * alpha;
        }
      }
#pragma unroll
      for (int c = 0; c < kColumns; ++c) factor[c] = body(r, c, value[c], factor[c] * slope[c]);
    }
  }

  // Subtracts the product of the pulls and the columns' points from the field. Its other part, the
  // sum of a row's pulls times z_i, is applied once at the end: each warp adds to its line of
  // `sums`.
  __device__ __forceinline__ void pull_by_product(Share& pulls, Field<T> field,
                                                  float (&sums)[4][Side]) const {
    __shared__ float largest[kTileWarps];
    const int warp = threadIdx.x / kWarp;
    float most = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float sum = 0;
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        sum += pulls.at[r][c];
        pulls.at[r][c] *= points.units[column + Share::column(c)];
        most = max(most, fabs(pulls.at[r][c]));
      }
      for (int flip = 1; flip < 4; flip *= 2) sum += __shfl_xor_sync(kAllLanes, sum, flip);
      if (threadIdx.x % 4 == 0) sums[warp / 2][Share::row(r)] += sum;
    }
    for (int flip = 1; flip < kWarp; flip *= 2) {
      most = max(most, __shfl_xor_sync(kAllLanes, most, flip));
    }
    if (threadIdx.x % kWarp == 0) largest[warp] = most;
    __syncthreads();
    for (int w = 0; w < kTileWarps; ++w) most = max(most, largest[w]);
    const float scale = half_scale(ilogb(most)), unit = half_scale(ilogb(most), -1);
    const Operand split = store_operand(pulls, scale);
    for (int64_t k = 0; k + Share::first_column() < rows.width; k += Side) {
      const Operand columns = points.by_column.from(k, column);
      field.add(k, tile_product<Side>(split, columns, Side / kSquare), -unit);
    }
  }

  // Adds the sum over j of pull_ij (z_i - z_j) to row i's field.
  __device__ __forceinline__ void pull_by_differences(const Share& pulls, Field<T> field) const {
    T *by_column = dynamic_shared<T>(), *stage = by_column + Side * kPullPitch;
    Share::each([&](int r, int c) {
      by_column[Share::column(c) * kPullPitch + Share::row(r)] = pulls.at[r][c];
    });
    for (int64_t k = 0; k < rows.width; k += Side) {
      // Columns past the width repeat the last one, and nobody reads their sums.
      const auto clamped = [&](int offset) { return k + min(offset, before(rows.width - 1, k)); };
      const bool active = k + Share::first_column() < rows.width;
      Share own, sums = {};
      Share::each([&](int r, int c) {
        own.at[r][c] = __ldg(start(Share::row(r)) + clamped(Share::column(c)));
      });
      for (int j = 0; j < before(rows.count, column); j += kStaged) {
        const int offset = threadIdx.x % Side;
#pragma unroll
        for (int e = 0; e < kStaged; e += kTileThreads / Side) {
          const int line = e + threadIdx.x / Side;
          stage[line * kStagePitch + offset] = __ldg(start(Side + j + line) + clamped(offset));
        }
        combine<kPullPitch>(
            by_column + j * kPullPitch, stage, active ? kStaged : 0,
            [&](int r, int c, T pull, T other) { sums.at[r][c] += pull * (own.at[r][c] - other); });
      }
      if (active) field.add(k, sums, 1);
    }
  }

 private:
  // Returns how many of the Side positions from `first` lie before `end`.
  __device__ static int before(int64_t end, int64_t first) {
    return int(min(end - first, int64_t(Side)));
  }

  // This table says where the tile's rows, and then its columns, start. differences() fills it in.
  __device__ static const T*& start(int point) {
    __shared__ const T* starts[2 * Side];
    return starts[point];
  }

  // For each of `lines` lines, calls body(r, c, a[line][the thread's row r], b[line][its column
  // c]).
  template <int PitchOfA, class Body>
  __device__ __forceinline__ static void combine(const T* a, const T* b, int lines, Body body) {
    __syncthreads();
#pragma unroll 4
    for (int line = 0; line < lines; ++line, a += PitchOfA, b += kStagePitch) {
      Share::each([&](int r, int c) { body(r, c, a[Share::row(r)], b[Share::column(c)]); });
    }
    __syncthreads();
  }

  // Points past the end repeat the last one, and have no weight.
  __device__ __forceinline__ Share differences() const {
    if (const int p = threadIdx.x; p < 2 * Side) {
      start(p) = rows[min((p < Side ? row : column) + p % Side, rows.count - 1)];
    }
    __syncthreads();
    T* stage = dynamic_shared<T>();  // It holds the rows' lines, and then the columns'.
    Share sums = {};
    for (int64_t first = 0; first < rows.width; first += kStaged) {
      const int lines = min(before(rows.width, first), int(kStaged));
      const int64_t k = first + min(int(threadIdx.x % kStaged), lines - 1);
#pragma unroll
      for (int e = 0; e < 2 * Side; e += kTileThreads / kStaged) {
        const int line = e / Side * kStaged + threadIdx.x % kStaged, p = threadIdx.x / kStaged;
        stage[line * kStagePitch + e % Side + p] = __ldg(start(e + p) + k);
      }
      combine<kStagePitch>(stage, stage + kStaged * kStagePitch, lines,
                           [&](int r, int c, T a, T b) { sums.at[r][c] += (a - b) * (a - b); });
    }
    return sums;
  }
};

}  // namespace cgl::CGL_BACKEND
