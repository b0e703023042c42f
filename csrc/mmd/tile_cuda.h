// One tile of pairs, in the registers of one block: their distances, their share of the value, and
// the columns' pull on the rows. Both of its products run on tensor cores, unless the tile holds a
// near pair or is float64: then they are sums of differences, staged through shared memory.
#pragma once

#include <limits>

#include "common/distance_cuda.h"
#include "mmd/mmd.h"

namespace cgl::CGL_BACKEND {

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

  // Fills in the squared distances; returns whether the tile must go by differences.
  __device__ __forceinline__ bool measure(Share& squared) const {
    if constexpr (!kTensorCores) {
      squared = differences();
      return true;
    } else {
      squared = points.template squared_distances<Side>(row, column);
      bool any_near = false;
      Share::each([&](int r, int c) {
        const int64_t i = row + Share::row(r), j = column + Share::column(c);
        const float norms = points.norms[i] + points.norms[j];
        const bool real = i < rows.count && j < rows.count;
        // Both tests fail on what is not finite, which the differences then carry to the result.
        const bool far = i == j ? norms - norms == 0 : squared.at[r][c] > kNear * norms;
        squared.at[r][c] = real && !far ? -1 : real && i != j ? squared.at[r][c] : 0;
        any_near |= real && !far;
      });
      if (!__syncthreads_or(any_near)) return false;
      // Other pairs keep their product, so equal columns pull equally from whichever tile.
      const Share direct = differences();
      Share::each([&](int r, int c) {
        if (squared.at[r][c] < 0) squared.at[r][c] = direct.at[r][c];
      });
      return true;
    }
  }

  // Returns the thread's sum of w_i w_j K_ij, and turns the squared distances into w_j pull_ij.
  __device__ __forceinline__ double weigh(const Bandwidths<T>& kernel, Share& pairs) const {
    const T of_x = T(1) / rows.n, of_y = T(-1) / (rows.count - rows.n);
    const auto weight = [&](int64_t p) { return p < rows.n ? of_x : p < rows.count ? of_y : 0; };
    constexpr T kLargest = std::numeric_limits<T>::max(), kLog2e = T(1.4426950408889634);
    double total = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      T u[kColumns], value[kColumns] = {}, slope[kColumns] = {}, weighted = 0;
      T(&factor)[kColumns] = pairs.at[r];
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        u[c] = factor[c] > kLargest ? kLargest : factor[c];
        factor[c] = u[c] == 0 ? 0 : kernel.laplacian ? rsqrt(u[c]) : 1;
        u[c] *= factor[c];
      }
#pragma unroll 1
      for (int a = 0; a < kernel.count; ++a) {
#pragma unroll
        for (int c = 0; c < kColumns; ++c) {
          const T term = exp2(u[c] * (kernel.alphas[a] * -kLog2e));
          value[c] += term;
          slope[c] += term * kernel.alphas[a];
        }
      }
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const T column_weight = weight(column + Share::column(c));
        weighted += value[c] * column_weight;
        factor[c] *= slope[c] * column_weight;
      }
      total += weighted * weight(row + Share::row(r));
    }
    return total;
  }

  // field[i] += (the sum of row i's pulls) z_i - pulls z, with the pulls split like the points.
  __device__ __forceinline__ void pull_by_product(Share& pulls, T* field, bool fresh) const {
    __shared__ float row_sums[4][Side], largest[kTileWarps];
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
      if (threadIdx.x % 4 == 0) row_sums[warp / 2][Share::row(r)] = sum;
    }
    for (int flip = 1; flip < kWarp; flip *= 2) {
      most = max(most, __shfl_xor_sync(kAllLanes, most, flip));
    }
    if (threadIdx.x % kWarp == 0) largest[warp] = most;
    __syncthreads();
    for (int w = 0; w < kTileWarps; ++w) most = max(most, largest[w]);
    const float scale = half_scale(ilogb(most)), unit = half_scale(ilogb(most), -1);
    const Operand split{dynamic_shared<SplitSquare>(), Side / kSquare};
    Share::each([&](int r, int c) {
      if (r % 2 || c % 4) return;
      split.from(Share::row(r), Share::column(c)).squares->fill([&](int down, int across) {
        return pulls.at[r + down][c + across] * scale;
      });
    });
    __syncthreads();
    for (int64_t k = 0; k + Share::first_column() < rows.width; k += Side) {
      const Share sums =
          tile_product<Side>(split, points.by_column.from(k, column), Side / kSquare);
      add_to_field(field, fresh, k, [&](int r, int c, T own) {
        const int i = Share::row(r);
        const float sum = (row_sums[0][i] + row_sums[1][i]) + (row_sums[2][i] + row_sums[3][i]);
        return sum * (own - points.centre[k + Share::column(c)]) - sums.at[r][c] * unit;
      });
    }
  }

  // field[i] += the sum over j of pull_ij (z_i - z_j).
  __device__ __forceinline__ void pull_by_differences(const Share& pulls, T* field,
                                                      bool fresh) const {
    T *by_column = dynamic_shared<T>(), *stage = by_column + Side * kPullPitch;
    Share::each([&](int r, int c) {
      by_column[Share::column(c) * kPullPitch + Share::row(r)] = pulls.at[r][c];
    });
    for (int64_t k = 0; k < rows.width; k += Side) {
      Share own, sums = {};
      Share::each(
          [&](int r, int c) { own.at[r][c] = value(row + Share::row(r), k + Share::column(c)); });
      for (int j = 0; j < Side && column + j < rows.count; j += kStaged) {
#pragma unroll 8
        for (int e = threadIdx.x; e < kStaged * Side; e += kTileThreads) {
          stage[e / Side * kStagePitch + e % Side] = value(column + j + e / Side, k + e % Side);
        }
        combine<kPullPitch>(by_column + j * kPullPitch, stage, [&](int r, int c, T pull, T other) {
          sums.at[r][c] += pull * (own.at[r][c] - other);
        });
      }
      add_to_field(field, fresh, k, [&](int r, int c, T) { return sums.at[r][c]; });
    }
  }

 private:
  __device__ __forceinline__ T value(int64_t point, int64_t k) const {
    return point < rows.count && k < rows.width ? rows[point][k] : 0;
  }

  // For each staged line, calls body(r, c, a[line][the thread's row r], b[line][its column c]).
  template <int PitchOfA, class Body>
  __device__ __forceinline__ static void combine(const T* a, const T* b, Body body) {
    __syncthreads();
#pragma unroll 4
    for (int line = 0; line < kStaged; ++line, a += PitchOfA, b += kStagePitch) {
      Share::each([&](int r, int c) { body(r, c, a[Share::row(r)], b[Share::column(c)]); });
    }
    __syncthreads();
  }

  __device__ __forceinline__ Share differences() const {
    T *of_rows = dynamic_shared<T>(), *of_columns = of_rows + kStaged * kStagePitch;
    Share sums = {};
    for (int64_t k = 0; k < rows.width; k += kStaged) {
#pragma unroll 4
      for (int e = threadIdx.x; e < kStaged * Side; e += kTileThreads) {
        const int point = e / kStaged, line = e % kStaged;
        of_rows[line * kStagePitch + point] = value(row + point, k + line);
        of_columns[line * kStagePitch + point] = value(column + point, k + line);
      }
      combine<kStagePitch>(of_rows, of_columns,
                           [&](int r, int c, T a, T b) { sums.at[r][c] += (a - b) * (a - b); });
    }
    return sums;
  }

  // Both forms give an element of the field to the same thread, so no barrier guards it.
  template <class Change>
  __device__ __forceinline__ void add_to_field(T* field, bool fresh, int64_t first,
                                               Change change) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int64_t i = row + Share::row(r);
      if (i >= rows.count) continue;
      const T* own = rows[i] + first;
      T *to = field + i * rows.width + first, sums[kColumns];
      const auto inside = [&](int c) { return first + Share::column(c) < rows.width; };
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const int k = Share::column(c);
        if (inside(c)) sums[c] = (fresh ? 0 : to[k]) + change(r, c, own[k]);
      }
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        if (inside(c)) to[Share::column(c)] = sums[c];
      }
    }
  }
};

}  // namespace cgl::CGL_BACKEND
