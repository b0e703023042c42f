// x.T @ band where most of the band is zero, as it is behind a trained ReLU. Each column of the
// band adds up the rows of x at its non-zeros, a strip of x at a time, so the sums lie transposed:
// [strip][column of the band][kStrip].
#pragma once

#include <bit>

#include "mlp/panels.h"

namespace cgl::CGL_BACKEND {

inline constexpr int64_t kSparseRows = 64;  // a bit each
inline constexpr int kStripVectors = 8;
template <class T>
inline constexpr int64_t kStrip = kStripVectors * kLanes<T>;

// Whether this beats the dense product, for x of `width` columns and this share of non-zeros.
template <class T>
bool worth_skipping(double density, int64_t width) {
  return (0.2 + 1.2 * density) * round_up(width, kStrip<T>) < width;
}

// Where the sum for a column of x and a column of the band lies.
template <class T>
int64_t transposed_place(int64_t of_x, int64_t of_band) {
  return (of_x / kStrip<T> * kPanel<T> + of_band) * kStrip<T> + of_x % kStrip<T>;
}

// Sets bit i of bits[j] where band[i, j] is not zero.
template <class T>
void find_non_zeros(const T* band, int64_t rows, uint64_t (&bits)[kPanel<T>]) {
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  std::fill_n(bits, kPanel<T>, 0);
  for (int64_t first = 0; first < rows; first += 32) {
    Vec<Word> found[kTileVectors] = {};
    Vec<Word> bit = splat(Word(1));
    for (int64_t i = first; i < std::min(first + 32, rows); ++i, bit += bit) {
      for (int v = 0; v < kTileVectors; ++v) {
        found[v] = load(band + i * kPanel<T> + v * kLanes<T>) != 0 ? found[v] | bit : found[v];
      }
    }
    Word words[kPanel<T>];
    std::memcpy(words, found, sizeof words);
    for (int j = 0; j < kPanel<T>; ++j) bits[j] |= uint64_t(words[j]) << first;
  }
}

// Adds x [rows, width].T @ band [rows, kPanel] to sums, or replaces them if they are `fresh`.
template <class T>
void add_sparse_product(const T* x, int64_t rows, int64_t width, const T* band, T* sums, bool fresh,
                        Ahead next) {
  uint64_t bits[kPanel<T>];
  find_non_zeros(band, rows, bits);
  if (fresh) std::fill_n(sums, round_up(width, kStrip<T>) * kPanel<T>, T(0));
  Vec<T> strip[kSparseRows][kStripVectors];  // aligned, and in the first-level cache
  for (int64_t column = 0; column < width; column += kStrip<T>) {
    for (int64_t i = 0; i < rows; ++i) {
      const T* const row = x + i * width;
      if (column + kStrip<T> <= width) {
        for (int v = 0; v < kStripVectors; ++v) strip[i][v] = load(row + column + v * kLanes<T>);
      } else {
        for (int v = 0; v < kStripVectors; ++v) {
          strip[i][v] = load_inside(row, column + v * kLanes<T>, width);
        }
      }
    }
    for (int j = 0; j < kPanel<T>; ++j, sums += kStrip<T>) {
      if (j % 4 == 0) fetch(next, (ceil_div(width - column, kStrip<T>) * kPanel<T> - j) / 4);
      if (bits[j] == 0) continue;
      Vec<T> total[kStripVectors] = {};
      for (uint64_t left = bits[j]; left; left &= left - 1) {
        const int i = std::countr_zero(left);
        for (int v = 0; v < kStripVectors; ++v) total[v] += band[i * kPanel<T> + j] * strip[i][v];
      }
      for (int v = 0; v < kStripVectors; ++v) {
        store(sums + v * kLanes<T>, load(sums + v * kLanes<T>) + total[v]);
      }
    }
  }
}

}  // namespace cgl::CGL_BACKEND
