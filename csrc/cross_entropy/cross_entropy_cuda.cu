#include "common/elementwise_cuda.h"
#include "cross_entropy/arguments.h"
#include "cross_entropy/cross_entropy.h"
#include "sparse_matmul/arguments.h"

namespace cgl::CGL_BACKEND {
namespace {

// One element of a sparse product, for rows too short to share among threads.
template <class T>
__device__ T element_of(const SparseProduct<T>& in, int64_t row, int64_t column) {
  T sum = 0;
#pragma unroll 4
  for (int64_t e = in.offsets[row], end = in.offsets[row + 1]; e < end; ++e) {
    sum += in.values[e] * in.weight[in.columns[e] * in.outputs + column];
  }
  return sum;
}

// The first stage of a row: nothing, or the product that gives its logits.
struct Given {
  __device__ void operator()(int64_t, int64_t) const {}
};

template <class T>
struct FromHead {
  SparseProduct<T> product;
  const T* bias;

  __device__ void operator()(int64_t row, int64_t k) const {
    product.out[row * product.outputs + k] = element_of(product, row, k) + (bias ? bias[k] : T(0));
  }
};

// A group of `lanes` lanes takes a row, so that a warp reads consecutive logits however narrow the
// rows are. Each block leaves one partial loss, which a second pass adds in order. A lane
// reads only its own logits, so their gradient may replace them.
template <class T, class Logits>
__global__ void softmax_by_lane_groups(CrossEntropy<T> in, int lanes, Logits compute) {
  const T never = -INFINITY;
  const int lane = threadIdx.x % lanes, block_rows = kSumThreads / lanes;
  T losses = 0;
  for (int64_t base = int64_t(blockIdx.x) * block_rows; base < in.rows;
       base += int64_t(gridDim.x) * block_rows) {
    // Groups past the last row stay for the shuffles, with no columns.
    const int64_t row = base + threadIdx.x / lanes, first = row * in.columns;
    const int64_t columns = row < in.rows ? in.columns : 0;
    const auto score = [&](int64_t k) {
      return in.mask && !in.mask[first + k] ? never : in.logits[first + k];
    };
    for (int64_t k = lane; k < columns; k += lanes) compute(row, k);
    T top = never, total = 0;
    for (int64_t k = lane; k < columns; k += lanes) top = max(top, score(k));
    for (int step = lanes / 2; step > 0; step /= 2) {
      top = max(top, __shfl_xor_sync(kAllLanes, top, step));
    }
    for (int64_t k = lane; k < columns; k += lanes) total += exp(score(k) - top);
    for (int step = lanes / 2; step > 0; step /= 2) {
      total += __shfl_xor_sync(kAllLanes, total, step);
    }
    if (row >= in.rows) continue;
    const int64_t target = in.targets[row];
    const T weight = in.weights[row], share = weight / total;
    if (lane == 0 && (target < 0 || target >= columns)) losses -= weight * never;
    for (int64_t k = lane; k < columns; k += lanes) {
      const T own = score(k);
      if (k == target) losses += weight * (log(total) + (top - own));
      if (in.gradient)
        in.gradient[first + k] = exp(own - top) * share - (k == target ? weight : T(0));
    }
  }
  losses = sum_over_block(losses);
  if (threadIdx.x == 0) in.partials[blockIdx.x] = losses;
}

// Returns the number of partial losses.
template <class T, class Logits>
int64_t start_softmax(const Context& ctx, const CrossEntropy<T>& in, Logits compute) {
  int lanes = 1;
  while (lanes < kWarp && 2 * lanes < in.columns) lanes *= 2;
  const int64_t blocks = std::min(ceil_div(in.rows, kSumThreads / lanes), in.most_parts);
  launch(ctx, softmax_by_lane_groups<T, Logits>, {blocks, kSumThreads}, in, lanes, compute);
  return blocks;
}

// The first blocks each sum a column of the gradient, and one adds up the loss. In the others a
// thread takes an element of the product with the transpose.
template <class T>
__global__ void finish_head(CrossEntropy<T> in, int64_t parts, SparseProduct<T> back, T* of_bias) {
  const int64_t k = blockIdx.x;
  if (k > in.columns) {
    const int64_t i = thread_in_grid() - (in.columns + 1) * kSumThreads;
    if (i < back.rows * in.columns) back.out[i] = element_of(back, i / in.columns, i % in.columns);
    return;
  }
  double total = 0;
  for (int64_t i = threadIdx.x; i < (k < in.columns ? in.rows : parts); i += kSumThreads) {
    total += k < in.columns ? double(in.gradient[i * in.columns + k]) : in.partials[i];
  }
  total = sum_over_block(total);
  if (threadIdx.x == 0) *(k < in.columns ? of_bias + k : in.loss) = T(total);
}

}  // namespace

void cross_entropy(const Context& ctx, const Tensor& logits, const Tensor& targets,
                   const Tensor& weights, const Tensor& mask, const Tensor& loss,
                   const Tensor& gradient, const Tensor& partials) {
  with_real(logits, [&]<class T>(T) {
    const CrossEntropy<T> in(logits, targets, weights, mask, loss, gradient, partials);
    const int64_t parts = start_softmax(ctx, in, Given{});
    launch(ctx, sum_partials<T>, {1, kSumThreads}, in.partials, parts, in.loss, false);
  });
}

void head_cross_entropy(const Context& ctx, const SparseRows& matrix, const SparseRows& transpose,
                        const Tensor& out, const Tensor& bias, const Tensor& targets,
                        const Tensor& weights, const Tensor& mask, const Tensor& loss,
                        const Tensor& gradient, const Tensor& of_out, const Tensor& of_bias,
                        const Tensor& partials) {
  with_real(out, [&]<class T>(T) {
    const CrossEntropy<T> in(gradient, targets, weights, mask, loss, gradient, partials);
    const FromHead<T> head{
        {matrix.offsets, matrix.columns, matrix.values, matrix.width, out, gradient},
        bias ? shaped<T>(bias, "bias", {in.columns}) : nullptr};
    const SparseProduct<T> back(transpose.offsets, transpose.columns, transpose.values,
                                transpose.width, gradient, of_out);
    const int64_t parts = start_softmax(ctx, in, head);
    const int64_t blocks = in.columns + 1 + ceil_div(of_out.numel(), kSumThreads);
    launch(ctx, finish_head<T>, {blocks, kSumThreads}, in, parts, back,
           shaped<T>(of_bias, "of_bias", {in.columns}));
  });
}

}  // namespace cgl::CGL_BACKEND
