#include "common/elementwise_cuda.h"
#include "cross_entropy/arguments.h"
#include "cross_entropy/cross_entropy.h"

namespace cgl::CGL_BACKEND {
namespace {

// A group of `lanes` lanes takes a row, so that a warp reads consecutive logits however narrow the
// rows are. Each block leaves one partial loss, which a second pass adds in order.
template <class T>
__global__ void softmax_by_lane_groups(CrossEntropy<T> in, int lanes) {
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
    for (int64_t k = lane; in.gradient && k < columns; k += lanes) {
      in.gradient[first + k] = exp(score(k) - top) * share - (k == target ? weight : T(0));
    }
    if (lane == 0) {
      const T chosen = target >= 0 && target < columns ? score(target) : never;
      losses += weight * (log(total) + (top - chosen));
    }
  }
  losses = sum_over_block(losses);
  if (threadIdx.x == 0) in.partials[blockIdx.x] = losses;
}

}  // namespace

void cross_entropy(const Context& ctx, const Tensor& logits, const Tensor& targets,
                   const Tensor& weights, const Tensor& mask, const Tensor& loss,
                   const Tensor& gradient, const Tensor& partials) {
  with_real(logits, [&]<class T>(T) {
    const CrossEntropy<T> in(logits, targets, weights, mask, loss, gradient, partials);
    int lanes = 1;
    while (lanes < kWarp && 2 * lanes < in.columns) lanes *= 2;
    const int64_t blocks = std::min(ceil_div(in.rows, kSumThreads / lanes), in.most_parts);
    launch(ctx, softmax_by_lane_groups<T>, {blocks, kSumThreads}, in, lanes);
    launch(ctx, sum_partials<T>, {1, kSumThreads}, in.partials, blocks, in.loss, false);
  });
}

}  // namespace cgl::CGL_BACKEND
