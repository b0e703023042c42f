// The inner loops of aggregation, on a panel: a few adjacent columns, as many as fit in registers.
#pragma once

#include <algorithm>
#include <limits>

#include "aggregate/operator.h"
#include "common/simd.h"

#define CGL_INLINE_LAMBDA __attribute__((always_inline))

namespace cgl::CGL_BACKEND {

template <class S>
struct View {
  S* data;
  int64_t pitch;

  S* row(int64_t index) const { return data + index * pitch; }
};

// How a source's row becomes a term of a sum.
enum Terms {
  kPacked,   // It is read from a packed panel, which is scaled already.
  kScaled,   // It is multiplied by the source's scale.
  kWeighted  // It is multiplied by the entry's own weight.
};

// What a panel's rows are summed from, and what happens to the sums.
template <class S>
struct Gather {
  View<const S> in;
  int last;              // The last vector of a row of `in` starts at this column.
  const S* factors;      // These are the sources' scales, or the weights in the order of the pool.
  const S* loop_weight;  // With weights, this is that of each row's self loop.
  const S* bias;         // This may be null.
  int width;
  int lookahead;  // The source this many entries ahead is prefetched, unless this is 0.
};

inline constexpr int64_t kMaxRun = 1024;

// Up to kMaxRun consecutive rows that one thread sums, in the sequence that `order` gives.
template <class S>
struct Run {
  int64_t first;
  int count;
  const uint16_t* order;
  const S* scale;
  View<S> out;
};

// A long row is summed in parts, whose additions overlap, and the parts in groups, so that a hub's
// rounding error stays small.
inline constexpr int64_t kPart = 32, kGroup = 64 * kPart;

// A panel of a wider array has gaps that defeat the processor's own prefetching, so its rows are
// asked for this far ahead.
inline constexpr int64_t kRowsAhead = 8;

// One row of a panel, in registers. Where the width is no multiple of Lanes the last vector starts
// early and repeats some columns, so nothing is masked and nothing past the row is touched.
template <class S, int Lanes, int Count>
struct Line {
  using V = std::conditional_t<Lanes == 1, S, typename VectorOf<S, Lanes>::type>;
  typedef V Unaligned __attribute__((aligned(sizeof(S)), may_alias));
  static constexpr int kPitch = Lanes * Count,
                       kLast = kPitch - Lanes;  // These describe a packed row.
  V at[Count];

  template <class Body>
  CGL_INLINE static void each(Body body) {
#pragma GCC unroll 16
    for (int v = 0; v < Count; ++v) body(v);
  }

  // Asks for the cache lines of a row that starts this many elements after `base`. It need not
  // exist.
  template <bool ToWrite = false>
  CGL_INLINE static void prefetch(const S* base, int64_t offset, bool aligned = false) {
    const uintptr_t row = uintptr_t(base) + uintptr_t(offset) * sizeof(S);
#pragma GCC unroll 16
    for (size_t byte = 0; byte < sizeof(Line); byte += 64)
      __builtin_prefetch((void*)(row + byte), ToWrite);
    if (!aligned) __builtin_prefetch((void*)(row + sizeof(Line) - 1), ToWrite);
  }

  // Reads vector v of a row whose last vector starts at `last`.
  CGL_INLINE static V read(const S* row, int v, int last) {
    return *reinterpret_cast<const Unaligned*>(row + (v == Count - 1 && v ? last : v * Lanes));
  }

  CGL_INLINE static void write(S* row, int v, int last, V value) {
    *reinterpret_cast<Unaligned*>(row + (v == Count - 1 && v ? last : v * Lanes)) = value;
  }
};

// Returns the rounded product. Were it fused with the addition that follows, scaling x on the way
// would give other bits than scaling it beforehand, and a Block other bits than its Graph.
template <class V, class S>
CGL_INLINE V rounded_product(V value, S factor) {
  V product = value * factor;
#if defined(__FMA__) && !defined(__clang__)  // Clang only fuses within an expression.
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
    if (sizeof(L) >= 64 && x.pitch > width) {
      L::prefetch(x.data, (row + kRowsAhead) * x.pitch);
      if (gate.data) L::prefetch(gate.data, (row + kRowsAhead) * gate.pitch);
    }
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
template <class S, int Lanes, int Count, Terms Kind>
void sum_lines(const Operator& matrix, const Gather<S>& job, const Run<S>& rows) {
  using L = Line<S, Lanes, Count>;
  using V = typename L::V;
  // The compiler keeps local copies in registers, as it knows that no store can change them.
  const Operator op = matrix;
  const Gather<S> g = job;
  const Run<S> run = rows;
  const int64_t pitch = Kind == kPacked ? L::kPitch : g.in.pitch;
  const int last = g.width - Lanes, last_in = Kind == kPacked ? L::kLast : g.last;
  const bool self_loops = op.mode & kSelfLoops;
  const V least = V{} + (op.mode & kRelu ? S(0) : -std::numeric_limits<S>::infinity());
  L bias{};
  if (g.bias) L::each([&](int v) { bias.at[v] = L::read(g.bias, v, last); });

  const auto term = [&](int64_t source, int v) CGL_INLINE_LAMBDA {
    const V value = L::read(g.in.data + source * pitch, v, last_in);
    return Kind == kScaled ? rounded_product(value, g.factors[source]) : value;
  };
  const auto add = [&](L& to, const int32_t* entry) CGL_INLINE_LAMBDA {
    const int64_t source = *entry;
    if constexpr (Kind == kWeighted) {
      const S weight = g.factors[entry - op.rows.columns];
      L::each([&](int v) { to.at[v] += term(source, v) * weight; });
    } else {
      L::each([&](int v) { to.at[v] += term(source, v); });
    }
  };
  const auto unstored_loop = [&](L& to, int64_t row) CGL_INLINE_LAMBDA {
    L::each([&](int v) {
      to.at[v] =
          Kind == kWeighted ? rounded_product(term(row, v), g.loop_weight[row]) : term(row, v);
    });
  };
  const auto finish = [&](const L& sum, int64_t at) CGL_INLINE_LAMBDA {
    const S factor = run.scale[at];
    if (sizeof(L) >= 64 && run.out.pitch > g.width) {
      L::template prefetch<true>(run.out.data, (at + kRowsAhead) * run.out.pitch);
    }
    L::each([&](int v) {
      const V value = rounded_product(sum.at[v], factor) + bias.at[v];
      L::write(run.out.row(at), v, last, least > value ? least : value);  // This keeps a NaN.
    });
  };

  // Most of a short row's cost is not its entries. So where it can, a first loop that leaves out
  // all special cases takes the short rows, and puts the others aside for the general loop.
  const bool own_loop = self_loops && !op.loops;
  const uint16_t *next = run.order, *end = next + run.count;
  uint16_t aside[kMaxRun];
  const auto sum_short_rows = [&](auto with_own_loop) CGL_INLINE_LAMBDA {
    uint16_t* kept = aside;
    for (; next != end; ++next) {
      const int64_t at = *next, row = run.first + at, length = op.rows.length[row];
      if (length >= kPart) [[unlikely]] {
        *kept++ = uint16_t(at);
        continue;
      }
      L sum{};
      if (with_own_loop) unstored_loop(sum, row);
      const int32_t* entries = op.rows.begin(row);
      for (int64_t k = 0; k < length; ++k) add(sum, entries + k);
      finish(sum, at);
    }
    next = aside, end = kept;
  };
  if constexpr (Count <= 2) {
    if (!g.lookahead && !op.gain && (self_loops || !op.loops)) {
      own_loop ? sum_short_rows(std::true_type{}) : sum_short_rows(std::false_type{});
    }
  }

  for (; next != end; ++next) {
    const int64_t at = *next, row = run.first + at;
    const int32_t *entry = op.rows.begin(row), *stop = entry + op.rows.length[row];
    L sum{};
    if (own_loop) unstored_loop(sum, row);
    if (Kind != kWeighted && op.loops) {
      const int32_t* neighbours = entry + op.loops[row];
      for (; self_loops && entry < neighbours; ++entry) {
        const S weight = op.loop_weight<S>(row, *entry);
        L::each([&](int v) { sum.at[v] += term(*entry, v) * weight; });
      }
      entry = neighbours;
    }
    // The pool goes on with the next rows. A guess that falls into slack only wastes a prefetch.
    const auto add_until = [&](L& to, const int32_t* until) CGL_INLINE_LAMBDA {
      if (sizeof(L) >= 32 && g.lookahead && stop - op.rows.columns + g.lookahead <= op.pool) {
        for (; entry != until; ++entry) {
          L::prefetch(g.in.data, entry[g.lookahead] * pitch, Kind == kPacked);
          add(to, entry);
        }
      } else {
        for (; entry != until; ++entry) add(to, entry);
      }
    };
    add_until(sum, entry + size_t(stop - entry) % kPart);
    while (entry != stop) {
      L group{};
      for (int64_t parts = std::min<int64_t>(stop - entry, kGroup) / kPart; parts > 0; --parts) {
        L part{};
        add_until(part, entry + kPart);
        L::each([&](int v) { group.at[v] += part.at[v]; });
      }
      L::each([&](int v) { sum.at[v] += group.at[v]; });
    }
    finish(sum, at);
  }
}

// A panel is at most this many vectors wide. Each further one adds a copy of the loops to compile.
template <class S>
inline constexpr int kMaxVectors = !std::is_same_v<S, float> ? 2
                                   : kVectorBytes == 32      ? 10
                                                             : 8;

// The loops for one width.
template <class S>
struct PanelLoops {
  int lanes;
  int pitch;  // A packed row has this many elements.
  decltype(&pack_lines<S, 1, 1>) pack;
  decltype(&sum_lines<S, 1, 1, kPacked>) sum[3];  // The index is one of Terms.
};

// Chooses the widest vector that fits in the width, and as few of them as cover it.
template <class S, int Lanes = kLanes<S>, int Count = 1>
PanelLoops<S> loops_for(int width) {
  if constexpr (Lanes > 1 && Count == 1) {
    if (width < Lanes) return loops_for<S, Lanes / 2>(width);
  }
  if constexpr (Lanes > 1 && Count < (Lanes == kLanes<S> ? kMaxVectors<S> : 2)) {
    if (width > Lanes * Count) return loops_for<S, Lanes, Count + 1>(width);
  }
  return {Lanes,
          Lanes * Count,
          pack_lines<S, Lanes, Count>,
          {sum_lines<S, Lanes, Count, kPacked>, sum_lines<S, Lanes, Count, kScaled>,
           sum_lines<S, Lanes, Count, kWeighted>}};
}

}  // namespace cgl::CGL_BACKEND
