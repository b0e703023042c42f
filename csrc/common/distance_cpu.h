// The distance tile on the CPU: squared distances between two ranges of one set of points.
#pragma once

#include <algorithm>
#include <utility>

#include "common/gemm_tile.h"
#include "common/workspace.h"

namespace cgl::CGL_BACKEND {

// The register tile is kStrip points, broadcast, by kGroup points in two vectors.
template <class T>
inline constexpr int kGroup = 2 * kLanes<T>;
template <class T>
inline constexpr int kStrip = std::min(kRegisters / 4, kGroup<T>);

// Columns are summed this many at a time, which keeps a group in L1 and the rounding error small.
inline constexpr int64_t kDepth = 128;

// As many doubles as a Vec<T> has lanes.
template <class T>
using Doubles = typename VectorOf<double, kLanes<T>>::type;

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// Points stored a group at a time, column by column, so that one copy serves both sides of a tile.
// The last group is filled with zeros.
template <class T>
struct Points {
  int64_t count, width;
  T* groups;  // [groups, width, kGroup]
  T* norms;   // [groups * kGroup], squared

  Points(Workspace& workspace, int64_t count, int64_t width)
      : count(count),
        width(width),
        groups(workspace.take<T>(padded() * width)),
        norms(workspace.take<T>(padded())) {}

  int64_t padded() const { return round_up(count, kGroup<T>); }

  T* at(int64_t point, int64_t column) const {
    const int64_t lane = point & (kGroup<T> - 1);
    return groups + (point - lane) * width + column * kGroup<T> + lane;
  }
};

template <int Offset, class V, size_t... Lane>
CGL_INLINE V interleave(V a, V b, std::index_sequence<Lane...>) {
  return V{(Lane % 2 ? b : a)[Offset + Lane / 2]...};
}

template <class V, int Lanes>
CGL_INLINE void transpose(V (&rows)[Lanes]) {
  constexpr std::make_index_sequence<Lanes> lanes;
#pragma GCC unroll 4
  for (int round = 1; round < Lanes; round *= 2) {
    V next[Lanes];
#pragma GCC unroll 8
    for (int r = 0; r < Lanes / 2; ++r) {
      next[2 * r] = interleave<0>(rows[r], rows[r + Lanes / 2], lanes);
      next[2 * r + 1] = interleave<Lanes / 2>(rows[r], rows[r + Lanes / 2], lanes);
    }
#pragma GCC unroll 16
    for (int r = 0; r < Lanes; ++r) rows[r] = next[r];
  }
}

// Fills the group that starts at point `first`. read(point, column, count) gives `count` columns of
// a point as a Vec<T>.
template <class T, class Read>
void pack_group(const Points<T>& points, int64_t first, Read read) {
  for (int64_t point = first; point < first + kGroup<T>; point += kLanes<T>) {
    Doubles<T> norms{};
    for (int64_t column = 0; column < points.width; column += kLanes<T>) {
      const int count = std::min<int64_t>(kLanes<T>, points.width - column);
      Vec<T> square[kLanes<T>], part{};
      for (int r = 0; r < kLanes<T>; ++r) {
        square[r] = point + r < points.count ? read(point + r, column, count) : Vec<T>{};
      }
      transpose(square);
      T* to = points.at(point, column);
      for (int c = 0; c < count; ++c) {
        store(to + c * kGroup<T>, square[c]);
        part += square[c] * square[c];
      }
      norms += __builtin_convertvector(part, Doubles<T>);
    }
    store(points.norms + point, __builtin_convertvector(norms, Vec<T>));
  }
}

enum class Form {
  product,     // |a|^2 + |b|^2 - 2 a.b: half the operations, but an error that grows with the norms
  difference,  // the sum of (a - b)^2: accurate however near the points are
};

// The most that Form::product is off by, in roundings of |a|^2 + |b|^2.
inline int64_t product_roundings(int64_t width) { return kDepth + width / kDepth + 32; }

template <Form F, class T>
CGL_INLINE void sum_columns(Vec<T> (&sums)[kStrip<T>][2], const T* a, const T* b, int64_t depth) {
  if constexpr (F == Form::product) return gemm_tile(sums, a, 1, kGroup<T>, b, kGroup<T>, depth);
  for (int64_t k = 0; k < depth; ++k, a += kGroup<T>, b += kGroup<T>) {
    const Vec<T> right[] = {load(b), load(b + kLanes<T>)};
#pragma GCC unroll 8
    for (int r = 0; r < kStrip<T>; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        const Vec<T> difference = right[v] - a[r];
        sums[r][v] += difference * difference;
      }
    }
  }
}

// out[(i - rows.begin) * stride + j - columns.begin] = the squared distance of points i and j.
// `rows` starts at a multiple of kStrip and `columns` at one of kGroup; both ends are rounded up.
// With `first_needed`, which never falls, row i may skip the columns before first_needed[i].
template <Form F, class T>
void squared_distances(const Points<T>& points, Range rows, Range columns, T* out, int64_t stride,
                       const int64_t* first_needed = nullptr) {
  for (int64_t k = 0; k == 0 || k < points.width; k += kDepth) {
    const int64_t depth = std::min(kDepth, points.width - k);
    const bool finish = F == Form::product && k + depth == points.width;
    for (int64_t j = columns.begin; j < columns.end; j += kGroup<T>) {
      for (int64_t i = rows.begin; i < rows.end; i += kStrip<T>) {
        if (first_needed && first_needed[i] >= j + kGroup<T>) break;
        // The group that comes next arrives a little with each strip.
        const bool wrap = j + kGroup<T> >= columns.end;
        const int64_t ahead = (wrap ? k + depth : k) + (i - rows.begin) % kDepth;
        if (ahead + kStrip<T> <= points.width) {
          const T* next = points.at(wrap ? columns.begin : j + kGroup<T>, ahead);
          for (int e = 0; e < kStrip<T> * kGroup<T>; e += 64 / sizeof(T))
            __builtin_prefetch(next + e, 0, 2);
        }
        Vec<T> sums[kStrip<T>][2] = {};
        sum_columns<F>(sums, points.at(i, k), points.at(j, k), depth);
        T* corner = out + (i - rows.begin) * stride + (j - columns.begin);
        const T *row_norms = points.norms + i, *column_norms = points.norms + j;
#pragma GCC unroll 8
        for (int r = 0; r < kStrip<T>; ++r) {
#pragma GCC unroll 2
          for (int v = 0; v < 2; ++v) {
            T* to = corner + r * stride + v * kLanes<T>;
            Vec<T> total = k ? load(to) + sums[r][v] : sums[r][v];
            if (finish) total = (load(column_norms + v * kLanes<T>) + row_norms[r]) - 2 * total;
            store(to, total);
          }
        }
      }
    }
  }
}

}  // namespace cgl::CGL_BACKEND
