// Tensor cores give each pair's distance with a known error bound, and a warp computes the pairs
// that lie within that bound of the radius again in float64.
#include "common/distance_cuda.h"
#include "coverage/coverage.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int kSide = 128;
using Share = TileShare<float, kSide>;
// Tiles are dealt down this many rows of tiles first, so that running blocks share the L2 cache.
constexpr int kBand = 8;

// A whole warp calls this.
template <class T>
__device__ double exact_distance(const T* a, const T* b, int64_t width) {
  double total = 0;
#pragma unroll 4
  for (int64_t k = threadIdx.x % kWarp; k < width; k += kWarp) {
    const double difference = double(a[k]) - double(b[k]);
    total += difference * difference;
  }
  return warp_sum(total);
}

template <class T>
struct Counting {
  PooledRows<T> rows;
  SplitPoints<T> points;
  const int64_t* ends;
  double squared_radius;
  float limit, error;  // These are the filter's squared radius and its relative error.

  // Returns a bit for each of the thread's pairs whose column is in a later class than its row.
  __device__ __forceinline__ uint64_t counted_pairs(int64_t row, int64_t column) const {
    const auto first = [&](int i) { return int(ends[min(row + i, rows.count - 1)] - column); };
    const int last = int(min(rows.count - column, int64_t(kSide)));
    if (last == kSide && first(kSide - 1) <= 0) return ~0ull;
    uint64_t counted = 0;
    Share::each([&](int r, int c) {
      if (first(Share::row(r)) <= Share::column(c) && Share::column(c) < last)
        counted |= Share::bit(r, c);
    });
    return counted;
  }

  // Adds the pairs that are certainly inside to `found`, the counts of the tile's rows and then its
  // columns. Returns a bit for each of the thread's pairs that is undecided.
  __device__ __forceinline__ uint64_t filter(int64_t row, int64_t column, int* found) const {
    const Share tile = points.template squared_distances<kSide>(row, column);
    uint64_t inside = 0, outside = 0;
    Share::each([&](int r, int c) {
      const float norms =
          points.norms[row + Share::row(r)] + points.norms[column + Share::column(c)];
      const float gap = tile.at[r][c] - limit, bound = norms * error + kUnderflow;
      if (gap < -bound) inside |= Share::bit(r, c);
      if (gap > bound) outside |= Share::bit(r, c);
    });
    const uint64_t counted = counted_pairs(row, column);
    inside &= counted;
    // A warp finds at most 64 pairs in a row or column, so a thread's counts are bytes of two
    // words.
    uint64_t by_row = 0, by_column = 0;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      by_row += inside >> k & 0x0101010101010101;
      by_column |= uint64_t(__popcll(inside & 0x0101010101010101ull << k)) << 8 * k;
    }
    for (int flip = 1; flip < 4; flip *= 2) by_row += __shfl_xor_sync(kAllLanes, by_row, flip);
    for (int flip = 4; flip < kWarp; flip *= 2) {
      by_column += __shfl_xor_sync(kAllLanes, by_column, flip);
    }
    const int lane = threadIdx.x % kWarp;
    for (int r = lane % 4; r < 8; r += 4) atomicAdd(found + Share::row(r), by_row >> 8 * r & 255);
    atomicAdd(found + kSide + Share::column(lane / 4), by_column >> 8 * (lane / 4) & 255);
    return counted & ~inside & ~outside;
  }

  // The warp takes its lanes' undecided pairs one at a time, in float64.
  __device__ void settle(int64_t row, int64_t column, uint64_t undecided, int* found) const {
    while (const unsigned waiting = __ballot_sync(kAllLanes, undecided != 0)) {
      const int lane = __ffs(waiting) - 1, pair = __ffsll(undecided) - 1;
      const int r = __shfl_sync(kAllLanes, Share::row(pair / 8), lane);
      const int c = __shfl_sync(kAllLanes, Share::column(pair % 8), lane);
      const double exact = exact_distance(rows[row + r], rows[column + c], rows.width);
      if (int(threadIdx.x % kWarp) != lane) continue;
      undecided &= undecided - 1;
      if (exact < squared_radius) atomicAdd(found + r, 1), atomicAdd(found + kSide + c, 1);
    }
  }
};

// One block takes one tile between a class and later classes, and counts for its rows and its
// columns both. The atomics are on integers, so their order does not matter.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    count_tiles(Counting<T> counting, int64_t tiles, unsigned long long* counts) {
  static_assert(kTileThreads == 2 * kSide);
  __shared__ int found[2 * kSide];
  const int64_t across = counting.points.padded / kSide, n = counting.rows.count;
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t row = (tile / kBand / across * kBand + tile % kBand) * kSide;
    const int64_t column = tile / kBand % across * kSide;
    if (row >= n || counting.ends[row] >= min(column + kSide, n)) continue;
    found[threadIdx.x] = 0;
    __syncthreads();
    counting.settle(row, column, counting.filter(row, column, found), found);
    __syncthreads();
    const int64_t position = (threadIdx.x < kSide ? row : column) + threadIdx.x % kSide;
    if (found[threadIdx.x]) atomicAdd(counts + counting.rows.order[position], found[threadIdx.x]);
  }
}

// One warp takes a pair.
template <class T>
__global__ void measure_pairs(const T* x, int64_t width, const int64_t* pairs, double* out) {
  const int64_t* pair = pairs + 2 * int64_t(blockIdx.x);
  const double squared = exact_distance(x + pair[0] * width, x + pair[1] * width, width);
  if (threadIdx.x == 0) out[blockIdx.x] = squared;
}

}  // namespace

int64_t radius_count_workspace(const Context&, const Tensor& x) {
  Workspace workspace;
  with_real(x,
            [&]<class T>(T) { SplitPoints<T>(workspace, x.shape[0], x.shape[1], kSide, false); });
  return workspace.bytes();
}

void radius_count(const Context& ctx, const Tensor& x, const Tensor& order, const Tensor& ends,
                  double squared_radius, const Tensor& counts, const Tensor& bytes) {
  with_real(x, [&]<class T>(T) {
    const int64_t n = x.shape[0], width = x.shape[1], across = ceil_div(n, kSide);
    const double scale = filter_scale(squared_radius);
    Workspace workspace(bytes);
    const PooledRows<T> rows{x.data<T>(), nullptr, n, n, width, order.data<int64_t>()};
    const SplitPoints<T> points(workspace, n, width, kSide, false);
    split(ctx, rows, T(scale), points);
    const Counting<T> counting{rows,
                               points,
                               ends.data<int64_t>(),
                               squared_radius,
                               float(squared_radius * scale * scale),
                               points.roundings() * 0x1p-24f};
    const int64_t tiles = round_up(across, kBand) * across;
    launch(ctx, count_tiles<T>, {std::min<int64_t>(tiles, INT32_MAX), kTileThreads}, counting,
           tiles, reinterpret_cast<unsigned long long*>(counts.data<int64_t>()));
  });
}

void pair_distances(const Context& ctx, const Tensor& x, const Tensor& pairs, const Tensor& out) {
  with_real(x, [&]<class T>(T) {
    launch(ctx, measure_pairs<T>, {pairs.shape[0], kWarp}, x.data<T>(), x.shape[1],
           pairs.data<int64_t>(), out.data<double>());
  });
}

}  // namespace cgl::CGL_BACKEND
