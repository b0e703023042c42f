// The interface of elementwise_cpu.h on a GPU: an element a thread, in a grid-stride loop.
#pragma once

#include <algorithm>

#include "common/cuda.h"

namespace cgl::CGL_BACKEND {

inline constexpr int kSumThreads = 256;

template <class T>
__device__ __forceinline__ T square_root(T value) {
  return sqrt(value);
}

// The sum over a block of kSumThreads threads, in every thread, in a fixed order.
template <class T>
__device__ T sum_over_block(T value) {
  __shared__ T by_warp[kSumThreads / kWarp];
  value = warp_sum(value);
  __syncthreads();  // an earlier call's readers are done
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  T total = 0;
  for (int warp = 0; warp < kSumThreads / kWarp; ++warp) total += by_warp[warp];
  return total;
}

// Block b sums column b of partials[parts, gridDim.x] into totals[b], or onto it if `add`.
template <class T>
__global__ void sum_partials(const double* partials, int64_t parts, T* totals, bool add) {
  double total = 0;
  for (int64_t part = threadIdx.x; part < parts; part += kSumThreads) {
    total += partials[part * gridDim.x + blockIdx.x];
  }
  total = sum_over_block(total);
  if (threadIdx.x == 0) totals[blockIdx.x] = T(add ? totals[blockIdx.x] + total : total);
}

template <class T>
struct Element {
  int64_t index;

  CGL_HOST_DEVICE T load(const T* array) const { return array[index]; }
  CGL_HOST_DEVICE void store(T* array, T value) const { array[index] = value; }
};

// One thread a block derives the constants, which take powers in double precision.
template <class T, class Rule, bool Sums>
__global__ void apply_rule(Rule rule, int64_t count, double* partials) {
  __shared__ decltype(rule.constants()) derived;
  if (threadIdx.x == 0) derived = rule.constants();
  __syncthreads();
  const auto constants = derived;
  [[maybe_unused]] T first = 0, second = 0;
  for (int64_t i = thread_in_grid(); i < count; i += int64_t(gridDim.x) * kSumThreads) {
    if constexpr (Sums) {
      const auto terms = rule(Element<T>{i}, constants);
      first += terms.first, second += terms.second;
    } else {
      rule(Element<T>{i}, constants);
    }
  }
  if constexpr (Sums) {
    first = sum_over_block(first), second = sum_over_block(second);
    if (threadIdx.x == 0) partials[2 * blockIdx.x] = first, partials[2 * blockIdx.x + 1] = second;
  }
}

template <class T, class Rule>
void for_elements(const Context& ctx, int64_t count, const Rule& rule) {
  const int64_t resident = multiprocessors(ctx) * (2048 / kSumThreads);
  const int64_t blocks = std::min(ceil_div(count, kSumThreads), resident);
  launch(ctx, apply_rule<T, Rule, false>, {blocks, kSumThreads}, rule, count, nullptr);
}

template <class T, class Rule>
void sum_elements(const Context& ctx, int64_t count, const Rule& rule, double* partials,
                  int64_t most, double* totals) {
  const int64_t blocks = std::min(ceil_div(count, kSumThreads), most);
  launch(ctx, apply_rule<T, Rule, true>, {blocks, kSumThreads}, rule, count, partials);
  launch(ctx, sum_partials<double>, {2, kSumThreads}, partials, blocks, totals, true);
}

}  // namespace cgl::CGL_BACKEND
