// x and all the samples that it is compared with are pooled, and each pair takes its weight from
// the samples of its two points. Several discrepancies therefore cost the launches of one.
#include "common/elementwise_cuda.h"
#include "mmd/mmd.h"
#include "mmd/tile_cuda.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int kSmallSide = 64, kLargeSide = 128;

template <class T>
struct Plan {
  int side;
  int64_t across;  // This many tiles lie along one side of all pairs.
  int64_t splits;  // This many blocks share one row of tiles.
  SplitPoints<T> points = {};
  int64_t pitch;   // The rows of a field are this far apart.
  double* totals;  // [splits, across]
  T* fields;       // [splits, across * side, pitch]
  float* pulls;    // [splits, across * side]. These sum each row's pulls that went by product.

  Plan(const Context& ctx, Workspace& workspace, int64_t count, int64_t width, bool gradient) {
    constexpr bool kTensorCores = Tile<T, kSmallSide>::kTensorCores;
    const int64_t processors = multiprocessors(ctx), large = ceil_div(count, kLargeSide);
    side = kTensorCores && large * large >= 2 * processors ? kLargeSide : kSmallSide;
    across = ceil_div(count, side);
    // Each split has a field of its own, so take the fewest that finish soonest, in a few waves.
    const auto time = [&](int64_t s) {
      return ceil_div(s * across, processors) * ceil_div(across, s);
    };
    splits = 1;
    for (int64_t s = 2; s <= std::min(across, ceil_div(4 * processors, across)); ++s) {
      if (time(s) < time(splits)) splits = s;
    }
    if (kTensorCores) points = {workspace, count, width, side, gradient};
    totals = workspace.take<double>(splits * across);
    pitch = round_up(width, kLargeSide / 4);
    fields = workspace.take<T>(gradient ? splits * across * side * pitch : 0);
    pulls = workspace.take<float>(gradient ? splits * across * side : 0);
  }
};

// The weight of a pair by the parts of its points: x is part 0, and the samples follow. The points
// that fill up the last tile are the last part, which has no weight.
template <class T>
struct Pairing {
  static constexpr int kParts = kMostSamples + 2;

  int64_t ends[kParts - 1];
  T weights[kParts * kParts] = {};
  bool unbiased;
  double diagonal = 0;  // This is what the rows' pairs with themselves add, if they are left out.

  Pairing(int64_t n, const Samples& samples, bool unbiased, int terms) : unbiased(unbiased) {
    const auto within = [&](int part, double size, double weight) {
      weights[part * kParts + part] = T(weight / size / (size - unbiased));
      if (unbiased) diagonal += terms * size * weights[part * kParts + part];
    };
    std::fill_n(ends, kParts - 1, n);
    double of_x = 0;
    for (int part = 1; part <= std::ssize(samples.sizes); ++part) {
      const int64_t size = samples.sizes[part - 1];
      const double weight = samples.weights[part - 1];
      std::fill(ends + part, std::end(ends), ends[part - 1] + size);
      within(part, size, weight);
      weights[part] = weights[part * kParts] = T(-weight / n / size);
      of_x += weight;
    }
    within(0, n, of_x);
  }

  __device__ __forceinline__ int part(int64_t point) const {
    int found = 0;
#pragma unroll
    for (int p = 0; p < kParts - 1; ++p) found += point >= ends[p];
    return found;
  }

  // Returns whether a tile holds only pairs from two different samples, which have no weight.
  __device__ bool weightless(int64_t row, int64_t column, int side) const {
    const int64_t low = min(row, column), high = max(row, column);
    return part(low) > 0 && part(low + side - 1) < part(high);
  }
};

// The points whose gradient is asked for.
struct Wanted {
  int64_t begin, end;
};

// One block takes one row of tiles, or every gridDim.y-th tile of it, and keeps its own sums: a
// second pass adds them in order, so the result does not depend on scheduling. For the value alone
// the tiles above the diagonal stand for those below it.
template <class T, int Side>
__global__ void __launch_bounds__(kTileThreads, Side == kSmallSide && sizeof(T) == 4 ? 2 : 1)
    sum_tile_rows(PooledRows<T> rows, Plan<T> plan, Bandwidths<T> kernel, Pairing<T> pairing,
                  Wanted wanted) {
  const int64_t row = int64_t(blockIdx.x) * Side;
  const bool mirrored = wanted.begin == wanted.end;
  const bool pulled = !mirrored && wanted.begin < row + Side && row < wanted.end;
  const int64_t own = blockIdx.y * plan.across * Side + row;
  __shared__ float pulls[4][Side];
  for (int e = threadIdx.x; e < 4 * Side; e += kTileThreads) pulls[e / Side][e % Side] = 0;
  __shared__ T weights[Pairing<T>::kParts * Pairing<T>::kParts];
  if (threadIdx.x == 0) {
#pragma unroll
    for (int e = 0; e < pairing.kParts * pairing.kParts; ++e) weights[e] = pairing.weights[e];
  }
  __syncthreads();
  const int64_t first = int64_t(blockIdx.y) * Side + (mirrored ? row : 0);
  double total = 0;
  for (int64_t column = first; column < rows.count; column += int64_t(gridDim.y) * Side) {
    // The first tile is never skipped, because it is the one that clears the field.
    if (column != first && pairing.weightless(row, column, Side)) continue;
    const Tile<T, Side> tile{rows, plan.points, row, column};
    TileShare<T, Side> pairs;
    const Nearness near = tile.measure(pairs);
    T of_row = 0;
    tile.apply(kernel, pairs, [&](int r, int c, T value, T pull) {
      const T weight = weights[pairing.part(row + pairs.row(r)) * pairing.kParts +
                               pairing.part(column + pairs.column(c))];
      of_row = (c ? of_row : 0) + value * weight;
      if (c + 1 == pairs.kColumns) total += of_row * (mirrored && column != row ? 2 : 1);
      return pull * weight;
    });
    if (!pulled) continue;
    const Field<T> field{plan.fields + own * plan.pitch, plan.pitch, column == first};
    if (near.by_differences) {
      tile.pull_by_differences(pairs, field);
    } else if constexpr (Tile<T, Side>::kTensorCores) {
      const NearPairs<Side> tight(near.tight, row, column, near.any);
      tight.take(pairs);
      tile.pull_by_product(pairs, field, pulls);
      tight.pull(rows, field.sums, field.pitch);
    }
  }
  static_assert(kTileThreads == kSumThreads);
  total = sum_over_block(total);
  if (const int i = threadIdx.x; pulled && i < Side) {
    plan.pulls[own + i] = (pulls[0][i] + pulls[1][i]) + (pulls[2][i] + pulls[3][i]);
  }
  if (threadIdx.x == 0) plan.totals[int64_t(blockIdx.y) * gridDim.x + blockIdx.x] = total;
}

// One thread takes an element of the gradients. The first warp also adds up the value.
template <class T>
__global__ void add_splits(PooledRows<T> rows, Plan<T> plan, Pairing<T> pairing, T factor,
                           Wanted wanted, T* value, T* grad_x, T* grad_y) {
  if (thread_in_grid() < kWarp) {
    double total = 0;
    for (int64_t b = threadIdx.x; b < plan.splits * plan.across; b += kWarp)
      total += plan.totals[b];
    total = warp_sum(total) - pairing.diagonal;
    if (threadIdx.x == 0) *value = T(total < 0 && !pairing.unbiased ? 0 : total);
  }
  const int64_t at = wanted.begin * rows.width + thread_in_grid(), of_x = rows.n * rows.width;
  if (at >= wanted.end * rows.width) return;
  const int64_t point = at / rows.width, k = at % rows.width, padded = plan.across * plan.side;
  T field = 0, centred = 0;
  if constexpr (Tile<T, kSmallSide>::kTensorCores) centred = rows[point][k] - plan.points.centre[k];
  for (int64_t own = point; own < plan.splits * padded; own += padded) {
    field += plan.pulls[own] * centred + plan.fields[own * plan.pitch + k];
  }
  (at < of_x ? grad_x[at] : grad_y[at - of_x]) = field * factor;
}

template <class T, int Side>
void sum_tiles(const Context& ctx, const PooledRows<T>& rows, const Plan<T>& plan,
               const Bandwidths<T>& kernel, const Pairing<T>& pairing, Wanted wanted) {
  if constexpr (Tile<T, Side>::kTensorCores) {
    if (plan.side != Side)
      return sum_tiles<T, kLargeSide>(ctx, rows, plan, kernel, pairing, wanted);
    split(ctx, rows, T(1), plan.points);
  }
  const Launch shape{plan.across, kTileThreads, Tile<T, Side>::kSharedBytes, plan.splits};
  launch(ctx, sum_tile_rows<T, Side>, shape, rows, plan, kernel, pairing, wanted);
}

}  // namespace

int64_t mmd2_workspace(const Context& ctx, const Tensor& x, const Tensor& y, bool gradient) {
  Workspace workspace;
  with_real(x, [&]<class T>(T) {
    Plan<T>(ctx, workspace, x.shape[0] + y.shape[0], x.shape[1], gradient);
  });
  return workspace.bytes();
}

void mmd2(const Context& ctx, const Tensor& x, const Tensor& y, const Samples& samples,
          const std::vector<double>& alphas, const Tensor& scale, bool laplacian, bool unbiased,
          const Tensor& value, const Tensor& grad_x, const Tensor& grad_y, const Tensor& bytes) {
  samples.check(y);
  with_real(x, [&]<class T>(T) {
    const int64_t n = x.shape[0], count = n + y.shape[0], width = x.shape[1];
    const PooledRows<T> rows{x.data<T>(), y.data<T>(), n, count, width};
    const Bandwidths<T> kernel(alphas, scale, laplacian);
    const Pairing<T> pairing(n, samples, unbiased, kernel.count);
    const Wanted wanted{grad_x ? 0 : n, grad_y ? count : n};
    Workspace workspace(bytes);
    const Plan<T> plan(ctx, workspace, count, width, grad_x || grad_y);
    sum_tiles<T, kSmallSide>(ctx, rows, plan, kernel, pairing, wanted);
    const int64_t blocks = ceil_div((wanted.end - wanted.begin) * width + 1, kTileThreads);
    launch(ctx, add_splits<T>, {blocks, kTileThreads}, rows, plan, pairing,
           kernel.gradient_factor(), wanted, value.data<T>(), grad_x.data<T>(), grad_y.data<T>());
  });
}

}  // namespace cgl::CGL_BACKEND
