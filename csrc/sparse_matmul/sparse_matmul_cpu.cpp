// A row's sums stay in registers while its entries go by in order, so the time goes into fetching
// rows of the weight. Where a large weight is read many times over, a thread copies a narrow slice
// of it, which its own cache holds, and takes all rows through that. Otherwise threads take shares
// of whole rows. The choice depends on the shapes alone, so the bits do not depend on the threads.
#include <omp.h>

#include "common/simd.h"
#include "sparse_matmul/arguments.h"
#include "sparse_matmul/sparse_matmul.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int64_t kSliceBytes = 128, kLeastSlicedBytes = 2 << 20, kLeastReads = 20;

// Columns of the weight, whose row i starts at data + i * stride.
template <class T>
struct Strip {
  const T* data;
  int64_t stride;
};

// Writes Vectors vectors of a row's product; of a single vector, only `count` lanes. Ways sets of
// sums take turns at the entries, for a strip too narrow to hide the latency of an addition.
template <class T, int Vectors, int Ways = 1>
CGL_INLINE void sum_strip(const SparseProduct<T>& in, int64_t row, Strip<T> strip, T* to,
                          int count = kLanes<T>) {
  Vec<T> sums[Ways][Vectors] = {};
  const auto add = [&](int way, int64_t e) __attribute__((always_inline)) {
    const T* from = strip.data + in.columns[e] * strip.stride;
#pragma GCC unroll 16
    for (int v = 0; v < Vectors; ++v) {
      sums[way][v] +=
          in.values[e] * (Vectors == 1 ? load(from, count) : load(from + v * kLanes<T>));
    }
  };
  int64_t e = in.offsets[row];
  for (; e + Ways <= in.offsets[row + 1]; e += Ways) {
    for (int way = 0; way < Ways; ++way) add(way, e + way);
  }
  for (; Ways > 1 && e < in.offsets[row + 1]; ++e) add(0, e);
#pragma GCC unroll 16
  for (int v = 0; v < Vectors; ++v) {
    for (int way = 1; way < Ways; ++way) sums[0][v] += sums[way][v];
    Vectors == 1 ? store(to, sums[0][v], count) : store(to + v * kLanes<T>, sums[0][v]);
  }
}

// The outputs from `column` on, in the widest strips that fit.
template <class T, int Vectors = kRegisters / 2>
CGL_INLINE void sum_row(const SparseProduct<T>& in, int64_t row, int64_t column = 0) {
  T* const to = in.out + row * in.outputs;
  for (; column + Vectors * kLanes<T> <= in.outputs; column += Vectors * kLanes<T>) {
    sum_strip<T, Vectors>(in, row, {in.weight + column, in.outputs}, to + column);
  }
  if (column == in.outputs) return;
  if constexpr (Vectors > 1) {
    sum_row<T, Vectors / 2>(in, row, column);
  } else {
    sum_strip<T, 1>(in, row, {in.weight + column, in.outputs}, to + column, in.outputs - column);
  }
}

// Where a share of the rows starts. Shares are of equal work, a row costing as much as two entries.
template <class T>
int64_t first_row(const SparseProduct<T>& in, int64_t share, int64_t shares) {
  const int64_t work = (in.entries + 2 * in.rows) * share / shares;
  const auto before = [&](const int64_t& start) {
    return start + 2 * (&start - in.offsets) < work;
  };
  return std::partition_point(in.offsets, in.offsets + in.rows, before) - in.offsets;
}

template <class T>
void by_rows(const Context& ctx, const SparseProduct<T>& in) {
#pragma omp parallel num_threads(ctx.threads) if ((in.entries + in.rows) * in.outputs > 1 << 16)
  {
    const FlushDenormals flush;
    const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
    const int64_t end = first_row(in, thread + 1, threads);
    for (int64_t row = first_row(in, thread, threads); row < end; ++row) sum_row(in, row);
  }
}

template <class T>
void by_slices(const Context& ctx, const SparseProduct<T>& in) {
  constexpr int kVectors = kSliceBytes / kVectorBytes, kWidth = kSliceBytes / sizeof(T);
  // Rows are only shared out when there are more threads than slices.
  const int64_t slices = in.outputs / kWidth, shares = std::max<int64_t>(ctx.threads / slices, 1);
  const Scratch<T> copies(ctx.threads * in.width * kWidth);
#pragma omp parallel num_threads(ctx.threads)
  {
    const FlushDenormals flush;
    T* const copy = copies.get() + omp_get_thread_num() * in.width * kWidth;
#pragma omp for nowait
    for (int64_t job = 0; job < slices * shares; ++job) {
      const int64_t column = job / shares * kWidth, share = job % shares;
      for (int64_t i = 0; i < in.width; ++i) {
        __builtin_prefetch(in.weight + std::min(i + 16, in.width - 1) * in.outputs + column);
        std::memcpy(copy + i * kWidth, in.weight + i * in.outputs + column, kSliceBytes);
      }
      const int64_t end = first_row(in, share + 1, shares);
      for (int64_t row = first_row(in, share, shares); row < end; ++row) {
        const T* const ahead = in.out + std::min(row + 4, end - 1) * in.outputs + column;
        __builtin_prefetch(ahead, 1), __builtin_prefetch(ahead + kWidth / 2, 1);
        sum_strip < T, kVectors,
            kVectors<8 ? 2 : 1>(in, row, {copy, kWidth}, in.out + row * in.outputs + column);
      }
    }
  }
}

}  // namespace

void sparse_matmul(const Context& ctx, const Tensor& offsets, const Tensor& columns,
                   const Tensor& values, int64_t width, const Tensor& weight, const Tensor& out) {
  with_real(weight, [&]<class T>(T) {
    const SparseProduct<T> in(offsets, columns, values, width, weight, out);
    const int64_t row_bytes = in.outputs * sizeof(T);
    const bool sliced = row_bytes % kSliceBytes == 0 && width * row_bytes >= kLeastSlicedBytes &&
                        in.entries >= kLeastReads * width;
    sliced ? by_slices(ctx, in) : by_rows(ctx, in);
  });
}

}  // namespace cgl::CGL_BACKEND
