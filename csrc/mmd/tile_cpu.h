// One tile of pairs: their distances, their share of the value, and their pull on both ranges.
#pragma once

#include "common/distance_cpu.h"
#include "mmd/mmd.h"

namespace cgl::CGL_BACKEND {

inline constexpr int64_t kTile = 128;

// Rows cut into slices of kGroup columns, [slices, points, kGroup]: a tile's slice stays in L1.
template <class T>
struct Slices {
  T* data;
  int64_t points;

  T* at(int64_t point, int64_t column) const {
    const int64_t lane = column & (kGroup<T> - 1);
    return data + (column - lane) * points + point * kGroup<T> + lane;
  }
};

template <class T>
struct Tile {
  const Points<T>& points;
  const Bandwidths<T>& kernel;
  const T* weights;  // 0 for padding
  Slices<T> coordinates, field;

  // Returns the sum of w_i w_j K_ij, and adds to the field of `rows`, of both ranges or of neither.
  template <int Sides>
  double run(Range rows, Range columns) const {
    alignas(64) T on_rows[kTile * kTile], on_columns[Sides == 2 ? kTile * kTile : 1];
    measure(rows, columns, on_rows);
    double total = 0;
    for (int64_t i = rows.begin, at = 0; i < rows.end; i += kStrip<T>, at += kStrip<T> * kTile) {
      total += weigh<Sides>(i, columns, on_rows + at, on_columns + (Sides == 2) * at);
    }
    if constexpr (Sides > 0) pull<Sides>(rows, columns, on_rows, on_columns);
    return total;
  }

 private:
  // Products, in growing runs of rows, until a run holds a near pair. Those come in clusters, so
  // the rest of the tile goes by differences.
  void measure(Range rows, Range columns, T* squared) const {
    for (int64_t size = kStrip<T>; rows.begin != columns.begin; size *= 3) {
      const Range run{rows.begin, std::min(rows.begin + size, rows.end)};
      squared_distances<Form::product>(points, run, columns, squared, kTile);
      if (any_near(run, columns, squared)) break;
      if (run.end == rows.end) return;
      rows.begin = run.end;
      squared += size * kTile;
    }
    squared_distances<Form::difference>(points, rows, columns, squared, kTile);
  }

  bool any_near(Range rows, Range columns, const T* squared) const {
    auto far = Vec<T>{} == 0;
    for (int64_t i = rows.begin; i < rows.end; ++i, squared += kTile) {
      for (int64_t j = 0; j < columns.size(); j += kLanes<T>) {
        const Vec<T> norms = load(points.norms + columns.begin + j) + points.norms[i];
        far &= load(squared + j) > norms * T(kNear);  // false too where a norm overflowed
      }
    }
    return sum(far) != -kLanes<T>;
  }

  // Sums a strip's kernel values, and turns its squared distances into w_j pull_ij, in place, and
  // w_i pull_ij. The strip's rows go together, which gives the exponentials independent chains.
  template <int Sides>
  double weigh(int64_t strip, Range columns, T* on_rows, T* on_columns) const {
    constexpr int kRows = kStrip<T> / 2;
    Doubles<T> total{};
    for (int64_t j = 0; j < columns.size(); j += kLanes<T>) {
      const Vec<T> column_weights = load(weights + columns.begin + j);
      Vec<T> weighted{};
      for (int first = 0; first < kStrip<T>; first += kRows) {
        Vec<T> u[kRows], value[kRows] = {}, slope[kRows] = {};
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) {
          u[r] = load(on_rows + (first + r) * kTile + j);
          if (kernel.laplacian) u[r] = square_root(u[r]);
        }
        for (int a = 0; a < kernel.count; ++a) {
#pragma GCC unroll 4
          for (int r = 0; r < kRows; ++r) {
            const Vec<T> term = exponential(u[r] * -kernel.alphas[a]);
            value[r] += term;
            slope[r] += term * kernel.alphas[a];
          }
        }
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) {
          const T row_weight = weights[strip + first + r];
          const int64_t at = (first + r) * kTile + j;
          weighted += value[r] * row_weight;
          if (Sides > 0 && kernel.laplacian) slope[r] = u[r] > 0 ? slope[r] / u[r] : Vec<T>{};
          if (Sides > 0) store(on_rows + at, slope[r] * column_weights);
          if (Sides > 1) store(on_columns + at, slope[r] * row_weight);
        }
      }
      total += __builtin_convertvector(weighted * column_weights, Doubles<T>);
    }
    return sum(total);
  }

  // A few rows' coordinates and sums stay in registers while the columns stream past. Each
  // difference serves both of its points, so near pairs lose no digits and cost nothing extra.
  template <int Sides>
  void pull(Range rows, Range columns, const T* on_rows, const T* on_columns) const {
    constexpr int kRows = kRegisters / 8, L = kLanes<T>;
    for (int64_t k = 0; k < points.width; k += kGroup<T>) {
      for (int64_t i = rows.begin; i < rows.end; i += kRows) {
        const T *row = coordinates.at(i, k), *column = coordinates.at(columns.begin, k);
        T *row_field = field.at(i, k), *column_field = field.at(columns.begin, k);
        Vec<T> own[kRows][2], sums[kRows][2] = {};
#pragma GCC unroll 8
        for (int r = 0; r < 2 * kRows; ++r) own[r / 2][r % 2] = load(row + r * L);
        const int64_t start = (i - rows.begin) * kTile;
        for (int64_t j = start; j < start + columns.size(); ++j) {
          const Vec<T> other[] = {load(column), load(column + L)};
          Vec<T> back[2];
          if constexpr (Sides == 2) back[0] = load(column_field), back[1] = load(column_field + L);
#pragma GCC unroll 4
          for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
            for (int v = 0; v < 2; ++v) {
              const Vec<T> difference = own[r][v] - other[v];
              sums[r][v] += difference * on_rows[j + r * kTile];
              if constexpr (Sides == 2) back[v] -= difference * on_columns[j + r * kTile];
            }
          }
          if constexpr (Sides == 2) store(column_field, back[0]), store(column_field + L, back[1]);
          column += kGroup<T>;
          column_field += kGroup<T>;
        }
#pragma GCC unroll 8
        for (int r = 0; r < 2 * kRows; ++r) {
          store(row_field + r * L, load(row_field + r * L) + sums[r / 2][r % 2]);
        }
      }
    }
  }
};

}  // namespace cgl::CGL_BACKEND
