// The pooled rows of x and y, without the work that cannot change the result: equal rows become
// one point with their summed weight, and columns that are the same in every row are left out.
// Hidden states have many of both: nodes that a new batch did not reach, and dead units.
#pragma once

#include <algorithm>
#include <bit>

#include "common/simd.h"
#include "common/workspace.h"

namespace cgl::CGL_BACKEND {

template <class T>
class Pool {
 public:
  const int64_t n, m, width;
  int64_t count = 0;     // This many points remain.
  int64_t weighted = 0;  // This many have weight. Those whose weights cancel come after them.
  int64_t live = 0;      // This many columns remain.
  int64_t* point_of;     // [n + m]
  double* weights;       // [count]

  Pool(Workspace& workspace, int64_t n, int64_t m, int64_t width)
      : n(n),
        m(m),
        width(width),
        point_of(workspace.take<int64_t>(n + m)),
        weights(workspace.take<double>(n + m)),
        rows_(workspace.take<const T*>(n + m)),
        columns_(workspace.take<int32_t>(width)),
        slots_(std::bit_ceil(uint64_t(2 * (n + m)))),
        table_(workspace.take<Slot>(slots_)),
        twin_(workspace.take<int64_t>(n + m)),
        shares_(workspace.take<int64_t>(n + m)),
        spread_(workspace.take<T>(round_up(width, kLanes<T>))) {}

  // Returns false if a value is not finite. Equal rows stay apart unless `merge`.
  bool build(const T* x, const T* y, bool merge) {
    x_ = x, y_ = y;
    std::fill_n(table_, slots_, Slot{0, -1});
    std::fill_n(shares_, n + m, 0);
    std::fill_n(spread_, round_up(width, kLanes<T>), 0);
    for (int64_t r = 0; r < n + m; ++r) {
      const uint32_t hash = survey(row(r));
      twin_[r] = merge ? first_equal_row(r, hash) : r;
      shares_[twin_[r]] += r < n ? m : -n;
    }
    for (const bool cancelled : {false, true}) {
      for (int64_t r = 0; r < n + m; ++r) {
        if (twin_[r] != r || (shares_[r] == 0) != cancelled) continue;
        rows_[count] = row(r);
        weights[count] = shares_[r] / (double(n) * m);
        point_of[r] = count++;
      }
      if (!cancelled) weighted = count;
    }
    for (int64_t r = 0; r < n + m; ++r) point_of[r] = point_of[twin_[r]];
    for (int64_t k = 0; k < width; ++k) {
      if (std::isnan(spread_[k])) return false;
      if (spread_[k] > 0) columns_[live++] = k;
    }
    if (live > width - width / 16) live = width;  // So few do not pay for gathering the others.
    return true;
  }

  void copy_live_columns(int64_t point, T* to) const {
    const T* from = rows_[point];
    if (live == width) return void(std::copy_n(from, width, to));
    for (int64_t k = 0; k < live; ++k) to[k] = from[columns_[k]];
  }

  void add_to_live_columns(const T* from, T factor, T* to) const {
    if (live == width) {
      for (int64_t k = 0; k < width; ++k) to[k] += factor * from[k];
    } else {
      for (int64_t k = 0; k < live; ++k) to[columns_[k]] += factor * from[k];
    }
  }

 private:
  struct Slot {
    uint32_t hash;
    int64_t row;
  };

  const T* row(int64_t r) const { return r < n ? x_ + r * width : y_ + (r - n) * width; }

  // Hashes a row, and adds to each column's spread its distance from the first row's entry. A value
  // that is not finite makes the spread NaN.
  uint32_t survey(const T* values) {
    using Words = Vec<uint32_t>;
    const T* first = x_;
    T* spread = spread_;
    Words hash{}, position;
    for (int lane = 0; lane < kLanes<uint32_t>; ++lane) position[lane] = lane * 0x9e3779b9u;
    for (int64_t k = 0; k < width; k += kLanes<T>, position += 0x7f4a7c15u) {
      const int lanes = std::min<int64_t>(kLanes<T>, width - k);
      const Vec<T> v = load(values + k, lanes), step = v - load(first + k, lanes);
      store(spread + k, load(spread + k) + ((step < 0 ? -step : step) + (v - v)));
      Words mixed = Words(v) + position;
      mixed = (mixed ^ mixed >> 16) * 0x85ebca6bu;
      hash += (mixed ^ mixed >> 13) * 0xc2b2ae35u;
    }
    const uint32_t total = sum(hash);
    return total ^ total >> 16;
  }

  int64_t first_equal_row(int64_t r, uint32_t hash) {
    for (uint64_t at = hash;; ++at) {
      Slot& slot = table_[at & (slots_ - 1)];
      if (slot.row < 0) return (slot = {hash, r}).row;
      if (slot.hash == hash && (!width || !std::memcmp(row(r), row(slot.row), width * sizeof(T)))) {
        return slot.row;
      }
    }
  }

  const T *x_ = nullptr, *y_ = nullptr;
  const T** rows_;    // [count]
  int32_t* columns_;  // [live]
  int64_t slots_;
  Slot* table_;
  int64_t* twin_;    // This holds, for each row, the first row that equals it.
  int64_t* shares_;  // These are the rows' weights times n m, so that they cancel exactly.
  T* spread_;        // [width]
};

}  // namespace cgl::CGL_BACKEND
