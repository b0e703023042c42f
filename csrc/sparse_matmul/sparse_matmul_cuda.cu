#include "common/cuda.h"
#include "sparse_matmul/arguments.h"
#include "sparse_matmul/sparse_matmul.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int kMostWarps = 16;

// A block takes one row and a strip of 32 * N outputs, N to a lane. Its warps take turns at the
// entries, because a common word's row of the transpose is thousands long, and their sums are
// added in order, so the result does not depend on scheduling.
template <class T, int N>
__global__ void sum_row_strips(SparseProduct<T> in) {
  __shared__ Pack<T, N> by_warp[kMostWarps][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const int64_t row = blockIdx.x, column = (int64_t(blockIdx.y) * kWarp + lane) * N;
  const int64_t end = column < in.outputs ? in.offsets[row + 1] : 0;
  Pack<T, N> sums{};
#pragma unroll 4
  for (int64_t e = in.offsets[row] + warp; e < end; e += warps) {
    const T value = in.values[e];
    const auto from =
        *reinterpret_cast<const Pack<T, N>*>(in.weight + in.columns[e] * in.outputs + column);
    for (int i = 0; i < N; ++i) sums.at[i] += value * from.at[i];
  }
  by_warp[warp][lane] = sums;
  __syncthreads();
  if (warp > 0 || column >= in.outputs) return;
  for (int other = 1; other < warps; ++other) {
    for (int i = 0; i < N; ++i) sums.at[i] += by_warp[other][lane].at[i];
  }
  *reinterpret_cast<Pack<T, N>*>(in.out + row * in.outputs + column) = sums;
}

template <class T, int N>
void multiply(const Context& ctx, const SparseProduct<T>& in) {
  const int64_t mean_length = in.entries / std::max<int64_t>(in.rows, 1);
  const int warps = int(std::clamp<int64_t>(mean_length / 8, 4, kMostWarps));
  launch(ctx, sum_row_strips<T, N>, {in.rows, warps * kWarp, 0, ceil_div(in.outputs, kWarp * N)},
         in);
}

}  // namespace

void sparse_matmul(const Context& ctx, const Tensor& offsets, const Tensor& columns,
                   const Tensor& values, int64_t width, const Tensor& weight, const Tensor& out) {
  with_real(weight, [&]<class T>(T) {
    const SparseProduct<T> in(offsets, columns, values, width, weight, out);
    const auto bits = uintptr_t(in.weight) | uintptr_t(in.out) | uintptr_t(in.outputs * sizeof(T));
    bits % 16 == 0 ? multiply<T, 16 / sizeof(T)>(ctx, in) : multiply<T, 1>(ctx, in);
  });
}

}  // namespace cgl::CGL_BACKEND
