#include "common/elementwise_cuda.h"

#include "projection/active_set.h"
#include "projection/rules.h"

namespace cgl::CGL_BACKEND {
namespace {

struct WholeBlock {
  int rank, size, row, rows, lane, lanes;
  __device__ void wait() const { __syncthreads(); }
};

// One block runs every iteration, a warp to a row of the tableau, so the host never has to look.
__global__ void solve_in_one_block(ActiveSet problem) {
  const int rank = threadIdx.x, size = blockDim.x;
  problem.solve(WholeBlock{rank, size, rank / kWarp, size / kWarp, rank % kWarp, kWarp});
}

constexpr int kTile = 4, kGroup = 64;

// Rows `first` onwards. Their addresses travel as launch arguments, which a CUDA graph records.
template <class T>
struct Group {
  const T* rows[kGroup];
  int first, count;

  Group(const std::vector<const T*>& all, int first)
      : rows{}, first(first), count(std::min(kGroup, int(all.size()) - first)) {
    std::copy_n(&all[first], count, rows);
  }
  CGL_HOST_DEVICE int tiles() const { return int(ceil_div(count, kTile)); }
};

// A block sums one tile of the Gram matrix over one part of the elements. Blocks that start
// together share a part, and so find each other's rows in L2.
template <class T>
__global__ void sum_gram_tiles(Group<T> above, Group<T> beside, int64_t length, int64_t size,
                               double* partials) {
  const int top = blockIdx.x / beside.tiles() * kTile, left = blockIdx.x % beside.tiles() * kTile;
  if (beside.first + left > above.first + top) return;
  const T *a[kTile], *b[kTile];
  for (int i = 0; i < kTile; ++i) {
    a[i] = above.rows[min(top + i, above.count - 1)];
    b[i] = beside.rows[min(left + i, beside.count - 1)];
  }
  T tile[kTile][kTile] = {};
  for (int64_t e = int64_t(blockIdx.y) * kSumThreads + threadIdx.x; e < length;
       e += int64_t(gridDim.y) * kSumThreads) {
    for (int i = 0; i < kTile; ++i) {
      for (int j = 0; j < kTile; ++j) tile[i][j] += a[i][e] * b[j][e];
    }
  }
  double* const sums = partials + blockIdx.y * size * size;
#pragma unroll
  for (int i = 0; i < kTile; ++i) {
#pragma unroll
    for (int j = 0; j < kTile; ++j) {
      const int64_t row = above.first + top + i, column = beside.first + left + j;
      if (row >= size || column > row) continue;
      const double total = sum_over_block(double(tile[i][j]));
      if (threadIdx.x == 0) sums[row * size + column] = sums[column * size + row] = total;
    }
  }
}

// A block takes every few runs, and each of its warps a pair of a run's rows. Within a run no two
// pairs have the same groups, so the warps add to the block's matrix without meeting.
template <class T>
__global__ void sum_pairs_of_runs(GramOfRuns<T> in) {
  double* const sums = in.partials + blockIdx.x * in.size * in.size;
  for (int64_t i = threadIdx.x; i < in.size * in.size; i += kSumThreads) sums[i] = 0;
  for (int64_t run = blockIdx.x; run < in.count; run += gridDim.x) {
    __syncthreads();
    const int64_t first = in.runs[run], length = in.runs[run + 1] - first;
    for (int64_t pair = threadIdx.x / kWarp; pair < length * length; pair += kSumThreads / kWarp) {
      const int64_t i = first + pair / length, j = first + pair % length;
      if (j > i) continue;
      T product = 0;
      for (int64_t k = threadIdx.x % kWarp; k < in.slices * in.width; k += kWarp) {
        const T* const column = in.rows + k / in.width * in.height * in.width + k % in.width;
        product += column[i * in.width] * column[j * in.width];
      }
      product = warp_sum(product);
      if (threadIdx.x % kWarp > 0) continue;
      const int64_t a = in.groups[i], b = in.groups[j];
      sums[b * in.size + a] = sums[a * in.size + b] += product;
    }
  }
}

}  // namespace

void add_gram(const Context& ctx, const std::vector<Tensor>& rows, const Tensor& gram,
              const Tensor& partials) {
  with_real(rows.at(0), [&]<class T>(T) {
    const Gram<T> in(rows, gram, partials);
    const int64_t parts = std::min(ceil_div(in.length, 8 * kSumThreads), in.most_parts);
    for (int top = 0; top < in.size; top += kGroup) {
      for (int left = 0; left <= top; left += kGroup) {
        const Group<T> above(in.rows, top), beside(in.rows, left);
        launch(ctx, sum_gram_tiles<T>, {above.tiles() * beside.tiles(), kSumThreads, 0, parts},
               above, beside, in.length, in.size, in.partials);
      }
    }
    launch(ctx, sum_partials<double>, {in.size * in.size, kSumThreads}, in.partials, parts, in.sums,
           true);
  });
}

void add_gram_of_runs(const Context& ctx, const Tensor& rows, const Tensor& runs,
                      const Tensor& groups, const Tensor& gram, const Tensor& partials) {
  with_real(rows, [&]<class T>(T) {
    const GramOfRuns<T> in(rows, runs, groups, gram, partials, std::max<int64_t>(runs.numel(), 1));
    launch(ctx, sum_pairs_of_runs<T>, {in.parts, kSumThreads}, in);
    launch(ctx, sum_partials<double>, {in.size * in.size, kSumThreads}, in.partials, in.parts,
           in.sums, true);
  });
}

void gem_coefficients(const Context& ctx, const Tensor& gram, const Tensor& products, double margin,
                      double ridge, const Tensor& coefficients, const Tensor& workspace) {
  const ActiveSet problem(gram, products, margin, ridge, coefficients, workspace);
  const int warps = int(std::clamp<int64_t>(products.numel() / 2, 1, 8));
  launch(ctx, solve_in_one_block, {1, warps * kWarp}, problem);
}

}  // namespace cgl::CGL_BACKEND
