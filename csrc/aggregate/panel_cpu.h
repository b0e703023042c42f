// The inner loops of aggregation, on a panel: a few adjacent columns, as many as fit in registers.
#pragma once

#include <algorithm>
#include <limits>

#include "aggregate/operator.h"
#include "common/simd.h"

namespace cgl::CGL_BACKEND {

template <class S>
struct View {
  S* data;
  int64_t pitch;

  S* row(int64_t index) const { return data + index * pitch; }
};

// What a panel's rows are summed from, and what happens to the sums.
template <class S>
struct Gather {
  View<const S> in;
  const S* source_scale;  // unless `in` is packed
  const S* bias;          // or null
  int width;
  int lookahead;  // prefetch this many entries ahead, if any
};

// Consecutive rows that one thread sums.
template <class S>
struct Run {
  int64_t first;
  int count;
  const uint16_t* order;  // in which to take them
  const S* scale;
  View<S> out;
};

// One row of a panel, in registers. Where the width is no multiple of Lanes the last vector starts
// early and repeats some columns, so nothing is masked and nothing past the row is touched.
template <class S, int Lanes, int Count>
struct Line {
  using V = std::conditional_t<Lanes == 1, S, typename VectorOf<S, Lanes>::type>;
  typedef V Unaligned __attribute__((aligned(sizeof(S)), may_alias));
  static constexpr int kPitch = Lanes * Count, kLast = kPitch - Lanes;  // of a packed row
  V at[Count];

  template <class Body>
  CGL_INLINE static void each(Body body) {
#pragma GCC unroll 16
    for (int v = 0; v < Count; ++v) body(v);
  }

  // Vector v of a row whose last vector starts at `last`.
  CGL_INLINE static V read(const S* row, int v, int last) {
    return *reinterpret_cast<const Unaligned*>(row + (v == Count - 1 && v ? last : v * Lanes));
  }

  CGL_INLINE static void write(S* row, int v, int last, V value) {
    *reinterpret_cast<Unaligned*>(row + (v == Count - 1 && v ? last : v * Lanes)) = value;
  }
};

// The product, rounded. Were it fused with the addition that follows, scaling x on the way would
// give other bits than scaling it beforehand, and a Block other bits than its Graph.
template <class V, class S>
CGL_INLINE V rounded_product(V value, S factor) {
  V product = value * factor;
#if defined(__FMA__) && !defined(__clang__)  // Clang only fuses within an expression
  asm("" : "+v"(product));
#elif defined(__aarch64__) && !defined(__clang__)
  asm("" : "+w"(product));
#endif
  return product;
}

// Copies rows of x to a packed panel, gated and scaled, and leaves the gated rows' sum in `sums`.
// Either may be null.
template <class S, int Lanes, int Count>
void pack_lines(View<const S> x, View<const S> gate, const S* scale, int64_t rows, int width,
                S* panel, S* sums) {
  using L = Line<S, Lanes, Count>;
  using V = typename L::V;
  const int last = width - Lanes;
  L total{};
  for (int64_t row = 0; row < rows; ++row) {
    const S factor = panel ? scale[row] : 0;
    L::each([&](int v) {
      V value = L::read(x.row(row), v, last);
      if (gate.data) value = L::read(gate.row(row), v, last) <= 0 ? V{} : value;
      total.at[v] += value;
      if (panel) L::write(panel + row * L::kPitch, v, L::kLast, value * factor);
    });
  }
  if (sums) L::each([&](int v) { L::write(sums, v, last, total.at[v]); });
}

// Sums each row of the run in registers, entry after entry.
template <class S, int Lanes, int Count, bool Packed>
void sum_lines(const Operator& matrix, const Gather<S>& job, const Run<S>& rows) {
  using L = Line<S, Lanes, Count>;
  using V = typename L::V;
  // A long row is summed in parts, whose additions overlap, and the parts in groups, so that a
  // hub's rounding error stays small.
  constexpr int64_t kPart = 32, kGroup = 64 * kPart;
  const Operator op = matrix;
  const Gather<S> g = job;
  const Run<S> run = rows;
  const int64_t pitch = Packed ? L::kPitch : g.in.pitch;
  const int last = g.width - Lanes;
  const V least = V{} + (op.mode & kRelu ? S(0) : -std::numeric_limits<S>::infinity());
  L bias{};
  if (g.bias) L::each([&](int v) { bias.at[v] = L::read(g.bias, v, last); });

  const auto term = [&](int64_t source, int v) {
    const V value = L::read(g.in.data + source * pitch, v, Packed ? L::kLast : last);
    return Packed ? value : rounded_product(value, g.source_scale[source]);
  };
  const auto prefetch = [&](int64_t source) {
    const uintptr_t row = uintptr_t(g.in.data) + uintptr_t(source) * pitch * sizeof(S);
#pragma GCC unroll 16
    for (size_t byte = 0; byte < sizeof(L); byte += 64) __builtin_prefetch((void*)(row + byte));
    if (!Packed) __builtin_prefetch((void*)(row + g.width * sizeof(S) - 1));
  };

  for (int i = 0; i < run.count; ++i) {
    const int64_t at = run.order[i], row = run.first + at;
    const int32_t *entry = op.rows.begin(row), *stop = entry + op.rows.length[row];
    L sum{};
    if (!op.loops) {
      if (op.mode & kSelfLoops) L::each([&](int v) { sum.at[v] = term(row, v); });
    } else {
      const int32_t* neighbours = entry + op.loops[row];
      for (; op.mode & kSelfLoops && entry < neighbours; ++entry) {
        const S weight = op.loop_weight<S>(row, *entry);
        L::each([&](int v) { sum.at[v] += term(*entry, v) * weight; });
      }
      entry = neighbours;
    }
    // The pool goes on with the next rows. A guess that falls into slack only wastes a prefetch.
    const auto add = [&](L& to, const int32_t* until) {
      if (sizeof(L) >= 32 && g.lookahead && stop - op.rows.columns + g.lookahead <= op.pool) {
        for (; entry != until; ++entry) {
          prefetch(entry[g.lookahead]);
          L::each([&](int v) { to.at[v] += term(*entry, v); });
        }
      } else {
        for (; entry != until; ++entry) L::each([&](int v) { to.at[v] += term(*entry, v); });
      }
    };
    add(sum, entry + size_t(stop - entry) % kPart);
    while (entry != stop) {
      L group{};
      for (int64_t parts = std::min<int64_t>(stop - entry, kGroup) / kPart; parts > 0; --parts) {
        L part{};
        add(part, entry + kPart);
        L::each([&](int v) { group.at[v] += part.at[v]; });
      }
      L::each([&](int v) { sum.at[v] += group.at[v]; });
    }

    const S factor = run.scale[at];
    L::each([&](int v) {
      const V value = rounded_product(sum.at[v], factor) + bias.at[v];
      L::write(run.out.row(at), v, last, least > value ? least : value);  // NaN stays
    });
  }
}

template <class S>
inline constexpr int kMaxVectors = std::is_same_v<S, float> ? 8 : 2;

// The loops for one width.
template <class S>
struct PanelLoops {
  int pitch;  // of a packed row
  decltype(&pack_lines<S, 1, 1>) pack;
  decltype(&sum_lines<S, 1, 1, true>) sum_packed, sum_direct;
};

// The widest vector that fits in the width, and as few of them as cover it.
template <class S, int Lanes = kLanes<S>, int Count = 1>
PanelLoops<S> loops_for(int width) {
  if constexpr (Lanes > 1 && Count == 1) {
    if (width < Lanes) return loops_for<S, Lanes / 2>(width);
  }
  if constexpr (Lanes > 1 && Count < (Lanes == kLanes<S> ? kMaxVectors<S> : 2)) {
    if (width > Lanes * Count) return loops_for<S, Lanes, Count + 1>(width);
  }
  return {Lanes * Count, pack_lines<S, Lanes, Count>, sum_lines<S, Lanes, Count, true>,
          sum_lines<S, Lanes, Count, false>};
}

}  // namespace cgl::CGL_BACKEND
