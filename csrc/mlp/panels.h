// Matrices cut into panels as wide as the register tile, and the products that use them.
#pragma once

#include <algorithm>
#include <array>

#include "common/gemm_tile.h"
#include "common/kernel.h"

namespace cgl::CGL_BACKEND {

template <class T>
inline constexpr int64_t kPanel = kTileVectors * kLanes<T>;

// Rows worked on together: one panel of them stays in the first-level cache.
inline constexpr int64_t kBandRows = 16 * kTileRows;

// A [rows, width] matrix stored as [panel][row][Width], with zeros after its last column.
template <class T, int64_t Width = kPanel<T>>
struct Panels {
  T* data;
  int64_t rows, width;

  int64_t count() const { return ceil_div(width, Width); }
  int64_t size() const { return count() * rows * Width; }
  T* at(int64_t panel, int64_t row = 0) const { return data + (panel * rows + row) * Width; }
  Panels from_row(int64_t row) const { return {data ? at(0, row) : nullptr, rows, width}; }
  T& element(int64_t row, int64_t column) const { return at(column / Width, row)[column % Width]; }
};

// Panels that own their memory.
template <class T, int64_t Width = kPanel<T>>
struct OwnPanels : Panels<T, Width> {
  Scratch<T> memory;
  OwnPanels(int64_t rows, int64_t width)
      : Panels<T, Width>{nullptr, rows, width}, memory(this->size()) {
    this->data = memory.get();
  }
};

// The transpose of a row-major [rows, columns] matrix.
template <class T, int64_t Width = kPanel<T>>
OwnPanels<T, Width> pack_transposed(const T* matrix, int64_t rows, int64_t columns) {
  OwnPanels<T, Width> packed(columns, rows);
  std::fill_n(packed.data, packed.size(), T(0));
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) packed.element(j, i) = matrix[i * columns + j];
  }
  return packed;
}

// Copies each row i of `layer` to row probes[i] of the row-major `probed`, unless that is -1.
template <class T, int64_t Width>
void copy_probed(Panels<const T, Width> layer, int64_t rows, const int32_t* probes, T* probed) {
  for (int64_t i = 0; i < rows; ++i) {
    if (probes[i] < 0) continue;
    T* to = probed + probes[i] * layer.width;
    int64_t p = 0;
    for (; p < layer.width / Width; ++p, to += Width) {
      std::memcpy(to, layer.at(p, i), Width * sizeof(T));
    }
    std::copy_n(layer.at(p, i), layer.width % Width, to);
  }
}

// How many lanes of the vector at `column` lie inside a row of `width`.
template <class T>
CGL_INLINE int lanes_inside(int64_t column, int64_t width) {
  return int(std::clamp<int64_t>(width - column, 0, kLanes<T>));
}

// The vector at `column` of a row of `width`, with zeros past its end.
template <class T>
CGL_INLINE Vec<T> load_inside(const T* row, int64_t column, int64_t width) {
  const int count = lanes_inside<T>(column, width);
  return count ? load(row + column, count) : Vec<T>{};
}

// Copies one panel of a row-major [rows, width] matrix.
template <class T>
void pack_panel(const T* matrix, int64_t rows, int64_t width, int64_t panel, T* to) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int v = 0; v < kTileVectors; ++v, to += kLanes<T>) {
      store(to, load_inside(matrix + row * width, panel * kPanel<T> + v * kLanes<T>, width));
    }
  }
}

// Stores the part of a vector that lies inside a row of `width`.
template <class T>
CGL_INLINE void store_inside(T* row, int64_t column, int64_t width, Vec<T> v) {
  const int count = lanes_inside<T>(column, width);
  if (count == kLanes<T>) {
    store(row + column, v);
  } else if (count > 0) {
    store(row + column, v, count);
  }
}

// Calls body.operator()<Size>(first) for groups of Most, 2 or 1 items that cover 0 to count - 1.
template <int Most, class Body>
CGL_INLINE void for_groups(int64_t count, Body&& body) {
  int64_t first = 0;
  for (; first + Most <= count; first += Most) body.template operator()<Most>(first);
  for (; first + 2 <= count; first += 2) body.template operator()<2>(first);
  if (first < count) body.template operator()<1>(first);
}

// The left side of a product: element (i, k) is data[i * row + k * step].
template <class T>
struct Left {
  const T* data;
  int64_t row, step;
};

// Memory that a later product will want.
struct Upcoming {
  const void* data = nullptr;
  int64_t bytes = 0;
};

// What a product fetches, a little before each of its tiles, so that it hides the wait.
using Ahead = std::array<Upcoming, 2>;

// Starts to fetch the next of `parts` equal parts.
CGL_INLINE void fetch(Ahead& ahead, int64_t parts) {
  for (auto& [data, bytes] : ahead) {
    if (bytes == 0) continue;
    const char* next = static_cast<const char*>(data);
    for (int64_t part = ceil_div(bytes, parts); part > 0 && bytes >= 64; part -= 64) {
      __builtin_prefetch(next, 0, 2);
      next += 64, bytes -= 64;
    }
    data = next;
  }
}

// Calls finish(i, column, vector) with each vector of left [rows, depth] @ panel [depth, Width].
template <class T, int64_t Width = kPanel<T>, class Finish>
void multiply_panel(Left<T> left, int64_t rows, const T* panel, int64_t depth, Ahead next,
                    Finish finish) {
  constexpr int kVectors = std::min<int>(kTileVectors, Width / kLanes<T>);
  for_groups<kTileRows>(rows, [&]<int Rows>(int64_t first) {
    fetch(next, ceil_div(rows - first, kTileRows));
    for (int column = 0; column < Width; column += kVectors * kLanes<T>) {
      Vec<T> sums[Rows][kVectors] = {};
      gemm_tile<T>(sums, left.data + first * left.row, left.row, left.step, panel + column, Width,
                   depth);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) finish(first + r, column + v * kLanes<T>, sums[r][v]);
      }
    }
  });
}

// Adds left [rows, depth] @ panel [depth, Width] to sums, or replaces them if they are `fresh`.
template <class T, int64_t Width = kPanel<T>>
void add_product(Left<T> left, int64_t rows, const T* panel, int64_t depth, T* sums, bool fresh,
                 Ahead next = {}) {
  multiply_panel<T, Width>(left, rows, panel, depth, next, [=](int64_t i, int column, Vec<T> v) {
    T* to = sums + i * Width + column;
    store(to, fresh ? v : v + load(to));
  });
}

// out [rows, c] = left [rows, width] @ right [c, width].T. The sums run along the width, so that no
// lane idles however few the c columns are.
template <class T, int64_t Width = kPanel<T>>
void multiply_rows(Panels<const T, Width> left, int64_t rows, Panels<T, Width> right, T* out) {
  for_groups<kTileRows>(rows, [&]<int Rows>(int64_t row) {
    for_groups<kTileVectors>(right.rows, [&]<int Columns>(int64_t column) {
      Vec<T> sums[Rows][Columns] = {};
      for (int64_t panel = 0; panel < left.count(); ++panel) {
        const T *a = left.at(panel, row), *b = right.at(panel, column);
#pragma GCC unroll 1
        for (int k = 0; k < Width; k += kLanes<T>) {
#pragma GCC unroll 8
          for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
            for (int c = 0; c < Columns; ++c) {
              sums[r][c] += load(a + r * Width + k) * load(b + c * Width + k);
            }
          }
        }
      }
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
        for (int c = 0; c < Columns; ++c)
          out[(row + r) * right.rows + column + c] = sum(sums[r][c]);
      }
    });
  });
}

}  // namespace cgl::CGL_BACKEND
