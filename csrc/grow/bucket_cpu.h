// A stable, parallel counting sort of (row, column) pairs into rows.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "common/kernel.h"
#include "common/spare_memory.h"
#include "grow/rows.h"

namespace cgl::CGL_BACKEND {

// Waking the other threads costs about as much as handling this many entries.
inline constexpr int64_t kEntriesForTeam = 1 << 15;

inline constexpr int64_t kExpectAhead = 24;

inline int threads_for(const Context& ctx, int64_t entries) {
  return entries < kEntriesForTeam ? 1 : ctx.threads;
}

// The pairs are visited twice. This is `emit` the first time, and counts them.
struct Count {
  int64_t* counts;

  int64_t operator()(int64_t row, int32_t) const { return ++counts[row], -1; }
  void expect(int64_t) const {}
};

// This is `emit` the second time. It stores a pair, and returns its position.
struct Place {
  int64_t* next;
  int32_t* columns;

  int64_t operator()(int64_t row, int32_t column) const {
    const int64_t position = next[row]++;
    columns[position] = column;
    return position;
  }
  // Stores wait for their cache lines in order, so a visitor that can look ahead should say so.
  void expect(int64_t row) const { __builtin_prefetch(columns + next[row], 1); }
};

// visit(begin, end, emit) calls emit(row, column) for the pairs in that part of [0, items). Row i
// lands from out.start[i] to ends[i], after reserved[i] free entries; out.length is not written.
// Each part counts in an array of its own, so there are no more parts than pairs a row.
template <class Visit>
void bucket(const Context& ctx, int64_t items, const int32_t* reserved, Rows out, int64_t* ends,
            Visit visit) {
  const int64_t rows = out.count;
  const int parts = int(std::min<int64_t>(threads_for(ctx, items), 1 + items / (rows + 1)));
  const int threads = parts > 1 ? ctx.threads : 1;
  const Memory scratch((parts - 1) * rows * sizeof(int64_t));
  auto* others = static_cast<int64_t*>(scratch.address());
  const auto cursors = [&](int part) { return part == parts - 1 ? ends : &others[part * rows]; };

#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    std::fill_n(cursors(part), rows, 0);
    visit(items * part / parts, items * (part + 1) / parts, Count{cursors(part)});
  }
  for (int64_t row = 0, next = 0; row < rows; ++row) {
    out.start[row] = next;
    if (reserved) next += reserved[row];
    for (int part = 0; part < parts; ++part) {
      int64_t& cursor = cursors(part)[row];
      next += std::exchange(cursor, next);
    }
  }
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    visit(items * part / parts, items * (part + 1) / parts, Place{cursors(part), out.columns});
  }
}

}  // namespace cgl::CGL_BACKEND
