// The few near pairs of a tile, as a list in shared memory. Hidden states nearly always have some,
// such as a node before and after the graph grew, and the rest of their tile stays on tensor cores.
#pragma once

#include "common/distance_cuda.h"

namespace cgl::CGL_BACKEND {

// Every function is called by the whole block. A thread names its pairs by a mask of
// TileShare::bit.
template <int Side>
class NearPairs {
  using Share = TileShare<float, Side>;

 public:
  // Beyond this share of a tile, summing all of its pairs from differences is quicker.
  static constexpr int kMost = Side * Side / 8;

  // Lists the pairs in order of thread, unless there are more than kMost. A block that knows it has
  // none saves the barriers by saying so.
  __device__ __forceinline__ NearPairs(uint64_t mask, int64_t row, int64_t column, bool any = true)
      : mask_(mask), row_(row), column_(column) {
    if (!any) return;
    const int own = __popcll(mask), lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    int through = own;
    for (int step = 1; step < kWarp; step *= 2) {
      const int lower = __shfl_up_sync(kAllLanes, through, step);
      if (lane >= step) through += lower;
    }
    if (lane == kWarp - 1) list().by_warp[warp] = through;
    __syncthreads();
    first_ = through - own;
    for (int w = 0; w < kTileWarps; ++w) {
      first_ += w < warp ? list().by_warp[w] : 0;
      count_ += list().by_warp[w];
    }
    each([&](int r, int c, int slot) {
      if (fit()) list().places[slot] = uint16_t(Share::row(r) * Side + Share::column(c));
    });
  }

  __device__ bool fit() const { return count_ <= kMost; }

  // Sets the listed pairs' squared distances from the rows' differences. Eight lanes take a pair.
  __device__ __forceinline__ void measure(const PooledRows<float>& rows, Share& squared) const {
    __syncthreads();
    for (int first = 0; first < count_; first += kTileThreads / 8) {
      const int slot = first + threadIdx.x / 8;
      float sum = 0;
      if (slot < count_) {
        const int place = list().places[slot];
        const float *a = rows[row_ + place / Side], *b = rows[column_ + place % Side];
#pragma unroll 8
        for (int64_t k = threadIdx.x % 8; k < rows.width; k += 8) {
          const float difference = __ldg(a + k) - __ldg(b + k);
          sum += difference * difference;
        }
      }
      for (int flip = 1; flip < 8; flip *= 2) sum += __shfl_xor_sync(kAllLanes, sum, flip);
      if (slot < count_ && threadIdx.x % 8 == 0) list().values[slot] = sum;
    }
    __syncthreads();
    each([&](int r, int c, int slot) { squared.at[r][c] = list().values[slot]; });
  }

  // Moves the listed pairs' pulls into the list, which leaves zeros for the product.
  __device__ __forceinline__ void take(Share& pulls) const {
    each([&](int r, int c, int slot) { list().values[slot] = pulls.at[r][c], pulls.at[r][c] = 0; });
  }

  // Adds pull_ij (z_i - z_j) to row i of the tile's field. Each warp owns every eighth row and goes
  // through the list in order, so the sums do not depend on scheduling.
  __device__ __forceinline__ void pull(const PooledRows<float>& rows, float* field,
                                       int64_t pitch) const {
    if (count_ == 0) return;
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    __syncthreads();
    for (int first = 0; first < count_; first += kWarp) {
      const bool own = first + lane < count_ && list().places[first + lane] / Side % 8 == warp;
      for (unsigned left = __ballot_sync(kAllLanes, own); left; left &= left - 1) {
        const int slot = first + __ffs(left) - 1, place = list().places[slot];
        const float *a = rows[row_ + place / Side], *b = rows[column_ + place % Side];
        float *to = field + place / Side * pitch, pull = list().values[slot];
#pragma unroll 4
        for (int64_t k = lane; k < rows.width; k += kWarp) {
          to[k] += pull * (__ldg(a + k) - __ldg(b + k));
        }
      }
    }
    __syncthreads();
  }

 private:
  static_assert(kTileWarps == 8);

  struct List {
    float values[kMost];
    uint16_t places[kMost];
    int by_warp[kTileWarps];
  };

  __device__ static List& list() {
    __shared__ List shared;
    return shared;
  }

  // Calls body(r, c, slot) for each of the thread's listed pairs.
  template <class Body>
  __device__ __forceinline__ void each(Body body) const {
    int slot = first_;
    Share::each([&](int r, int c) {
      if (mask_ & Share::bit(r, c)) body(r, c, slot++);
    });
  }

  uint64_t mask_;
  int64_t row_, column_;
  int first_ = 0, count_ = 0;
};

}  // namespace cgl::CGL_BACKEND
