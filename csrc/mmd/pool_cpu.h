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
  int64_t count = 0;  // points; those whose weights cancel come last
  int64_t live = 0;   // columns kept
  int64_t* point_of;  // [n + m]
  const T** rows;     // [count]
  double* weights;    // [count]
  int64_t* columns;   // [live]

  Pool(Workspace& workspace, const Tensor& x, const Tensor& y)
      : n(x.shape[0]),
        m(y.shape[0]),
        width(x.shape[1]),
        point_of(workspace.take<int64_t>(n + m)),
        rows(workspace.take<const T*>(n + m)),
        weights(workspace.take<double>(n + m)),
        columns(workspace.take<int64_t>(width)),
        x_(x.data<T>()),
        y_(y.data<T>()),
        slots_(std::bit_ceil(uint64_t(2 * (n + m)))),
        table_(workspace.take<Slot>(slots_)),
        twin_(workspace.take<int64_t>(n + m)),
        shares_(workspace.take<int64_t>(n + m)),
        spread_(workspace.take<T>(round_up(width, kLanes<T>))) {}

  // False if a value is not finite.
  bool build() {
    std::fill_n(table_, slots_, Slot{0, -1});
    std::fill_n(shares_, n + m, 0);
    std::fill_n(spread_, round_up(width, kLanes<T>), 0);
    for (int64_t r = 0; r < n + m; ++r) {
      twin_[r] = first_equal_row(r, survey(row(r)));
      shares_[twin_[r]] += r < n ? m : -n;
    }
    for (const bool cancelled : {false, true}) {
      for (int64_t r = 0; r < n + m; ++r) {
        if (twin_[r] != r || (shares_[r] == 0) != cancelled) continue;
        rows[count] = row(r);
        weights[count] = shares_[r] / (double(n) * m);
        point_of[r] = count++;
      }
    }
    for (int64_t r = 0; r < n + m; ++r) point_of[r] = point_of[twin_[r]];
    for (int64_t k = 0; k < width; ++k) {
      if (std::isnan(spread_[k])) return false;
      if (spread_[k] > 0) columns[live++] = k;
    }
    if (live > width - width / 16) live = width;  // too few to pay for gathering the others
    return true;
  }

 private:
  struct Slot {
    uint32_t hash;
    int64_t row;
  };

  const T* row(int64_t r) const { return r < n ? x_ + r * width : y_ + (r - n) * width; }

  // Hashes a row, and adds to each column's spread its distance from the first row's entry: NaN
  // from a value that is not finite.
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

  const T *x_, *y_;
  int64_t slots_;
  Slot* table_;
  int64_t* twin_;    // [n + m] the first row equal to each
  int64_t* shares_;  // [n + m] weights times n m, so that they cancel exactly
  T* spread_;        // [width]
};

}  // namespace cgl::CGL_BACKEND
