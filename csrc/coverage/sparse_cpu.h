// The filter for rows that are mostly zeros, such as bags of words: an index from each column to
// its rows finds the few products that are not zero. One thread takes one row against all later
// classes. Sums are float64, so that the many equal distances of binary rows need no second look.
#pragma once

#include <atomic>
#include <numeric>

#include "coverage/tally_cpu.h"

namespace cgl::CGL_BACKEND {

template <class T>
class SparseFilter {
 public:
  SparseFilter(Workspace& workspace, int threads, int64_t count, int64_t width)
      : capacity_(count * width / 8),
        by_row_(workspace.take<Entry>(capacity_)),
        by_column_(workspace.take<Entry>(capacity_)),
        rows_(workspace.take<Range>(count)),
        column_starts_(workspace.take<int64_t>(width + 1)),
        norms_(workspace.take<double>(count)),
        products_(workspace.take<double>(threads * count)),
        tally_(workspace, threads, count) {}

  // False, with nothing counted, if the dense filter suits these rows better.
  bool count(const Context& ctx, const Classes<T>& classes, int64_t* counts) {
    if (!looks_sparse(classes) || !compress(ctx, classes)) return false;
    index_columns(classes);
    tally_.start(norms_, (2 * classes.width + 8) * 0x1p-53, classes.squared_radius);
#pragma omp parallel num_threads(ctx.threads)
    {
      double* products = products_ + omp_get_thread_num() * classes.count;
      std::fill_n(products, classes.count, 0);
#pragma omp for schedule(dynamic)
      for (int64_t first = 0; first < classes.count; first += kRowsAtOnce) {
        if (ctx.interrupted()) continue;
        for (int64_t i = first; i < std::min(first + kRowsAtOnce, classes.count); ++i) {
          count_row(classes, i, products);
        }
      }
    }
    tally_.finish(classes, counts);
    return true;
  }

 private:
  static constexpr int64_t kRowsAtOnce = 16, kPairsAtOnce = 512;

  struct Entry {
    int32_t index;
    T value;
  };

  // Compares a pair's cost, in cycles, on a sample: about two for each column where both rows are
  // non-zero, against the dense product's two vectors a cycle.
  bool looks_sparse(const Classes<T>& classes) {
    const int64_t sample = classes.sample_size();
    std::fill_n(column_starts_, classes.width, 0);
    for (int64_t s = 0; s < sample; ++s) {
      const T* row = classes.sampled_row(s);
      for (int64_t k = 0; k < classes.width; ++k) column_starts_[k] += row[k] != 0;
    }
    double shared = 0;
    for (int64_t k = 0; k < classes.width; ++k)
      shared += column_starts_[k] * (column_starts_[k] - 1);
    return 2 * shared / (sample * sample) + 2 < classes.width / (2.0 * kLanes<float>);
  }

  // False if the entries do not fit.
  bool compress(const Context& ctx, const Classes<T>& classes) {
    std::atomic<int64_t> used = 0;
    const int64_t width = classes.width;
#pragma omp parallel for num_threads(ctx.threads) schedule(dynamic, kRowsAtOnce)
    for (int64_t i = 0; i < classes.count; ++i) {
      if (used > capacity_) continue;
      const T* row = classes.row(i);
      int32_t size = 0;
      for (int64_t k = 0; k < width; ++k) size += row[k] != 0;
      const int64_t begin = used.fetch_add(size);
      if (begin + size > capacity_) continue;
      Entry* to = by_row_ + begin;
      double norm = 0;
      for (int64_t k = 0; k < width; k += 32) {
        for (uint32_t bits = non_zero(row + k, width - k); bits; bits &= bits - 1) {
          const int32_t column = k + __builtin_ctz(bits);
          *to++ = {column, row[column]};
          norm += double(row[column]) * row[column];
        }
      }
      rows_[i] = {begin, begin + size};
      norms_[i] = norm;
    }
    return used <= capacity_;
  }

  // One bit for each of the first 32 values.
  static CGL_INLINE uint32_t non_zero(const T* values, int64_t count) {
    using Bits = decltype(Vec<T>{} != 0);
    Bits lane_bits, bits{};
    for (int lane = 0; lane < kLanes<T>; ++lane) lane_bits[lane] = 1 << lane;
    for (int k = 0; k < 32 && k < count; k += kLanes<T>) {
      const Vec<T> some =
          count >= 32 ? load(values + k) : load(values + k, std::min<int>(count - k, kLanes<T>));
      bits |= (some != 0) & (lane_bits << k);
    }
    return sum(bits);
  }

  // Lists each column's positions from the last to the first; column k starts at column_starts_[k].
  void index_columns(const Classes<T>& classes) {
    std::fill_n(column_starts_, classes.width + 1, 0);
    const auto each_entry = [&](auto body) {
      for (int64_t i = 0; i < classes.count; ++i) {
        for (int64_t e = rows_[i].begin; e < rows_[i].end; ++e) body(int32_t(i), by_row_[e]);
      }
    };
    each_entry([&](int32_t, Entry entry) { ++column_starts_[entry.index]; });
    std::partial_sum(column_starts_, column_starts_ + classes.width + 1, column_starts_);
    each_entry([&](int32_t i, Entry entry) {
      by_column_[--column_starts_[entry.index]] = {i, entry.value};
    });
  }

  // `products` is all zeros before and after.
  void count_row(const Classes<T>& classes, int64_t i, double* products) const {
    const int64_t first = classes.ends[i];
    if (first == classes.count) return;
    for (int64_t e = rows_[i].begin; e < rows_[i].end; ++e) {
      const double value = by_row_[e].value;
      const Entry* other = by_column_ + column_starts_[by_row_[e].index];
      // The column holds position i too, which ends the loop.
      for (; other->index >= first; ++other) products[other->index] += value * other->value;
    }
    const double norm = norms_[i];
    for (int64_t j = first; j < classes.count; j += kPairsAtOnce) {
      const int64_t size = std::min(kPairsAtOnce, classes.count - j);
      double squared[kPairsAtOnce];
      for (int64_t p = 0; p < size; ++p) squared[p] = norm + norms_[j + p] - 2 * products[j + p];
      std::fill_n(products + j, size, 0);
      tally_.add(classes, i, {j, j + size}, squared);
    }
  }

  int64_t capacity_;
  Entry *by_row_, *by_column_;
  Range* rows_;
  int64_t* column_starts_;
  double *norms_, *products_;
  Tally<double> tally_;
};

}  // namespace cgl::CGL_BACKEND
