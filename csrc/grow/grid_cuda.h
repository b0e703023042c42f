// Grids of one thread an item, or one warp a row.
#pragma once

#include "common/cuda.h"

namespace cgl::CGL_BACKEND {

inline constexpr int kRowThreads = 256;

inline Launch thread_each(int64_t items) { return {ceil_div(items, kRowThreads), kRowThreads}; }
inline Launch warp_each(int64_t rows) { return thread_each(rows * kWarp); }

__device__ __forceinline__ int64_t warp_in_grid() { return thread_in_grid() / kWarp; }
__device__ __forceinline__ int lane_in_warp() { return threadIdx.x % kWarp; }

}  // namespace cgl::CGL_BACKEND
