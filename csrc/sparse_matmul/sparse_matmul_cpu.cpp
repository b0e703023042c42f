// A row's sums stay in registers while its entries go by in order. Threads take runs of rows.
#include "common/simd.h"
#include "sparse_matmul/arguments.h"
#include "sparse_matmul/sparse_matmul.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int64_t kRunRows = 32;

// Writes Vectors vectors of a row from `column` on; of a single vector, only `count` lanes.
template <class T, int Vectors>
CGL_INLINE void sum_strip(const SparseProduct<T>& in, int64_t row, int64_t column, int count) {
  Vec<T> sums[Vectors] = {};
  for (int64_t e = in.offsets[row]; e < in.offsets[row + 1]; ++e) {
    const T* from = in.weight + in.columns[e] * in.outputs + column;
#pragma GCC unroll 16
    for (int v = 0; v < Vectors; ++v) {
      sums[v] += in.values[e] * (Vectors == 1 ? load(from, count) : load(from + v * kLanes<T>));
    }
  }
  T* to = in.out + row * in.outputs + column;
#pragma GCC unroll 16
  for (int v = 0; v < Vectors; ++v) {
    Vectors == 1 ? store(to, sums[v], count) : store(to + v * kLanes<T>, sums[v]);
  }
}

template <class T, int Vectors = kRegisters / 2>
CGL_INLINE void sum_row(const SparseProduct<T>& in, int64_t row, int64_t column = 0) {
  for (; column + Vectors * kLanes<T> <= in.outputs; column += Vectors * kLanes<T>) {
    sum_strip<T, Vectors>(in, row, column, kLanes<T>);
  }
  if (column == in.outputs) return;
  if constexpr (Vectors > 1) {
    sum_row<T, Vectors / 2>(in, row, column);
  } else {
    sum_strip<T, 1>(in, row, column, int(in.outputs - column));
  }
}

}  // namespace

void sparse_matmul(const Context& ctx, const Tensor& offsets, const Tensor& columns,
                   const Tensor& values, int64_t width, const Tensor& weight, const Tensor& out) {
  with_real(weight, [&]<class T>(T) {
    const SparseProduct<T> in(offsets, columns, values, width, weight, out);
#pragma omp parallel num_threads(ctx.threads) if ((in.entries + in.rows) * in.outputs > 1 << 16)
    {
      const FlushDenormals flush;
#pragma omp for schedule(dynamic, kRunRows) nowait
      for (int64_t row = 0; row < in.rows; ++row) sum_row(in, row);
    }
  });
}

}  // namespace cgl::CGL_BACKEND
