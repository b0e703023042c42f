// The filter for rows that are mostly zeros, such as bags of words: an index from each column to
// its rows finds the few products that are not zero. One thread takes one row against all later
// classes. Sums are float64, so that the many equal distances of binary rows need no second look.
#pragma once

#include <atomic>
#include <numeric>

#include "coverage/tally_cpu.h"

namespace cgl::CGL_BACKEND {

// Row i has the entries from begins[i] to ends[i], in distinct columns of any order.
template <class T>
struct CompressedRows {
  const int64_t *begins, *ends;
  const int32_t* columns;
  const T* values;
  int64_t width;

  template <class Body>
  CGL_INLINE void each(int64_t row, Body body) const {
    for (int64_t e = begins[row]; e < ends[row]; ++e) body(columns[e], values[e]);
  }

  // `spread` has a number for each column, and is all zeros before and after.
  double squared_distance(int64_t first, int64_t second, double* spread) const {
    each(first, [&](int32_t column, T value) { spread[column] = value; });
    each(second, [&](int32_t column, T value) { spread[column] -= value; });
    double total = 0;
    for (const int64_t row : {first, second}) {
      each(row, [&](int32_t column, T) { total += std::pow(std::exchange(spread[column], 0), 2); });
    }
    return total;
  }
};

// Finds the non-zeros of dense rows.
template <class T>
class Compressor {
 public:
  const int64_t capacity;

  Compressor(Workspace& workspace, DenseRows<T> rows)
      : capacity(rows.count * rows.width / 8),
        rows_(rows),
        begins_(workspace.take<int64_t>(rows.count)),
        ends_(workspace.take<int64_t>(rows.count)),
        columns_(workspace.take<int32_t>(capacity)),
        values_(workspace.take<T>(capacity)),
        uses_(workspace.take<int32_t>(rows.width)) {}

  CompressedRows<T> rows() const { return {begins_, ends_, columns_, values_, rows_.width}; }

  // Returns false if the dense filter suits these rows better, or if the entries do not fit.
  bool compress(const Context& ctx) {
    if (!looks_sparse()) return false;
    std::atomic<int64_t> used = 0;
    const int64_t width = rows_.width;
#pragma omp parallel for num_threads(ctx.threads) schedule(dynamic, 16)
    for (int64_t i = 0; i < rows_.count; ++i) {
      if (used > capacity) continue;
      const T* row = rows_[i];
      int32_t size = 0;
      for (int64_t k = 0; k < width; ++k) size += row[k] != 0;
      int64_t at = begins_[i] = used.fetch_add(size);
      ends_[i] = at + size;
      if (at + size > capacity) continue;
      for (int64_t first = 0; first < width; first += 64) {
        uint64_t bits = 0;
        for (int64_t k = first; k < std::min(first + 64, width); k += L) {
          const Vec<T> some = k + L <= width ? load(row + k) : load(row + k, width - k);
          bits |= uint64_t(lane_bits(some != 0)) << (k - first);
        }
        for (; bits; bits &= bits - 1, ++at) {
          columns_[at] = first + __builtin_ctzll(bits);
          values_[at] = row[columns_[at]];
        }
      }
    }
    return used <= capacity;
  }

 private:
  static constexpr int L = kLanes<T>;

  bool looks_sparse() {
    const int64_t sample = rows_.sample_size();
    std::fill_n(uses_, rows_.width, 0);
    for (int64_t s = 0; s < sample; ++s) {
      const T* row = rows_.sampled(s);
      for (int64_t k = 0; k < rows_.width; ++k) uses_[k] += row[k] != 0;
    }
    double shared = 0;
    for (int64_t k = 0; k < rows_.width; ++k) shared += uses_[k] * (uses_[k] - 1);
    // A pair costs the sparse filter about two cycles for each column in which both rows are
    // non-zero, and two more. The dense filter takes about three vectors of columns a cycle.
    return 2 * shared / (sample * sample) + 2 < rows_.width / (3.0 * kLanes<float>);
  }

  DenseRows<T> rows_;
  int64_t *begins_, *ends_;
  int32_t* columns_;
  T* values_;
  int32_t* uses_;
};

template <class T>
class SparseFilter {
 public:
  SparseFilter(Workspace& workspace, int threads, int64_t count, int64_t width, int64_t entries)
      : stride_(round_up(count, 32) + width),
        by_column_(workspace.take<Entry>(entries)),
        column_starts_(workspace.take<int64_t>(width + 1)),
        scratch_(workspace.take<double>(threads * stride_)),
        tally_(workspace, threads, count) {}

  void count(const Context& ctx, CompressedRows<T> rows, const Classes& classes, int64_t* counts) {
    tally_.start(classes.count, classes.squared_radius);
    index_columns(rows, classes);
#pragma omp parallel num_threads(ctx.threads)
    {
      double* scratch = scratch_ + omp_get_thread_num() * stride_;
      std::fill_n(scratch, stride_, 0);
#pragma omp for schedule(dynamic)
      for (int64_t first = 0; first < classes.count; first += kRowsAtOnce) {
        if (ctx.interrupted()) continue;
        for (int64_t i = first; i < std::min(first + kRowsAtOnce, classes.count); ++i) {
          count_row(rows, classes, i, scratch, scratch + stride_ - rows.width);
        }
      }
    }
    tally_.finish(classes, counts);
  }

 private:
  static constexpr int64_t kRowsAtOnce = 16;

  struct Entry {
    int32_t position;
    T value;
  };

  // Lists each column's positions from the last to the first, starting at column_starts_[column].
  void index_columns(CompressedRows<T> rows, const Classes& classes) {
    std::fill_n(column_starts_, rows.width + 1, 0);
    for (int64_t i = 0; i < classes.count; ++i) {
      double norm = 0;
      rows.each(classes.order[i], [&](int32_t column, double value) {
        ++column_starts_[column];
        norm += value * value;
      });
      tally_.describe(i, 1, norm, norm * (2 * rows.width + 16) * 0x1p-53 + kUnderflow);
    }
    std::partial_sum(column_starts_, column_starts_ + rows.width + 1, column_starts_);
    for (int32_t i = 0; i < classes.count; ++i) {
      rows.each(classes.order[i], [&](int32_t column, T value) {
        by_column_[--column_starts_[column]] = {i, value};
      });
    }
  }

  // `products` and `spread` are all zeros before and after.
  void count_row(CompressedRows<T> rows, const Classes& classes, int64_t i, double* products,
                 double* spread) const {
    const int64_t first = classes.ends[i], *order = classes.order;
    if (first == classes.count) return;
    rows.each(order[i], [&](int32_t column, double value) {
      const Entry* other = by_column_ + column_starts_[column];
      // The column holds position i too, which ends the loop.
      for (; other->position >= first; ++other) products[other->position] += value * other->value;
    });
    tally_.add(i, {first, classes.count}, products, 0, [&](int64_t j) {
      return rows.squared_distance(order[i], order[j], spread) < classes.squared_radius;
    });
    std::fill(products + first, products + classes.count, 0);
  }

  int64_t stride_;
  Entry* by_column_;
  int64_t* column_starts_;
  double* scratch_;  // Each thread has a number for each position, and one for each column.
  Tally<double> tally_;
};

}  // namespace cgl::CGL_BACKEND
