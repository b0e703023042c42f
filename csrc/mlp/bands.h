// How threads share the rows of a product. Forward, each takes bands of rows. Backward, each takes
// some panels over a chunk of rows; the chunks depend on the row count alone and are added in
// order, so the bits do not depend on the threads.
#pragma once

#include <omp.h>

#include <bit>

#include "common/shape.h"
#include "mlp/sparse_band.h"

namespace cgl::CGL_BACKEND {

inline constexpr int64_t kLeastChunkRows = 1024, kMostChunks = 16;

// A row-major input [rows, width].
template <class T>
struct Input {
  const T* data;
  int64_t rows, width;

  explicit Input(const Tensor& x) : data(x.data<T>()), rows(x.shape[0]), width(x.shape[1]) {
    expect_dims(x, "x", 2);
  }
  const T* row(int64_t i) const { return data + i * width; }

  // Share `part` of `parts` of the `count` rows from `first`.
  Upcoming share(int64_t first, int64_t count, int64_t part, int64_t parts) const {
    const int64_t begin = std::min(rows, first + count * part / parts);
    const int64_t end = std::min(rows, first + count * (part + 1) / parts);
    return {row(begin), (end - begin) * width * int64_t(sizeof(T))};
  }

  int threads(const Context& ctx, int64_t outputs) const {
    return (rows + kTileRows) * (width + 8) * (outputs + 8) < 1 << 20 ? 1 : ctx.threads;
  }
};

// Packs w [d, h] and calls body(packed w, thread, first row, rows) for each band of rows.
template <class T, class Body>
void for_bands(int threads, const Input<T>& x, const T* w, int64_t h, Body body) {
  const OwnPanels<T> packed(w ? x.width : 0, h);
  const int64_t bands = round_up(ceil_div(x.rows, kBandRows), threads);
  const int64_t size = bands ? round_up(ceil_div(x.rows, bands), kTileRows) : 1;
#pragma omp parallel num_threads(threads)
  {
    const FlushDenormals flush;
#pragma omp for
    for (int64_t p = 0; p < packed.count(); ++p) pack_panel(w, packed.rows, h, p, packed.at(p));
#pragma omp for schedule(guided) nowait
    for (int64_t first = 0; first < x.rows; first += size) {
      body(packed, omp_get_thread_num(), first, std::min(size, x.rows - first));
    }
  }
}

// The share of non-zeros in a few evenly spaced rows; at(row, column) gives a vector of one.
template <class T, class At>
double sampled_density(int64_t rows, int64_t width, At at) {
  const int64_t taken = std::min<int64_t>(rows, 32);
  Vec<T> found{};
  for (int64_t i = 0; i < taken; ++i) {
    for (int64_t column = 0; column < width; column += kLanes<T>) {
      found += at(rows * i / taken, column) != 0 ? splat(T(1)) : Vec<T>{};
    }
  }
  return sum(found) / std::max<double>(taken * width, 1);
}

// Sums a [d + extra, h] matrix over the rows of x. For each band and panel,
//   fill(panel, first row, rows, band [rows, kPanel], extra sums [extra, kPanel], is first)
// writes a band, with about this density of non-zeros, and returns what it will read next, and
// x.T @ band is added to the first d rows. Then finish(row, column, vector) gets the total.
template <class T, class Fill, class Finish>
void sum_bands(int threads, const Input<T>& x, int64_t extra, int64_t h, double density, Fill fill,
               Finish finish) {
  const bool sparse = x.rows >= 4 * kSparseRows && worth_skipping<T>(density, x.width);
  const int64_t size = sparse ? kSparseRows : kBandRows, d = x.width;
  const int64_t padded = sparse ? round_up(d, kStrip<T>) : d, height = padded + extra;
  const int64_t panels = ceil_div(h, kPanel<T>);
  const int64_t chunks =
      std::bit_floor(uint64_t(std::clamp<int64_t>(x.rows / kLeastChunkRows, 1, kMostChunks)));
  // A chunk's panels are only split when threads would idle: each group reads the rows again.
  const int64_t groups = std::min(panels, ceil_div(threads, chunks));
  const OwnPanels<T> partials(chunks * height, h), bands(kBandRows, threads * kPanel<T>);
#pragma omp parallel num_threads(threads)
  {
    const FlushDenormals flush;
    T* const band = bands.at(omp_get_thread_num());
#pragma omp for schedule(dynamic)
    for (int64_t job = 0; job < chunks * groups; ++job) {
      const int64_t chunk = job / groups, group = job % groups;
      const int64_t begin = x.rows * chunk / chunks, end = x.rows * (chunk + 1) / chunks;
      const int64_t low = panels * group / groups, high = panels * (group + 1) / groups;
      // An empty input has one empty band, which zeroes the sums.
      for (int64_t first = begin; first < std::max<int64_t>(end, 1); first += size) {
        const int64_t rows = std::min(size, end - first);
        const bool fresh = first == begin;
        for (int64_t p = low; p < high; ++p) {
          T* const sums = partials.at(p, chunk * height);
          const Ahead next{fill(p, first, rows, band, sums + padded * kPanel<T>, fresh),
                           x.share(first + rows, size, p - low, high - low)};
          sparse ? add_sparse_product(x.row(first), rows, d, band, sums, fresh, next)
                 : add_product<T>({x.row(first), 1, d}, d, band, rows, sums, fresh, next);
        }
      }
    }
#pragma omp for nowait
    for (int64_t p = 0; p < panels; ++p) {
      T* const total = partials.at(p);
      for (int64_t chunk = 1; chunk < chunks; ++chunk) {
        const T* const part = partials.at(p, chunk * height);
        for (int64_t i = 0; i < height * kPanel<T>; ++i) total[i] += part[i];
      }
      for (int64_t column = 0; column < kPanel<T>; column += kLanes<T>) {
        for (int64_t row = 0; row < d + extra; ++row) {
          Vec<T> v = load(total + (row < d ? row : row - d + padded) * kPanel<T> + column);
          if (sparse && row < d) {
            const T* const from = total + transposed_place<T>(row, column);
            for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = from[lane * kStrip<T>];
          }
          finish(row, p * kPanel<T> + column, v);
        }
      }
    }
  }
}

}  // namespace cgl::CGL_BACKEND
