// The inner loops of aggregation, on a panel: a few adjacent columns, as many as fit in registers.
#pragma once

#include <algorithm>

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
  const S* source_scale;  // null if `in` is scaled already
  const S* row_scale;
  const S* bias;  // or null
  int width;
  int last;       // where the last vector of a row of `in` starts
  int lookahead;  // prefetch this many entries ahead, if any
};

// One row of a panel, in registers. Where the width is no multiple of Lanes the last vector starts
// early and repeats some columns, so nothing is masked and nothing past the row is touched.
template <class S, int Lanes, int Count>
struct Line {
  using V = typename VectorOf<S, Lanes>::type;
  static constexpr int kPitch = Lanes * Count, kLast = kPitch - Lanes;
  V at[Count];

  template <class Body>
  CGL_INLINE static void each(Body body) {
#pragma GCC unroll 16
    for (int v = 0; v < Count; ++v) body(v);
  }

  CGL_INLINE static V read(const S* row, int v, int last) {
    V value;
    std::memcpy(&value, row + (v == Count - 1 ? last : v * Lanes), sizeof value);
    return value;
  }

  CGL_INLINE static void write(S* row, int v, int last, V value) {
    std::memcpy(row + (v == Count - 1 ? last : v * Lanes), &value, sizeof value);
  }
};

// The product, rounded. Were it fused with the addition that follows, scaling x on the way would
// give other bits than scaling it beforehand, and a Block other bits than its Graph.
template <class V, class S>
CGL_INLINE V rounded_product(V value, S factor) {
#if defined(__x86_64__) || defined(__aarch64__)
  using Operand = std::conditional_t<sizeof(V) == sizeof(S), S, V>;
  Operand product = __builtin_bit_cast(Operand, value * factor);
#if defined(__x86_64__)
  asm("" : "+v"(product));
#else
  asm("" : "+w"(product));
#endif
  return __builtin_bit_cast(V, product);
#else
  return value * factor;
#endif
}

// Copies rows of x to a packed panel, gated and scaled, and adds the gated rows to `sums`.
template <class S, int Lanes, int Count>
void pack_lines(View<const S> x, View<const S> gate, const S* scale, int64_t rows, int width,
                S* panel, S* sums) {
  using L = Line<S, Lanes, Count>;
  using V = typename L::V;
  const int last = width - Lanes;
  L total{};
  for (int64_t row = 0; row < rows; ++row, panel += L::kPitch) {
    const S factor = scale[row];
    L::each([&](int v) {
      V value = L::read(x.row(row), v, last);
      if (gate.data) value = L::read(gate.row(row), v, last) <= 0 ? V{} : value;
      total.at[v] += value;
      L::write(panel, v, L::kLast, value * factor);
    });
  }
  if (sums) L::each([&](int v) { L::write(sums, v, last, total.at[v]); });
}

// Sums the rows from `begin` to `end` into out's first rows, each in registers.
template <class S, int Lanes, int Count, bool Scaled>
void sum_lines(const Operator& matrix, const Gather<S>& job, int64_t begin, int64_t end,
               View<S> out) {
  using L = Line<S, Lanes, Count>;
  using V = typename L::V;
  // A hub is summed in runs, so that its rounding error does not grow with its degree.
  constexpr int64_t kRun = 1024;
  const Operator op = matrix;
  const Gather<S> g = job;
  const auto term = [&](int64_t source, int v) {
    const V value = L::read(g.in.row(source), v, g.last);
    if constexpr (Scaled) return rounded_product(value, g.source_scale[source]);
    return value;
  };
  const auto prefetch = [&](int64_t source) {
    const uintptr_t row = uintptr_t(g.in.data) + uintptr_t(source) * g.in.pitch * sizeof(S);
#pragma GCC unroll 16
    for (size_t byte = 0; byte < sizeof(L); byte += 64) __builtin_prefetch((void*)(row + byte));
  };

  for (int64_t row = begin; row < end; ++row) {
    const int32_t *entry = op.rows.begin(row), *stop = entry + op.rows.length[row];
    const int loops = op.loops ? op.loops[row] : 0;
    L sum{};
    if (op.mode & kSelfLoops) {
      if (!op.loops) L::each([&](int v) { sum.at[v] = term(row, v); });
      for (int i = 0; i < loops; ++i) {
        const S weight = op.loop_weight<S>(row, entry[i]);
        L::each([&](int v) { sum.at[v] += term(entry[i], v) * weight; });
      }
    }
    entry += loops;
    // The pool goes on with the next rows. A guess that falls into slack only wastes a prefetch.
    const int ahead = stop - op.rows.columns + g.lookahead <= op.pool ? g.lookahead : 0;
    const auto add = [&](L& to, const int32_t* until) {
      if (ahead) {
        for (; entry < until; ++entry) {
          prefetch(entry[ahead]);
          L::each([&](int v) { to.at[v] += term(*entry, v); });
        }
      } else {
        for (; entry < until; ++entry) L::each([&](int v) { to.at[v] += term(*entry, v); });
      }
    };
    add(sum, entry + size_t(stop - entry) % kRun);
    while (entry < stop) [[unlikely]] {
      L part{};
      add(part, entry + kRun);
      L::each([&](int v) { sum.at[v] += part.at[v]; });
    }

    const S factor = g.row_scale[row];
    L::each([&](int v) {
      V value = rounded_product(sum.at[v], factor);
      if (g.bias) value += L::read(g.bias, v, g.width - Lanes);
      if (op.mode & kRelu) value = value < 0 ? V{} : value;  // NaN stays
      L::write(out.row(row - begin), v, g.width - Lanes, value);
    });
  }
}

template <class S>
inline constexpr int kMaxVectors = std::is_same_v<S, float> ? 8 : 2;

// The loops for one width.
template <class S>
struct PanelLoops {
  int pitch, last;  // of a packed row
  decltype(&pack_lines<S, 1, 1>) pack;
  decltype(&sum_lines<S, 1, 1, true>) sum, sum_scaled;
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
  using L = Line<S, Lanes, Count>;
  return {L::kPitch, L::kLast, pack_lines<S, Lanes, Count>, sum_lines<S, Lanes, Count, false>,
          sum_lines<S, Lanes, Count, true>};
}

}  // namespace cgl::CGL_BACKEND
