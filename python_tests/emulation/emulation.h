// Runs CUDA kernels' own source on the CPU: one block at a time, one fibre a thread. It catches
// indexing faults, divergent barriers and most missing ones, and it rounds as carelessly as a GPU
// may. It says nothing about speed or about a GPU's memory model, and is only part of test builds.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>

#include "common/kernel.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another
#define __align__(bytes) __attribute__((aligned(bytes)))

namespace cgl::emulated {

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void run_grid(dim3 grid, int threads, size_t shared_bytes, const std::function<void()>& thread);
void* shared_memory();
void __syncthreads();
int __syncthreads_or(int vote);
void __syncwarp(unsigned mask = ~0u);

// Waits for the lanes in `mask`; returns each one's `mine`, valid until their next __syncwarp.
const void* const* meet_lanes(unsigned mask, const void* mine);

// Returns read(of), where of(lane) is that lane's value: the base of every warp-wide operation.
template <class T, class Read>
auto across_lanes(unsigned mask, const T& value, Read read) {
  const void* const* values = meet_lanes(mask, &value);
  const auto result = read([&](int lane) -> const T& {
    // Reading a lane outside the mask is undefined on a GPU.
    CGL_CHECK(mask >> lane & 1, "emulation: read from a lane outside the mask");
    return *static_cast<const T*>(values[lane]);
  });
  __syncwarp(mask);
  return result;
}

inline int this_lane() { return threadIdx.x % 32; }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  const int lane = (this_lane() & -width) + (source & (width - 1));
  return across_lanes(mask, value, [&](auto of) { return of(lane); });
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = this_lane() ^ flip;
  return __shfl_sync(mask, value, lane / width > this_lane() / width ? this_lane() : lane);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  return __shfl_sync(mask, value, this_lane() - (this_lane() % width >= delta ? delta : 0));
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  return __shfl_sync(mask, value, this_lane() + (this_lane() % width + delta < width ? delta : 0));
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return across_lanes(mask, vote, [&](auto of) {
    unsigned votes = 0;
    for (int lane = 0; lane < 32; ++lane) votes |= unsigned((mask >> lane & 1) && of(lane)) << lane;
    return votes;
  });
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }

// Only the integer types for which CUDA has the operation; no kernel may use floating-point
// atomics.
template <class T>
concept Word =
    std::is_same_v<T, int> || std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long>;
template <Word T>
T atomicAdd(T* to, std::type_identity_t<T> value) {
  return (*to += value) - value;
}
template <Word T>
T atomicMin(T* to, std::type_identity_t<T> value) {
  return std::exchange(*to, std::min(*to, value));
}
template <Word T>
T atomicOr(T* to, std::type_identity_t<T> value) {
  return std::exchange(*to, *to | value);
}

using std::exp, std::exp2, std::ilogb, std::ldexp, std::log, std::sqrt, std::fabs, std::fma,
    std::max, std::min;
template <class T>
T __ldg(const T* from) {
  return *from;
}
inline int __popc(unsigned x) { return std::popcount(x); }
inline int __popcll(unsigned long long x) { return std::popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }

// This build fuses products into the sums that follow them, as nvcc does, except for these two.
inline float __fmul_rn(float a, float b) {
  const volatile float rounded = a * b;
  return rounded;
}
inline double __dmul_rn(double a, double b) {
  const volatile double rounded = a * b;
  return rounded;
}

// A GPU's approximate functions are up to 2 units in the last place off. The error here depends on
// the argument alone, so that results repeat.
inline float approximate(float exact, float argument) {
  if (!std::isnormal(exact) || argument == 0) return exact;
  const int error = int((__float_as_uint(argument) * 2654435761u >> 16) % 5) - 2;
  return __uint_as_float(__float_as_uint(exact) + error);
}
inline float rsqrt(float x) { return approximate(float(1 / std::sqrt(double(x))), x); }
inline double rsqrt(double x) { return 1 / std::sqrt(x); }

// What common/cuda.h defines for nvcc.

// An H100 has 132. With the variable set to 2, small inputs take the paths meant for large ones.
inline int multiprocessors(const Context&) {
  const char* count = std::getenv("CGL_EMULATED_MULTIPROCESSORS");
  return count ? std::atoi(count) : 132;
}

// An H100 has 50 MB. With the variable set lower, small inputs are cut into several slices.
inline int64_t l2_bytes(const Context&) {
  const char* bytes = std::getenv("CGL_EMULATED_L2_BYTES");
  return bytes ? std::atoll(bytes) : 50 << 20;
}

[[noreturn]] inline void stop_device(const char* message) { throw std::out_of_range(message); }

template <class Kernel, class... Args>
void start(const Context&, Kernel kernel, dim3 grid, int threads, size_t shared, Args... args) {
  run_grid(grid, threads, shared, [&] { kernel(args...); });
}

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(shared_memory());
}

inline float widen(Half x) { return float(std::bit_cast<_Float16>(x.bits)); }
inline Half to_half(float x) { return {std::bit_cast<uint16_t>(_Float16(x))}; }
inline BFloat16 to_bfloat16(float x) {
  const uint32_t bits = __float_as_uint(x);
  return {uint16_t(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

inline float power_of_two(float x) { return x < -126 ? 0 : approximate(std::exp2(x), x); }

void tensor_product(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace cgl::emulated
