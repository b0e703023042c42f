// The columns are cut into panels, and each panel's rows are shared out among the threads. One
// thread sums a whole row, so the thread count cannot change a bit.
//
// Where sources are read many times over, a panel of x is first packed: gated, scaled, widened
// to float and laid out in whole cache lines, narrow enough to stay in cache while it is gathered.
#include <omp.h>

#include <numeric>

#include "aggregate/aggregate.h"
#include "aggregate/convert_cpu.h"
#include "aggregate/panel_cpu.h"
#include "aggregate/shares_cpu.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int64_t kTile = 64;      // rows are packed, converted and column-summed this many at once
constexpr int64_t kMaxRun = 1024;  // and summed at most this many at once
constexpr int64_t kMegabyte = 1 << 20;

template <class S>
constexpr int64_t kBuffer = kTile * kMaxVectors<S> * kLanes<S>;

// Choices that change the speed, and never the result.
template <class T, class S = Sum<T>>
struct Plan {
  int threads;
  bool packed;
  bool own_copies;  // each thread prepares all of the sources for itself
  bool by_length;
  int step;  // the columns of a panel
  int lookahead;
  int64_t run;        // rows
  int64_t copy_size;  // in S: of a packed panel, or else of the sources' scales
  int64_t tile_sums;  // where they start in the workspace, after the copies
  int64_t size;

  Plan(const Context& ctx, const Tensor& x, int64_t rows, int64_t entries, bool gated, bool sums) {
    const int64_t sources = x.shape[0], width = std::max<int64_t>(x.shape[1], 1);
    const int64_t gathers = entries + 8 * rows;  // a row's own costs count as eight entries
    const int64_t work = (gathers + sources) * ceil_div(width, 32);
    threads = int(std::clamp<int64_t>(work / 20'000, 1, ctx.threads));

    const bool plain = std::is_same_v<T, S> && (x.strides[1] == 1 || width == 1);
    const bool dense = entries >= 32 * sources;
    packed = gated || !plain || dense || (width <= 16 && entries >= 4 * sources);
    // On a dense graph, further passes over the entries cost less than missing the cache.
    int64_t widest = kMaxVectors<S> * kVectorBytes;
    if (dense && width * sizeof(S) > 256) {
      widest = std::min<int64_t>(widest, 128 * sources <= 8 * kMegabyte ? 128 : 256);
    }
    const int64_t vectors = ceil_div(width, kLanes<S>);
    const int64_t panels = ceil_div(vectors, widest / kVectorBytes);
    step = int(ceil_div(vectors, panels)) * kLanes<S>;

    const int pitch = loops_for<S>(int(std::min<int64_t>(step, width))).pitch;
    const int64_t line = pitch * sizeof(S), panel = sources * line;
    lookahead = panel <= kMegabyte || line < 64 ? 0 : line <= 256 ? 48 : 32;
    // With fewer rows, the branch predictor learns their lengths.
    by_length = !dense && line <= 64 && panel <= 2 * kMegabyte && rows > 12'000 * threads;
    const int64_t longest = std::is_same_v<T, S> ? kMaxRun : std::min(kMaxRun, kBuffer<S> / step);
    run = std::clamp<int64_t>(threads > 1 ? rows / (8 * threads) : rows, 1, longest);

    // Gathering lines that another core has just written can take longer than all the rest.
    copy_size = round_up(sources * (packed ? pitch : 1), 32);
    const int64_t small = !packed || line <= 32 ? 2 * kMegabyte : kMegabyte / 4;
    own_copies = copy_size * int64_t(sizeof(S)) <= small && sources * threads <= 4 * gathers &&
                 (packed || !sums);
    tile_sums = copy_size * (own_copies ? threads : 1);
    size = tile_sums + (sums ? ceil_div(sources, kTile) * step : 0);
  }
};

template <class S>
void fill_scales(Scale scale, int64_t first, int64_t count, S* __restrict out) {
  if (!scale.norm) {
    std::fill_n(out, count, S(1));
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const int32_t degree = scale.degree[first + i] + scale.loop;
      out[i] = S(std::min(degree, 1)) / S(std::max(degree, 1));
    }
  }
  for (int64_t i = 0; scale.norm == kSym && i < count; ++i) out[i] = std::sqrt(out[i]);
  for (int64_t i = 0; scale.gain && i < count; ++i) out[i] *= S(scale.gain[first + i]);
}

// A narrow row costs less to sum than the end of its loop costs to mispredict. Taken in order of
// length, rows end where the one before did.
void order_by_length(Rows all, int64_t first, int count, uint16_t* order) {
  constexpr int kLong = 32;
  uint16_t rows[kLong + 1][kMaxRun + 32];  // padded, or the lists would share cache sets
  int32_t sizes[kLong + 1] = {};
  for (int i = 0; i < count; ++i) {
    __builtin_prefetch(all.begin(first + i));
    const int list = std::min(all.length[first + i], kLong);
    rows[list][sizes[list]++] = uint16_t(i);
  }
  for (int list = 0; list <= kLong; ++list) order = std::copy_n(rows[list], sizes[list], order);
}

// A tile of `from` as rows of the sums' type: in place if it is that already, else in `buffer`.
template <class T>
View<const Sum<T>> tile_of(const Tensor& from, int64_t row, int64_t rows, int64_t column, int width,
                           Sum<T>* __restrict buffer) {
  if (!from) return {nullptr, 0};
  const int64_t pitch = from.strides[0], stride = from.strides[1];
  const T* first = static_cast<const T*>(from.address) + row * pitch + column * stride;
  if constexpr (std::is_same_v<T, Sum<T>>) {
    if (stride == 1 || width == 1) return {first, pitch};
  }
  if (pitch == 0) rows = 1;  // broadcast, as the gradient of a sum is
  for (int64_t r = 0; r < rows; ++r, first += pitch) {
    if (stride == 1) {
      for (int c = 0; c < width; ++c) buffer[r * width + c] = to_sum(first[c]);
    } else {
      for (int c = 0; c < width; ++c) buffer[r * width + c] = to_sum(first[c * stride]);
    }
  }
  return {buffer, pitch == 0 ? 0 : width};
}

template <class S>
void add_tile_sums(const S* tile_sums, int64_t tiles, int width, S* out) {
  double total[kMaxVectors<S> * kLanes<S>] = {};
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int c = 0; c < width; ++c) total[c] += tile_sums[tile * width + c];
  }
  std::copy_n(total, width, out);
}

// One call's arguments, and what each thread does with them.
template <class T, class S = Sum<T>>
struct Job {
  const Tensor &x, &gate;
  const S* bias;
  const Operator& op;
  T* out;
  S* column_sums;
  const Plan<T>& plan;
  S* workspace;

  void work(Shares& shares) const {
    const int thread = omp_get_thread_num();
    const int64_t sources = x.shape[0], width = x.shape[1], tiles = ceil_div(sources, kTile);
    // The threads that prepare one copy, and this one's part of the sources.
    const int team = plan.own_copies ? 1 : omp_get_num_threads(), rank = thread % team;
    const int64_t begin = tiles * rank / team * kTile;
    const int64_t end = std::min(sources, tiles * (rank + 1) / team * kTile);
    S* copy = workspace + thread / team * plan.copy_size;
    const bool sums = column_sums && thread < team;  // with own copies, thread 0 sees every tile
    S* tile_sums = sums ? workspace + plan.tile_sums : nullptr;
    const auto wait_for_team = [&] {
      if (team == 1) return;
#pragma omp barrier
    };

    if (!plan.packed) {
      fill_scales(op.source_scale, begin, end - begin, copy + begin);
      wait_for_team();
    }
    for (int64_t column = 0; column < width; column += plan.step) {
      const int columns = int(std::min<int64_t>(plan.step, width - column));
      if (plan.packed || sums) {
        if (column > 0) wait_for_team();
        pack(begin, end, column, columns, plan.packed ? copy : nullptr, tile_sums);
        wait_for_team();
      }
      if (sums && thread == 0) add_tile_sums(tile_sums, tiles, columns, column_sums + column);
      shares.work(thread, column / plan.step,
                  [&](int64_t run) { sum(run * plan.run, column, columns, copy); });
    }
  }

  void pack(int64_t begin, int64_t end, int64_t column, int columns, S* panel, S* tile_sums) const {
    const PanelLoops<S> loops = loops_for<S>(columns);
    alignas(64) S buffers[2][kBuffer<S>], scales[kTile];
    for (int64_t first = begin; first < end; first += kTile) {
      const int64_t count = std::min(kTile, end - first);
      if (panel) fill_scales(op.source_scale, first, count, scales);
      loops.pack(tile_of<T>(x, first, count, column, columns, buffers[0]),
                 tile_of<T>(gate, first, count, column, columns, buffers[1]), scales, count,
                 columns, panel ? panel + first * loops.pitch : nullptr,
                 tile_sums ? tile_sums + first / kTile * columns : nullptr);
    }
  }

  void sum(int64_t first, int64_t column, int columns, const S* copy) const {
    const int count = int(std::min(plan.run, op.rows.count - first));
    alignas(64) S scales[kMaxRun];
    alignas(64) uint16_t order[kMaxRun];
    fill_scales(op.row_scale, first, count, scales);
    if (plan.by_length) {
      order_by_length(op.rows, first, count, order);
    } else {
      std::iota(order, order + count, uint16_t(0));
    }
    const PanelLoops<S> loops = loops_for<S>(columns);
    const auto loop = plan.packed ? loops.sum_packed : loops.sum_direct;
    const View<const S> in = plan.packed ? View<const S>{copy, loops.pitch}
                                         : tile_of<T>(x, 0, x.shape[0], column, columns, nullptr);
    const Gather<S> gather{in, copy, bias ? bias + column : nullptr, columns, plan.lookahead};
    const int64_t width = x.shape[1];
    T* to = out + first * width + column;
    if constexpr (std::is_same_v<T, S>) {
      loop(op, gather, {first, count, order, scales, {to, width}});
    } else {
      alignas(64) S buffer[kBuffer<S>];
      loop(op, gather, {first, count, order, scales, {buffer, columns}});
      for (int64_t r = 0; r < count; ++r, to += width) {
        for (int c = 0; c < columns; ++c) to[c] = from_sum<T>(buffer[r * columns + c]);
      }
    }
  }
};

}  // namespace

void aggregate(const Context& ctx, const Tensor& x, const Tensor& gate, const Tensor& bias,
               const std::vector<Tensor>& matrix, int mode, const Tensor& out,
               const Tensor& column_sums, const Tensor& workspace) {
  const Operator op(matrix, mode);
  CGL_CHECK(!gate || gate.dtype == x.dtype, "the gate must have the type of x");
  with_floating(x, [&]<class T>(T) {
    using S = Sum<T>;
    const Plan<T> plan(ctx, x, op.rows.count, op.pool, bool(gate), bool(column_sums));
    CGL_CHECK(workspace.numel() >= plan.size * int64_t(sizeof(S)), "the workspace is too small");
    S* space = reinterpret_cast<S*>(workspace.data<uint8_t>());
    const Job<T> job{x,    gate, bias.data<S>(), op, out.data<T>(), column_sums.data<S>(),
                     plan, space};
    Shares shares(plan.threads, out ? ceil_div(op.rows.count, plan.run) : 0);
#pragma omp parallel num_threads(plan.threads)
    job.work(shares);
  });
}

int64_t aggregate_workspace(const Context& ctx, const Tensor& x, int64_t rows, int64_t entries,
                            int64_t, bool gated, bool sums) {
  return with_floating(x, [&]<class T>(T) {
    return Plan<T>(ctx, x, rows, entries, gated, sums).size * int64_t(sizeof(Sum<T>));
  });
}

int64_t hub_length(const Context&, const Tensor&, int64_t) { return 0; }

}  // namespace cgl::CGL_BACKEND
