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
#include "common/spare_memory.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int64_t kTile = 64;  // This many rows are packed, converted or column-summed at once.
constexpr int64_t kMegabyte = 1 << 20;
constexpr int64_t kLastCache = 24 * kMegabyte;  // A panel can count on this much of a usual L3.

template <class S>
constexpr int64_t kBuffer = kTile * kMaxVectors<S> * kLanes<S>;

// Choices that change the speed, and never the result.
template <class T, class S = Sum<T>>
struct Plan {
  int threads;
  bool packed;
  bool own_copies;  // Each thread prepares all of the sources for itself.
  bool own_panels;  // Each thread packs and sums whole panels alone.
  bool by_length;   // The rows of a run are taken in order of their lengths.
  int step;         // A panel has this many columns.
  int lookahead;
  int64_t run;  // A run has this many rows.
  // The scratch memory holds the copies of a packed panel, or else of the sources' scales; then the
  // tiles' column sums; then the weights. These sizes and offsets count elements.
  int64_t copy_size, tile_sums, sums_size, weights, size;

  Plan(const Context& ctx, const Tensor& x, const Operator& op, bool gated, bool sums,
       bool weighted) {
    const int64_t rows = op.rows.count, entries = op.pool;
    const int64_t sources = x.shape[0], width = std::max<int64_t>(x.shape[1], 1);
    const int64_t gathers = entries + 8 * rows;  // A row itself costs as much as eight entries.
    const int64_t work = (gathers + sources) * ceil_div(width, 32);
    threads = work < 30'000 ? 1 : ctx.threads;

    const int64_t row_bytes = width * sizeof(S);
    const bool plain = std::is_same_v<T, S> && (x.strides[1] == 1 || width == 1);
    const bool dense = entries >= 32 * sources;
    // Gathering lines that another core has just written can take longer than all the rest. So if
    // there are columns enough, the threads share out the panels. Fewer are enough if the panels
    // are whole cache lines of the output, which no two threads then write to.
    const bool whole_lines = row_bytes % 64 == 0;
    const bool divisible = threads > 1 && row_bytes >= (whole_lines ? 256 : 1024) * threads &&
                           128 * sources * threads <= kLastCache;
    // A packed panel has no gaps and lies on huge pages, so a large x is packed sooner.
    const bool large = sources * row_bytes > 6 * kMegabyte;
    const bool soon = divisible || (width <= 16 && !weighted) || (large && row_bytes > 512);
    const int64_t reads_to_pack = soon ? 2 : large ? 4 : 32;
    packed = gated || !plain || entries >= reads_to_pack * sources;

    // Further passes over the entries cost less than missing the last cache. On a dense graph they
    // even cost less than missing the nearer ones more often.
    int64_t widest = kMaxVectors<S> * kVectorBytes;
    if (packed && row_bytes > 256) {
      const bool crowded = dense || widest * sources > kLastCache;
      const bool narrow = (divisible && whole_lines) || dense || 256 * sources > kLastCache;
      if (crowded) widest = std::min<int64_t>(widest, 256);
      if (narrow && 128 * sources <= kLastCache) widest = std::min<int64_t>(widest, 128);
    }
    const int64_t vectors = ceil_div(width, kLanes<S>);
    int64_t panels = ceil_div(vectors, widest / kVectorBytes);
    own_panels = packed && divisible && threads * sources * widest <= kLastCache;
    if (own_panels) panels = round_up(panels, threads);
    step = int(ceil_div(vectors, panels)) * kLanes<S>;

    const int pitch = loops_for<S>(int(std::min<int64_t>(step, width))).pitch;
    const int64_t line = pitch * sizeof(S), panel = sources * line;
    lookahead = line < 64 || (line < 128 && panel <= 2 * kMegabyte) ? 0
                : panel <= 8 * kMegabyte                            ? 24
                                                                    : 48;
    // With fewer rows, the branch predictor learns their lengths.
    by_length = !dense && line <= 32 && panel <= 2 * kMegabyte && rows > 8'000 * threads;
    const int64_t longest = std::is_same_v<T, S> ? kMaxRun : std::min(kMaxRun, kBuffer<S> / step);
    run = std::clamp<int64_t>(threads > 1 ? rows / (8 * threads) : rows, 1, longest);

    copy_size = round_up(sources * (packed ? pitch : 1), 32);
    // Threads that share a panel each make their own copy of it, if that costs little beside
    // reading it.
    const bool cheap = packed && (dense || (line <= 64 && entries >= 2 * threads * sources));
    const int64_t small = cheap                   ? kLastCache / threads
                          : !packed || line <= 32 ? 2 * kMegabyte
                                                  : kMegabyte / 4;
    own_copies = own_panels || (copy_size * int64_t(sizeof(S)) <= small &&
                                sources * threads <= 4 * gathers && (packed || !sums));
    tile_sums = copy_size * (own_copies ? threads : 1);
    sums_size = sums ? ceil_div(sources, kTile) * step : 0;
    weights = tile_sums + sums_size * (own_panels ? threads : 1);
    size = weights + (weighted ? entries : 0);
  }
};

template <class S>
void fill_scales(Scale scale, int64_t first, int64_t count, S* __restrict out) {
  // A node without entries gets 0. Written with a comparison, GCC would not vectorise that.
  const auto degree = [=](int64_t i) { return scale.degree[first + i] + scale.loop; };
  const auto inverse = [=](int64_t i) {
    const int32_t is_zero = int32_t(uint32_t(degree(i) - 1) >> 31);
    return S(1 - is_zero) / S(degree(i) + is_zero);
  };
  if (scale.norm == kSym) {
    for (int64_t i = 0; i < count; ++i) out[i] = std::sqrt(inverse(i));
  } else if (scale.norm == kMean) {
    for (int64_t i = 0; i < count; ++i) out[i] = inverse(i);
  } else {
    std::fill_n(out, count, S(1));
  }
  for (int64_t i = 0; scale.gain && i < count; ++i) out[i] *= S(scale.gain[first + i]);
}

// A narrow row costs less to sum than the end of its loop costs to mispredict. Taken in order of
// length, rows end where the one before did.
void order_by_length(Rows all, int64_t first, int count, uint16_t* order) {
  constexpr int kLong = kPart;
  uint16_t rows[kLong + 1][kMaxRun + 32];  // Without the padding, the lists would share cache sets.
  int32_t sizes[kLong + 1] = {};
  for (int i = 0; i < count; ++i) {
    __builtin_prefetch(all.begin(first + i));
    const int list = std::min(all.length[first + i], kLong);
    rows[list][sizes[list]++] = uint16_t(i);
  }
  for (int list = 0; list <= kLong; ++list) order = std::copy_n(rows[list], sizes[list], order);
}

// Returns a tile of `from` as rows of the sums' type, converted in `buffer` if that is needed.
template <class T>
View<const Sum<T>> tile_of(const Tensor& from, int64_t row, int64_t rows, int64_t column, int width,
                           Sum<T>* __restrict buffer) {
  if (!from) return {nullptr, 0};
  const int64_t pitch = from.strides[0], stride = from.strides[1];
  const T* first = static_cast<const T*>(from.address) + row * pitch + column * stride;
  if constexpr (std::is_same_v<T, Sum<T>>) {
    if (stride == 1 || width == 1) return {first, pitch};
  }
  if (pitch == 0) rows = 1;  // The gradient of a sum is one row, broadcast.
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
  const S *bias, *values;
  const Operator& op;
  T* out;
  S* column_sums;
  const Plan<T>& plan;
  S* workspace;

  void work(Shares& shares, int thread, int threads) const {
    const int64_t sources = x.shape[0], width = x.shape[1], tiles = ceil_div(sources, kTile);
    // A team of threads prepares one copy, and each of them takes a part of the sources.
    const int team = plan.own_copies ? 1 : threads, rank = thread % team;
    const int64_t begin = tiles * rank / team * kTile;
    const int64_t end = std::min(sources, tiles * (rank + 1) / team * kTile);
    S* copy = workspace + thread / team * plan.copy_size;
    const bool sums = column_sums && thread < team;  // With own copies, thread 0 sees every tile.
    S* tile_sums = sums ? workspace + plan.tile_sums : nullptr;
    const auto wait_for_team = [&] {
      if (team == 1) return;
#pragma omp barrier
    };

    if (values) {
      // Every panel reads the weights, so they are put in the order of the pool once.
      const int64_t stop = op.pool * (thread + 1) / threads;
      S* weights = workspace + plan.weights;
      for (int64_t k = op.pool * thread / threads; k < stop; ++k) weights[k] = values[op.order[k]];
      if (threads > 1) {
#pragma omp barrier
      }
    } else if (!plan.packed) {
      fill_scales(op.source_scale, begin, end - begin, copy + begin);
      wait_for_team();
    }
    if (plan.own_panels) {
      return shares.work(thread, 0, [&](int64_t panel) { do_panel(panel, thread, threads, copy); });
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

  void do_panel(int64_t panel, int thread, int threads, S* copy) const {
    const int64_t sources = x.shape[0], column = panel * plan.step;
    const int columns = int(std::min<int64_t>(plan.step, x.shape[1] - column));
    S* tile_sums = column_sums ? workspace + plan.tile_sums + thread * plan.sums_size : nullptr;
    pack(0, sources, column, columns, copy, tile_sums);
    if (column_sums)
      add_tile_sums(tile_sums, ceil_div(sources, kTile), columns, column_sums + column);
    // Adjacent panels can share a cache line of the output, so each thread starts at other rows.
    const int64_t runs = out ? ceil_div(op.rows.count, plan.run) : 0;
    for (int64_t run = 0; run < runs; ++run) {
      sum((run + runs * thread / threads) % runs * plan.run, column, columns, copy);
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

  // Sums one panel of the run of rows that starts at `first`.
  void sum(int64_t first, int64_t column, int columns, const S* copy) const {
    const int count = int(std::min(plan.run, op.rows.count - first));
    alignas(64) S scales[kMaxRun];
    alignas(64) uint16_t order[kMaxRun];
    fill_scales(op.row_scale, first, count, scales);
    Run<S> run{first, count, order, scales, {}};
    if (plan.by_length) {
      order_by_length(op.rows, first, count, order);
    } else {
      std::iota(order, order + count, uint16_t(0));
    }
    const PanelLoops<S> loops = loops_for<S>(columns);
    const auto loop = loops.sum[values ? kWeighted : plan.packed ? kPacked : kScaled];
    const View<const S> in = plan.packed ? View<const S>{copy, loops.pitch}
                                         : tile_of<T>(x, 0, x.shape[0], column, columns, nullptr);
    const Gather<S> gather{in,
                           (plan.packed ? loops.pitch : columns) - loops.lanes,
                           values ? workspace + plan.weights : copy,
                           values ? values + op.pool : nullptr,
                           bias ? bias + column : nullptr,
                           columns,
                           plan.lookahead};
    const int64_t width = x.shape[1];
    T* to = out + run.first * width + column;
    if constexpr (std::is_same_v<T, S>) {
      run.out = {to, width};
      loop(op, gather, run);
    } else {
      alignas(64) S buffer[kBuffer<S>];
      run.out = {buffer, columns};
      loop(op, gather, run);
      for (int64_t r = 0; r < run.count; ++r, to += width) {
        for (int c = 0; c < columns; ++c) to[c] = from_sum<T>(buffer[r * columns + c]);
      }
    }
  }
};

}  // namespace

int64_t aggregate(const Context& ctx, const Tensor& x, const Tensor& gate, const Tensor& bias,
                  const Tensor& values, const Matrix& matrix, int mode, const Tensor& out,
                  const Tensor& column_sums, const Tensor&) {
  const Operator op(matrix, mode);
  CGL_CHECK(!gate || gate.dtype == x.dtype, "the gate must have the type of x");
  with_floating(x, [&]<class T>(T) {
    using S = Sum<T>;
    const Plan<T> plan(ctx, x, op, bool(gate), bool(column_sums), bool(values));
    const Memory scratch(plan.size * sizeof(S));
    const Job<T> job{x,
                     gate,
                     bias.data<S>(),
                     op.checked<S>(values),
                     op,
                     out.data<T>(),
                     column_sums.data<S>(),
                     plan,
                     static_cast<S*>(scratch.address())};
    const int64_t runs = out ? ceil_div(op.rows.count, plan.run) : 0;
    Shares shares(plan.threads, plan.own_panels ? ceil_div(x.shape[1], plan.step) : runs);
    if (plan.threads == 1) return job.work(shares, 0, 1);
#pragma omp parallel num_threads(plan.threads)
    job.work(shares, omp_get_thread_num(), omp_get_num_threads());
  });
  return 0;
}

int64_t hub_length(const Context&, const Tensor&, int64_t) { return 0; }

}  // namespace cgl::CGL_BACKEND
