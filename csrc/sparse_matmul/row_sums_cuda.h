// A sparse matrix times a dense one on a GPU, with the caller's own last stage for each sum.
#pragma once

#include <algorithm>

#include "common/cuda.h"

namespace cgl::CGL_BACKEND {

inline constexpr int kMostRowWarps = 16;

template <class T>
struct SparseTimesDense {
  int64_t rows, outputs, entries;
  const int64_t* offsets;
  const int32_t* columns;
  const T *values, *dense;
  const int32_t* used;  // This is the row of `dense` for each column, or null for the same number.
};

// A block takes one row and a strip of 32 * N outputs, N to a lane. Its warps take turns at the
// entries, because a common word's row of the transpose is thousands long, and their sums are
// added in order, so the result does not depend on scheduling. It calls finish(row, output, sum).
template <class T, int N, class Finish>
__device__ void sum_row_strip(const SparseTimesDense<T>& in, Finish finish) {
  __shared__ Pack<T, N> by_warp[kMostRowWarps][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const int64_t row = blockIdx.x, strip = int64_t(blockIdx.y) * kWarp * N;
  const int64_t column = strip + lane * N, end = column < in.outputs ? in.offsets[row + 1] : 0;
  Pack<T, N> sums{};
#pragma unroll 4
  for (int64_t e = in.offsets[row] + warp; e < end; e += warps) {
    const T value = in.values[e];
    const int64_t source = in.used ? in.used[in.columns[e]] : in.columns[e];
    const auto from = *reinterpret_cast<const Pack<T, N>*>(in.dense + source * in.outputs + column);
    for (int i = 0; i < N; ++i) sums.at[i] += value * from.at[i];
  }
  by_warp[warp][lane] = sums;
  __syncthreads();
  // From here a thread has one output, so that the last stage's loads and stores are coalesced.
  if (threadIdx.x >= kWarp * N || strip + threadIdx.x >= in.outputs) return;
  T total = 0;
  for (int other = 0; other < warps; ++other) {
    total += by_warp[other][threadIdx.x / N].at[threadIdx.x % N];
  }
  finish(row, strip + threadIdx.x, total);
}

// Calls start.operator()<N>(the launch for `in` and `extra` more rows of blocks).
template <class T, class Start>
void with_row_launch(const SparseTimesDense<T>& in, int64_t extra, Start start) {
  constexpr int kWide = 16 / sizeof(T);
  const int64_t mean_length = in.entries / std::max<int64_t>(in.rows, 1), blocks = in.rows + extra;
  const int threads = kWarp * int(std::clamp<int64_t>(mean_length / 8, 4, kMostRowWarps));
  if ((uintptr_t(in.dense) | uintptr_t(in.outputs * sizeof(T))) % 16 == 0) {
    start.template operator()<kWide>({blocks, threads, 0, ceil_div(in.outputs, kWarp * kWide)});
  } else {
    start.template operator()<1>({blocks, threads, 0, ceil_div(in.outputs, kWarp)});
  }
}

template <class T, int N, class Finish>
__global__ void sum_row_strips(SparseTimesDense<T> in, Finish finish) {
  sum_row_strip<T, N>(in, finish);
}

template <class T, class Finish>
void sum_rows(const Context& ctx, const SparseTimesDense<T>& in, Finish finish) {
  with_row_launch(in, 0, [&]<int N>(Launch shape) {
    launch(ctx, sum_row_strips<T, N, Finish>, shape, in, finish);
  });
}

template <class T>
struct StoreRows {
  T* out;
  int64_t width;

  __device__ void operator()(int64_t row, int64_t column, T sum) const {
    out[row * width + column] = sum;
  }
};

}  // namespace cgl::CGL_BACKEND
