// The columns are cut into panels, and each panel's rows are shared out among the threads. One
// thread sums a whole row, so the thread count cannot change a bit.
//
// Where sources are read many times over, a panel of x is first packed: gated, scaled, widened
// to float and laid out in whole cache lines, narrow enough to stay in cache while it is gathered.
#include <cstdlib>
#include <utility>

#include "aggregate/aggregate.h"
#include "aggregate/convert_cpu.h"
#include "aggregate/panel_cpu.h"

namespace cgl::CGL_BACKEND {
namespace {

// Rows are packed, converted and column-summed in tiles of this many.
constexpr int64_t kTile = 64;

int knob(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value && *value ? std::atoi(value) : otherwise;
}

template <class T>
struct Plan {
  using S = Sum<T>;
  bool packed;
  int step;  // the columns of a panel
  int lookahead;
  int64_t row_scale, source_scale, tile_sums, panel, size;  // places in the workspace, in S

  Plan(const Tensor& x, int64_t rows, int64_t entries, bool staged) {
    const int64_t sources = x.shape[0], width = x.shape[1];
    const bool plain = std::is_same_v<T, S> && (x.strides[1] == 1 || width == 1);
    packed = staged || !plain || knob("K_PACK", entries >= 8 * sources);
    const int64_t vectors = std::max<int64_t>(1, ceil_div(width, kLanes<S>));
    const int most = std::min(kMaxVectors<S>, knob("K_VEC", 8));
    step = int(ceil_div(vectors, ceil_div(vectors, most))) * kLanes<S>;
    const int pitch = loops_for<S>(int(std::min<int64_t>(step, width))).pitch;
    lookahead = knob("K_AHEAD", sources * pitch * sizeof(S) > (1 << 20) && pitch >= 16 ? 16 : 0);

    size = 0;
    const auto take = [&](int64_t count) {
      return std::exchange(size, size + round_up(count, 16));
    };
    row_scale = take(rows);
    source_scale = take(sources);
    tile_sums = take(staged ? ceil_div(sources, kTile) * step : 0);
    panel = take(packed ? sources * pitch : 0);
  }
};

template <class S>
void fill_scales(Scale scale, int64_t count, S* out) {
  constexpr int64_t kRun = 2048;
#pragma omp for schedule(static) nowait
  for (int64_t begin = 0; begin < count; begin += kRun) {
    const int64_t end = std::min(begin + kRun, count);
    if (!scale.norm) {
      std::fill(out + begin, out + end, S(1));
    } else {
      for (int64_t i = begin; i < end; ++i) {
        const int32_t degree = scale.degree[i] + scale.loop;
        out[i] = S(std::min(degree, 1)) / S(std::max(degree, 1));
      }
    }
    if (scale.norm == kSym) {
      for (int64_t i = begin; i < end; ++i) out[i] = std::sqrt(out[i]);
    }
    if (scale.gain) {
      for (int64_t i = begin; i < end; ++i) out[i] *= S(scale.gain[i]);
    }
  }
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

template <class T, class S = Sum<T>>
void run(const Context& ctx, const Tensor& x, const Tensor& gate, const S* bias, const Operator& op,
         T* out, S* column_sums, const Plan<T>& plan, S* workspace) {
  const int64_t sources = x.shape[0], width = x.shape[1], rows = out ? op.rows.count : 0;
  S *row_scale = workspace + plan.row_scale, *source_scale = workspace + plan.source_scale;
  S *tile_sums = workspace + plan.tile_sums, *panel = workspace + plan.panel;
  const int64_t work = (op.pool + 8 * rows + 2 * sources) * ceil_div(width, 32);
  const int threads = int(std::clamp<int64_t>(work / knob("K_WORK", 8192), 1, ctx.threads));
  // Runs of rows are short enough to even out, and long enough to be worth asking for.
  const int64_t run = std::clamp<int64_t>(rows / (16 * threads), 1, kTile);
  const int runs_at_once = int(std::clamp<int64_t>(rows / (64 * kTile * threads), 1, 64));

#pragma omp parallel num_threads(threads)
  {
    alignas(64) S buffers[2][kTile * kMaxVectors<S> * kLanes<S>];
    fill_scales(op.row_scale, rows, row_scale);
    fill_scales(op.source_scale, sources, source_scale);
#pragma omp barrier
    for (int64_t column = 0; column < width; column += plan.step) {
      const int columns = int(std::min<int64_t>(plan.step, width - column));
      const PanelLoops<S> loops = loops_for<S>(columns);
      Gather<S> job{
          {panel, loops.pitch}, nullptr,       row_scale, bias ? bias + column : nullptr, columns,
          loops.last,           plan.lookahead};
      if (plan.packed) {
#pragma omp for schedule(static)
        for (int64_t first = 0; first < sources; first += kTile) {
          const int64_t count = std::min(kTile, sources - first);
          loops.pack(tile_of<T>(x, first, count, column, columns, buffers[0]),
                     tile_of<T>(gate, first, count, column, columns, buffers[1]),
                     source_scale + first, count, columns, panel + first * loops.pitch,
                     column_sums ? tile_sums + first / kTile * columns : nullptr);
        }
      } else {
        job.in = tile_of<T>(x, 0, sources, column, columns, nullptr);
        job.last = columns - (loops.pitch - loops.last);
        if (!op.source_scale.trivial()) job.source_scale = source_scale;
      }
      if (column_sums) {
#pragma omp single nowait
        add_tile_sums(tile_sums, ceil_div(sources, kTile), columns, column_sums + column);
      }

      const auto sum = job.source_scale ? loops.sum_scaled : loops.sum;
#pragma omp for schedule(dynamic, runs_at_once)
      for (int64_t first = 0; first < rows; first += run) {
        const int64_t end = std::min(first + run, rows);
        T* to = out + first * width + column;
        if constexpr (std::is_same_v<T, S>) {
          sum(op, job, first, end, {to, width});
        } else {
          sum(op, job, first, end, {buffers[0], columns});
          for (const S* from = buffers[0]; from < buffers[0] + (end - first) * columns;
               from += columns, to += width) {
            for (int c = 0; c < columns; ++c) to[c] = from_sum<T>(from[c]);
          }
        }
      }
    }
  }
}

}  // namespace

void aggregate(const Context& ctx, const Tensor& x, const Tensor& gate, const Tensor& bias,
               const std::vector<Tensor>& matrix, int mode, const Tensor& out,
               const Tensor& column_sums, const Tensor& workspace) {
  const Operator op(matrix, mode);
  CGL_CHECK(!gate || gate.dtype == x.dtype, "the gate must have the type of x");
  with_floating(x, [&]<class T>(T) {
    using S = Sum<T>;
    const Plan<T> plan(x, op.rows.count, op.pool, gate || column_sums);
    CGL_CHECK(workspace.numel() >= plan.size * int64_t(sizeof(S)), "the workspace is too small");
    run<T>(ctx, x, gate, bias.data<S>(), op, out.data<T>(), column_sums.data<S>(), plan,
           reinterpret_cast<S*>(workspace.data<uint8_t>()));
  });
}

int64_t aggregate_workspace(const Context&, const Tensor& x, int64_t rows, int64_t entries, int64_t,
                            bool staged) {
  return with_floating(x, [&]<class T>(T) {
    return Plan<T>(x, rows, entries, staged).size * int64_t(sizeof(Sum<T>));
  });
}

int64_t hub_length(const Context&, const Tensor&, int64_t) { return 0; }

}  // namespace cgl::CGL_BACKEND
