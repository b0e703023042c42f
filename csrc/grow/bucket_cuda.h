// Sorts (row, column) pairs into rows on a GPU. Integer atomics decide where a row lies and the
// order in which its entries arrive; sorting each row then makes what it holds repeatable.
#pragma once

#include "grow/grid_cuda.h"
#include "grow/rows.h"

namespace cgl::CGL_BACKEND {

using Cursor = unsigned long long;

// Takes `amount` entries at the cursor for each lane of a whole warp, with one atomic.
__device__ __forceinline__ int64_t claim(Cursor* cursor, Cursor amount) {
  Cursor end = amount;
  for (int step = 1; step < kWarp; step *= 2) {
    const Cursor below = __shfl_up_sync(kAllLanes, end, step);
    if (lane_in_warp() >= step) end += below;
  }
  const Cursor base = lane_in_warp() == kWarp - 1 && end ? atomicAdd(cursor, end) : 0;
  return int64_t(__shfl_sync(kAllLanes, base, kWarp - 1) + end - amount);
}

// A whole warp copies from[i] to `to`, which may be `from`, where keep(i); it clears the flags and
// returns how many it kept.
template <class Keep>
__device__ int32_t keep_where(const int32_t* from, int64_t count, int32_t* to, Keep keep) {
  int32_t kept = 0;
  for (int64_t first = 0; first < count; first += kWarp) {
    const int64_t i = first + lane_in_warp();
    const bool wanted = i < count && keep(i);
    const int32_t id = wanted ? from[i] & ~kFlag : 0;
    const unsigned votes = __ballot_sync(kAllLanes, wanted);
    __syncwarp();
    if (wanted) to[kept + __popc(votes & ((1u << lane_in_warp()) - 1))] = id;
    __syncwarp();
    kept += __popc(votes);
  }
  return kept;
}

// Counts a pair while `columns` is null, and places it afterwards.
struct Emit {
  Cursor* cursors;
  int32_t* columns;

  __device__ void operator()(int64_t row, int32_t column) const {
    const Cursor slot = atomicAdd(cursors + row, Cursor(1));
    if (columns) columns[slot] = column;
  }
};

template <class T>
__global__ void set_to_zero(T* values, int64_t count) {
  if (thread_in_grid() < count) values[thread_in_grid()] = 0;
}

// Turns each row's count into its start. The cursor after the last row's hands out the places.
static __global__ void claim_starts(Rows out, Cursor* cursors) {
  const int64_t row = thread_in_grid();
  const int64_t start = claim(cursors + out.count, row < out.count ? cursors[row] : 0);
  if (row < out.count) cursors[row] = out.start[row] = start;
}

// A team of `threads` sorts a row and drops its repeats, in `buffer` if that is given. The network
// is bitonic with every comparison ascending, so ids past the end need not exist.
template <class Sync>
__device__ void sort_unique(Rows out, int64_t row, int64_t count, int32_t* buffer, int thread,
                            int threads, Sync sync) {
  int32_t *home = out.begin(row), *ids = buffer ? buffer : home;
  for (int64_t i = thread; buffer && i < count; i += threads) buffer[i] = home[i];
  sync();
  for (int64_t size = 2; size / 2 < count; size *= 2) {
    for (int64_t stride = size / 2; stride > 0; stride /= 2) {
      for (int64_t pair = thread;; pair += threads) {
        const int64_t i = 2 * pair - (pair & (stride - 1));
        const int64_t j = stride == size / 2 ? i ^ (size - 1) : i + stride;
        if (i >= count) break;
        if (j >= count) continue;
        const int32_t first = ids[i], second = ids[j];
        if (first > second) ids[i] = second, ids[j] = first;
      }
      sync();
    }
  }
  if (thread >= kWarp) return;
  const auto is_new = [=](int64_t i) { return i == 0 || ids[i] != ids[i - 1]; };
  const int32_t kept = keep_where(ids, count, home, is_new);
  if (thread == 0) out.length[row] = kept;
}

inline constexpr int kSortWarps = 16, kWarpBuffer = 512;

// Each warp sorts its row if that is short; then the whole block sorts each long one in turn.
static __global__ void __launch_bounds__(kSortWarps* kWarp)
    sort_rows(Rows out, const Cursor* ends) {
  __shared__ int32_t buffer[kSortWarps * kWarpBuffer];
  __shared__ int64_t counts[kSortWarps];
  const int warp = threadIdx.x / kWarp;
  const int64_t first = int64_t(blockIdx.x) * kSortWarps, row = first + warp;
  const int64_t count = row < out.count ? ends[row] - out.start[row] : 0;
  if (lane_in_warp() == 0) counts[warp] = count;
  if (row < out.count && count <= kWarpBuffer) {
    sort_unique(out, row, count, buffer + warp * kWarpBuffer, lane_in_warp(), kWarp,
                [] { __syncwarp(); });
  }
  __syncthreads();
  for (int w = 0; w < kSortWarps; ++w) {
    if (counts[w] <= kWarpBuffer) continue;
    sort_unique(out, first + w, counts[w], counts[w] <= kSortWarps * kWarpBuffer ? buffer : nullptr,
                threadIdx.x, blockDim.x, [] { __syncthreads(); });
    __syncthreads();
  }
}

// visit(emit) launches a kernel that emits every pair. Flagged columns sort first.
template <class Visit>
void bucket(const Context& ctx, Rows out, const Tensor& scratch, Visit visit) {
  auto* cursors = reinterpret_cast<Cursor*>(scratch.data<int64_t>());
  launch(ctx, set_to_zero<Cursor>, thread_each(out.count + 1), cursors, out.count + 1);
  visit(Emit{cursors, nullptr});
  launch(ctx, claim_starts, thread_each(out.count), out, cursors);
  visit(Emit{cursors, out.columns});
  launch(ctx, sort_rows, {ceil_div(out.count, kSortWarps), kSortWarps * kWarp}, out, cursors);
}

}  // namespace cgl::CGL_BACKEND
