// One tile of pairs: their share of the value, and their pull on both ranges of points. The pulls
// form a matrix, whose products with the points give both ranges' fields.
#pragma once

#include "mmd/points_cpu.h"

namespace cgl::CGL_BACKEND {

template <class T>
struct Tile {
  const Points<T>& points;
  const Bandwidths<T>& kernel;
  const T* weights;  // The points that fill up the last step have none.
  T boosts[2];       // These multiply the pairs within x and within y, for the unbiased estimate.
  T* field;          // [padded, pitch]

  // Returns the sum of w_i w_j K_ij, and adds to the field of neither range, of `rows`, or of both.
  template <int Sides>
  double run(Range rows, Range columns) const {
    // Element (i, j) is w_j pull_ij in the first matrix and w_i pull_ij in the second.
    alignas(64) T on_rows[kTile * kTile], on_columns[Sides == 2 ? kTile * kTile : 1];
    alignas(64) T row_sums[kTile], column_sums[kTile] = {};
    const int64_t span = round_up(round_up(columns.size(), kStrip), kGroup<T>);
    const Range wide{columns.begin, columns.begin + span};
    double total = 0;
    bool crowded = false;
    for (int64_t r = 0; r < rows.size(); r += kStrip) {
      const int64_t strip = rows.begin + r;
      T *forth = on_rows + r * kTile, *back = on_columns + (Sides == 2) * r * kTile;
      int tight[kStrip * kTile], count = 0;
      points.measure(strip, wide, forth, crowded,
                     [&](int i, int j) { tight[count++] = i * kTile + j; });
      total += weigh<Sides>(strip, wide, forth, back);
      if constexpr (Sides == 0) continue;
      for (int e = 0; e < count; ++e) {
        const int64_t at = tight[e], i = strip + at / kTile, j = columns.begin + at % kTile;
        if (i != j) pull_by_difference(i, j, forth[at]);
        forth[at] = 0;
        if constexpr (Sides == 2) pull_by_difference(j, i, std::exchange(back[at], 0));
      }
      for (int i = 0; i < kStrip; ++i) {
        Vec<T> across{};
        for (int64_t j = 0; j < span; j += L) {
          across += load(forth + i * kTile + j);
          if (Sides == 2)
            store(column_sums + j, load(column_sums + j) + load(back + i * kTile + j));
        }
        row_sums[r + i] = sum(across);
      }
    }
    if constexpr (Sides > 0) pull_by_product<kTile, 1>(rows, columns, on_rows, row_sums);
    if constexpr (Sides > 1) pull_by_product<1, kTile>(columns, rows, on_columns, column_sums);
    return total;
  }

 private:
  static constexpr int L = kLanes<T>;

  // Returns a strip's share of the value, and replaces its squared distances with weighted pulls.
  template <int Sides>
  double weigh(int64_t strip, Range columns, T* on_rows, T* on_columns) const {
    Vec<T> total{};
    for (int64_t j = 0; j < columns.size(); j += L) {
      const Vec<T> column_weights = load(weights + columns.begin + j);
      KernelTerms<T> terms(kernel, on_rows + j);
      if (boosts[0] != 1) boost(strip, column_weights, terms);
      Vec<T> weighted{};
#pragma GCC unroll 12
      for (int r = 0; r < kStrip; ++r) {
        const T row_weight = weights[strip + r];
        weighted += terms.values[r] * row_weight;
        if (Sides > 0) store(on_rows + r * kTile + j, terms.pulls[r] * column_weights);
        if (Sides > 1) store(on_columns + r * kTile + j, terms.pulls[r] * row_weight);
      }
      total += weighted * column_weights;
    }
    return sum(total);
  }

  // The sign of a point's weight tells which sample it is from.
  CGL_INLINE void boost(int64_t strip, Vec<T> column_weights, KernelTerms<T>& terms) const {
#pragma GCC unroll 12
    for (int r = 0; r < kStrip; ++r) {
      const T weight = weights[strip + r];
      const Vec<T> factor = column_weights * weight > 0 ? splat(boosts[weight < 0]) : splat(T(1));
      terms.values[r] *= factor, terms.pulls[r] *= factor;
    }
  }

  void pull_by_difference(int64_t point, int64_t other, T pull) const {
    const T *own = points.given(point), *far = points.given(other);
    const int64_t pitch = points.pitch();
    T* to = field + point * pitch;
    for (int64_t k = 0; k < pitch; k += L) {
      store(to + k, load(to + k) + (load(own + k) - load(far + k)) * pull);
    }
  }

  // Adds sums[i] z_i - (the sum over j of pull_ij z_j) to the field of each point i of `own`, where
  // pull_ij is pulls[i * OwnStep + j * OtherStep]. A strip's pulls stay in the first-level cache
  // while the other points' slices stream past.
  template <int64_t OwnStep, int64_t OtherStep>
  void pull_by_product(Range own, Range others, const T* pulls, const T* sums) const {
    const int64_t pitch = points.pitch(), width = points.width;
    for (int64_t i = own.begin; i < own.end; i += kStrip, pulls += kStrip * OwnStep) {
      const auto add = [&]<int Vectors>(int64_t k) {
        T* to = field + i * pitch + k;
        const T *centred = points.slice(i, k), *right = points.slice(others.begin, k);
        for (int r = 0; r < kStrip; ++r) {
          __builtin_prefetch(to + r * pitch, 1);
          __builtin_prefetch(centred + r * kGroup<T>);
        }
        Vec<T> pulled[kStrip][Vectors] = {};
        gemm_tile(pulled, pulls, OwnStep, OtherStep, right, kGroup<T>, others.size());
#pragma GCC unroll 24
        for (int e = 0; e < kStrip * Vectors; ++e) {
          const int r = e / Vectors, v = e % Vectors;
          const Vec<T> held = load(centred + r * kGroup<T> + v * L) * sums[i - own.begin + r];
          store(to + r * pitch + v * L, load(to + r * pitch + v * L) + (held - pulled[r][v]));
        }
      };
      for (int64_t k = 0; k < width; k += kGroup<T>) {
        k + L < width ? add.template operator()<2>(k) : add.template operator()<1>(k);
      }
    }
  }
};

}  // namespace cgl::CGL_BACKEND
