// A team of lanes sums one slice of one row's columns, 16 bytes a lane, in registers. Hub rows span
// several chunks, whose partial sums a second pass adds in order, so the result does not depend on
// scheduling. The slices run one after another, each narrow enough to stay in L2 if it can.
//
// An x that cannot be read 16 bytes at a time, or that has a gate, is packed first: gating on the
// way would double the bytes gathered.
//
// Where rows have many entries, a block takes a tile of adjacent rows and shares their neighbours:
// see aggregate/shared_cuda.h.
#include <algorithm>
#include <bit>
#include <utility>

#include "aggregate/aggregate.h"
#include "aggregate/operator.h"
#include "aggregate/shared_cuda.h"
#include "common/elementwise_cuda.h"
#include "grow/grid_cuda.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int kInFlight = 4;             // A lane issues this many loads before it waits for one.
constexpr int64_t kMaxStrips = 1 << 13;  // One block has to add up all of a column's strips.

template <class T>
constexpr int kVector = 16 / sizeof(T);

template <class T>
struct Strided {
  const T* data;
  int64_t pitch, stride;

  explicit Strided(const Tensor& from)
      : data(from.strided<T>()), pitch(from.strides[0]), stride(from.strides[1]) {}
  __device__ Sum<T> at(int64_t row, int64_t column) const {
    return widen(data[row * pitch + column * stride]);
  }
};

template <class S>
__device__ __forceinline__ S factor(const Scale& scale, int64_t index) {
  S value = 1;
  if (scale.norm) {
    const S degree = S(__ldg(scale.degree + index) + scale.loop);
    value = degree == 0 ? S(0) : scale.norm == kSym ? rsqrt(degree) : 1 / degree;
  }
  return scale.gain ? value * S(__ldg(scale.gain + index)) : value;
}

// Never fused with an addition, so x gives the same bits scaled on the way as scaled beforehand.
__device__ __forceinline__ float rounded_product(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// A thread takes one column of every `strips`-th row, so that a warp's accesses are adjacent, and
// leaves their sum in strip_sums. Padding is zeroed; either output may be null.
template <class T, class S = Sum<T>>
__global__ void pack_strips(Strided<T> x, Strided<T> gate, Scale scale, int64_t rows, int64_t width,
                            int64_t pitch, int64_t strips, T* __restrict__ packed,
                            double* strip_sums) {
  const int64_t strip = thread_in_grid() / pitch, column = thread_in_grid() % pitch;
  if (strip >= strips) return;
  S total = 0;
  for (int64_t first = strip; first < rows; first += kInFlight * strips) {
    S values[kInFlight];
#pragma unroll
    for (int u = 0; u < kInFlight; ++u) {
      const int64_t row = first + u * strips;
      const bool inside = row < rows && column < width;
      values[u] = inside ? x.at(row, column) : 0;
      if (inside && gate.data && gate.at(row, column) <= 0) values[u] = 0;
    }
#pragma unroll
    for (int u = 0; u < kInFlight; ++u) {
      const int64_t row = first + u * strips;
      total += values[u];
      if (packed && row < rows)
        packed[row * pitch + column] = narrow<T>(values[u] * factor<S>(scale, row));
    }
  }
  if (strip_sums && column < width) strip_sums[strip * width + column] = total;
}

template <class T, class S = Sum<T>>
struct Output {
  T* data;
  int64_t width;
  const S* bias;
  const Chunk* chunks;
  int64_t chunk_count;
  S* partials;  // [chunk_count, width]

  __device__ T finish(const Operator& op, S sum, S row_factor, int64_t column) const {
    S value = rounded_product(sum, row_factor);
    if (bias) value += __ldg(bias + column);
    return narrow<T>(op.mode & kRelu && value < 0 ? S(0) : value);  // NaN stays
  }
};

// 2^lane_bits lanes cover a slice. Narrow rows get 2^way_bits such groups, which take turns at the
// entries. A team's item is a chunk or a row. Chunks come first, being the longest work.
struct Teams {
  int lane_bits, way_bits;
  unsigned blocks_a_slice;

  __device__ unsigned lane() const { return threadIdx.x & ((1 << lane_bits) - 1); }
  __device__ int64_t column(int vector) const {
    return ((int64_t(blockIdx.x / blocks_a_slice) << lane_bits) + lane()) * vector;
  }
};

// Sums one item. read(source) returns this lane's columns of a source. All lanes of a warp call it.
template <class T, bool Scaled, class Read, class S = Sum<T>>
__device__ __forceinline__ void sum_item(int64_t item, Read read, const Operator& op,
                                         const S* values, Teams teams, const Output<T>& out) {
  constexpr int N = kVector<T>;
  const unsigned ways = 1 << teams.way_bits, way = threadIdx.x >> teams.lane_bits & (ways - 1);
  const int64_t column = teams.column(N);
  const bool is_chunk = item < out.chunk_count;
  const int64_t row = is_chunk ? out.chunks[item].row : item - out.chunk_count;
  bool active = row < op.rows.count && column < out.width;

  const auto weight = [&](int64_t source, const int32_t* entry) -> S {
    if (!Scaled) return 1;
    if (!values) return factor<S>(op.source_scale, source);
    return __ldg(values + (entry ? __ldg(op.order + (entry - op.rows.columns)) : op.pool + row));
  };
  const auto term = [](T x, S by) { return Scaled ? rounded_product(widen(x), by) : widen(x); };

  S sums[N] = {};
  if (active) {
    const int32_t* entries = op.rows.begin(row);
    const int loops = op.loops ? op.loops[row] : 0;
    const unsigned begin = is_chunk ? out.chunks[item].begin : 0;
    const unsigned end = is_chunk ? out.chunks[item].end : op.rows.length[row] - loops;
    active = is_chunk || out.chunk_count == 0 || end <= unsigned(out.chunks[0].end);

    const bool with_loops = active && op.mode & kSelfLoops && begin + way == 0;
    for (int i = 0; with_loops && i < (op.loops ? loops : 1); ++i) {
      const int64_t source = op.loops ? entries[i] : row;
      const Pack<T, N> x = read(source);
      const S by = weight(source, nullptr), undo_gain = op.loop_weight<S>(row, source);
#pragma unroll
      for (int k = 0; k < N; ++k) sums[k] += term(x.at[k], by) * undo_gain;
    }
    entries += loops;
    for (unsigned e = begin + way; active && e < end; e += kInFlight * ways) {
      const int32_t* places[kInFlight];
      int32_t sources[kInFlight];
      Pack<T, N> x[kInFlight];
      S by[kInFlight];
      // Past the end, entry e is read again and not added: the loads need no branch.
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        places[u] = entries + (e + u * ways < end ? e + u * ways : e);
        sources[u] = __ldg(places[u]);
      }
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) x[u] = read(sources[u]);
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) by[u] = weight(sources[u], places[u]);
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
#pragma unroll
        for (int k = 0; k < N; ++k) sums[k] += e + u * ways < end ? term(x[u].at[k], by[u]) : S(0);
      }
    }
  }
  for (int bit = 0; bit < teams.way_bits; ++bit) {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      sums[k] += __shfl_xor_sync(kAllLanes, sums[k], 1 << (teams.lane_bits + bit));
    }
  }
  if (!active || way != 0) return;

  const S row_factor = factor<S>(op.row_scale, row);
  T* to = out.data + row * out.width + column;
  if (!is_chunk && out.width % N == 0) {
    Pack<T, N> result;
#pragma unroll
    for (int k = 0; k < N; ++k) result.at[k] = out.finish(op, sums[k], row_factor, column + k);
    *reinterpret_cast<Pack<T, N>*>(to) = result;
    return;
  }
#pragma unroll
  for (int k = 0; k < N; ++k) {
    if (column + k >= out.width) break;
    if (is_chunk) {
      out.partials[item * out.width + column + k] = sums[k];
    } else {
      to[k] = out.finish(op, sums[k], row_factor, column + k);
    }
  }
}

// Each team takes one item, and reads its sources from global memory.
template <class T, bool Scaled, class S = Sum<T>>
__global__ void __launch_bounds__(kRowThreads)
    sum_row_chunks(const T* __restrict__ in, int64_t pitch, Operator op, const S* values,
                   Teams teams, Output<T> out) {
  constexpr int N = kVector<T>;
  const int64_t thread = int64_t(blockIdx.x % teams.blocks_a_slice) * kRowThreads + threadIdx.x;
  const auto read = [from = in + teams.column(N), pitch](int64_t source) {
    return *reinterpret_cast<const Pack<T, N>*>(from + source * pitch);
  };
  sum_item<T, Scaled>(thread >> (teams.lane_bits + teams.way_bits), read, op, values, teams, out);
}

// Each block takes a tile of items, and first copies the sources that they use most to shared
// memory.
template <class T, bool Scaled, class S = Sum<T>>
__global__ void __launch_bounds__(kRowThreads)
    sum_shared_tiles(const T* __restrict__ in, int64_t pitch, Operator op, const S* values,
                     Teams teams, Output<T> out) {
  constexpr int N = kVector<T>;
  __shared__ SharedSources<Pack<T, N>> shared;
  const int64_t first = int64_t(blockIdx.x % teams.blocks_a_slice) * kTileItems;
  const auto in_global = [from = in + teams.column(N), pitch](int64_t source) {
    return reinterpret_cast<const Pack<T, N>*>(from + source * pitch);
  };
  const bool sharing = shared.choose(op.rows, first - out.chunk_count);
  if (sharing) shared.copy(teams.column(N) < out.width, in_global);
  const auto read = [&](int64_t source) {
    return *(sharing ? shared.find(int32_t(source), in_global(source)) : in_global(source));
  };
  for (int64_t item = first + team_in_tile(); item < first + kTileItems; item += kTileTeams) {
    sum_item<T, Scaled>(item, read, op, values, teams, out);
  }
}

// The threads of a hub's first chunk add up all of its chunks, a column each.
template <class T, class S = Sum<T>>
__global__ void add_chunks(Operator op, Output<T> out) {
  const int64_t item = thread_in_grid() / out.width, column = thread_in_grid() % out.width;
  if (item >= out.chunk_count || out.chunks[item].begin != 0) return;
  const int64_t row = out.chunks[item].row;
  if (row == Chunk::kNoRow) return;
  const int64_t count =
      ceil_div(op.rows.length[row] - (op.loops ? op.loops[row] : 0), out.chunks[item].end);
  double sum = 0;  // A large hub has thousands of chunks, too many to add up in float.
#pragma unroll 16
  for (int64_t c = item; c < item + count; ++c) sum += out.partials[c * out.width + column];
  out.data[row * out.width + column] = out.finish(op, S(sum), factor<S>(op.row_scale, row), column);
}

template <class T, class S = Sum<T>>
struct Plan {
  static constexpr int N = kVector<T>;
  int lane_bits, way_bits;
  bool packed, shared;
  int64_t pitch, strips;
  int64_t copy, strip_sums, partials, size = 0;  // These are byte offsets in the workspace.

  Plan(const Context& ctx, const Tensor& x, const Operator& op, int64_t chunks, bool gated,
       bool sums) {
    const int64_t sources = x.shape[0], width = std::max<int64_t>(x.shape[1], 1);
    // The ways fix the order of summation, so they depend on the width alone.
    lane_bits = std::min(5, int(std::bit_width(uint64_t(ceil_div(width, N) - 1))));
    way_bits = lane_bits == 0 ? 3 : lane_bits < 3 ? 2 : 0;
    // A slice can count on two thirds of L2, since entries and outputs pass through it too.
    const int64_t cache = l2_bytes(ctx) / 3 * 2;
    const auto fits = [&](int bits) { return (16 * sources << bits) <= cache; };
    while (fits(3) && !fits(lane_bits)) --lane_bits;
    // Sharing pays for its copy only if a tile has several entries for each slot, and its large
    // tiles must still give every multiprocessor a few blocks.
    const int64_t tiles = op.rows.count / kTileItems * ceil_div(width, N << kTileLaneBits);
    shared = way_bits == 0 && op.pool * kTileItems >= 2 * kSlots * op.rows.count &&
             tiles >= 2 * multiprocessors(ctx);
    if (shared) lane_bits = kTileLaneBits;

    const bool aligned = x.strides[1] == 1 && x.strides[0] % N == 0 && width % N == 0 &&
                         reinterpret_cast<uintptr_t>(x.address) % 16 == 0;
    // Beside a narrow slice, gathering each source's degree is a real share of the traffic.
    const bool prescale = std::is_same_v<T, S> && !op.source_scale.trivial() && lane_bits <= 3 &&
                          op.pool >= 32 * sources;
    packed = gated || !aligned || prescale;
    pitch = round_up(width, width > N ? 2 * N : N);  // Rows are whole sectors.
    strips = std::min({ceil_div(sources, kInFlight), kMaxStrips, ceil_div(1 << 18, pitch)});

    const auto take = [&](int64_t bytes) {
      return std::exchange(size, size + round_up(bytes, 256));
    };
    copy = take(packed ? sources * pitch * sizeof(T) : 0);
    strip_sums = take(sums ? strips * width * sizeof(double) : 0);
    partials = take(chunks * width * sizeof(S));
  }
};

}  // namespace

int64_t aggregate(const Context& ctx, const Tensor& x, const Tensor& gate, const Tensor& bias,
                  const Tensor& values, const Matrix& matrix, int mode, const Tensor& out,
                  const Tensor& column_sums, const Tensor& workspace) {
  const Operator op(matrix, mode);
  const int64_t width = x.shape[1], chunks = matrix.chunks.numel() / 3;
  if (width == 0) return 0;
  return with_floating(x, [&]<class T>(T) -> int64_t {
    using S = Sum<T>;
    const Plan<T> plan(ctx, x, op, chunks, bool(gate), bool(column_sums));
    if (workspace.numel() < plan.size) return plan.size;
    uint8_t* space = workspace.data<uint8_t>();
    const T* in = x.strided<T>();
    bool scaled = !op.source_scale.trivial();

    if (plan.packed || column_sums) {
      // Scaling a 16-bit copy would round it.
      const Scale scale =
          std::is_same_v<T, S> ? op.source_scale : Scale(nullptr, nullptr, 0, false);
      T* copy = plan.packed ? reinterpret_cast<T*>(space + plan.copy) : nullptr;
      double* strip_sums =
          column_sums ? reinterpret_cast<double*>(space + plan.strip_sums) : nullptr;
      launch(ctx, pack_strips<T>, thread_each(plan.strips * plan.pitch), Strided<T>(x),
             Strided<T>(gate), scale, x.shape[0], width, plan.pitch, plan.strips, copy, strip_sums);
      if (column_sums) {
        launch(ctx, sum_partials<S>, {width, kSumThreads}, strip_sums, plan.strips,
               column_sums.data<S>(), false);
      }
      if (plan.packed) in = copy, scaled = scaled && scale.trivial();
    }
    if (!out) return 0;
    scaled = scaled || values;

    const Output<T> output{
        out.data<T>(),  width,
        bias.data<S>(), reinterpret_cast<const Chunk*>(matrix.chunks.data<int32_t>()),
        chunks,         reinterpret_cast<S*>(space + plan.partials)};
    const int64_t items = chunks + op.rows.count;
    const int64_t blocks = plan.shared
                               ? ceil_div(items, kTileItems)
                               : thread_each(items << (plan.lane_bits + plan.way_bits)).blocks;
    const int64_t slices = ceil_div(width, kVector<T> << plan.lane_bits);
    void (*kernel)(const T*, int64_t, Operator, const S*, Teams, Output<T>) =
        scaled ? sum_row_chunks<T, true> : sum_row_chunks<T, false>;
    if (plan.shared) kernel = scaled ? sum_shared_tiles<T, true> : sum_shared_tiles<T, false>;
    launch(ctx, kernel, {slices * blocks, kRowThreads}, in, plan.packed ? plan.pitch : x.strides[0],
           op, op.checked<S>(values), Teams{plan.lane_bits, plan.way_bits, unsigned(blocks)},
           output);
    launch(ctx, add_chunks<T>, thread_each(chunks * width), op, output);
    return 0;
  });
}

// At 64 or more, and over twice the mean degree, a graph has fewer chunks than nodes, and fewer
// than one for each 32 entries. edge_list/edge_list.h relies on both bounds.
int64_t hub_length(const Context&, const Tensor&, int64_t mean_degree) {
  return std::max<int64_t>(64, std::bit_ceil(uint64_t(2 * mean_degree + 2)));
}

}  // namespace cgl::CGL_BACKEND
