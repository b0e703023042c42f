// A thread takes an element at a time. One launch serves several weights, a row of the grid each,
// because a model's small weights would otherwise cost a launch apiece.
#include "common/elementwise_cuda.h"

#include "adam/arguments.h"

namespace cgl::CGL_BACKEND {
namespace {

constexpr int kWeightsALaunch = 8;

template <class T>
struct Descents {
  Descent<T> of[kWeightsALaunch];
};

template <class T>
__global__ void step_each_weight(Descents<T> all, AdamClock clock, const double* scale) {
  __shared__ AdamStep<T> derived;
  const Descent<T> in = all.of[blockIdx.y];
  if (int64_t(blockIdx.x) * kSumThreads >= in.size) return;
  if (threadIdx.x == 0) derived = clock.step<T>(*clock.count);
  __syncthreads();
  const AdamStep<T> step = derived;
  const T factor = scale ? T(*scale) : T(1);
  for (int64_t i = thread_in_grid(); i < in.size; i += int64_t(gridDim.x) * kSumThreads) {
    in.arrays.update(Element<T>{i}, step, factor * in.gradient[i]);
  }
}

// Each thread derives the numbers of one step for the whole block, which then takes those steps.
template <class T>
__global__ void step_idle_elements(IdleRows<T> in) {
  __shared__ AdamStep<T> steps[kSumThreads];
  const int64_t i = thread_in_grid(), row = i / in.width;
  const double last = *in.clock.count;
  for (double first = *in.since + 1; first <= last; first += kSumThreads) {
    __syncthreads();
    steps[threadIdx.x] = in.clock.template step<T>(first + threadIdx.x);
    __syncthreads();
    if (row >= in.count) continue;
    const Element<T> at{in.rows[row] * in.width + i % in.width};
    for (int k = 0; k < kSumThreads && first + k <= last; ++k) in.arrays.update(at, steps[k], T(0));
  }
}

}  // namespace

void adam_step(const Context& ctx, const std::vector<AdamTensors>& weights,
               const std::vector<Tensor>& gradients, const AdamSettings& settings,
               const Tensor& scale) {
  CGL_CHECK(weights.size() == gradients.size(), "each weight needs one gradient");
  const double* const factor = scale ? shaped<double>(scale, "scale", {}) : nullptr;
  for (size_t first = 0; first < weights.size();) {
    with_real(weights[first].weight, [&]<class T>(T) {
      Descents<T> all;
      int64_t count = 0, largest = 0;
      do {
        all.of[count] = Descent<T>(weights[first], gradients[first]);
        largest = std::max(largest, all.of[count++].size);
      } while (++first < weights.size() && count < kWeightsALaunch &&
               weights[first].weight.dtype == dtype_of<T>());
      const int64_t resident = multiprocessors(ctx) * (2048 / kSumThreads);
      const int64_t blocks = std::min(ceil_div(largest, kSumThreads), resident);
      launch(ctx, step_each_weight<T>, {blocks, kSumThreads, 0, count}, all, AdamClock(settings),
             factor);
    });
  }
}

void adam_idle_steps(const Context& ctx, const AdamTensors& weight, const Tensor& rows,
                     const AdamSettings& settings, const Tensor& since) {
  with_real(weight.weight, [&]<class T>(T) {
    const IdleRows<T> in(weight, rows, settings, since);
    launch(ctx, step_idle_elements<T>, {ceil_div(in.count * in.width, kSumThreads), kSumThreads},
           in);
  });
}

}  // namespace cgl::CGL_BACKEND
