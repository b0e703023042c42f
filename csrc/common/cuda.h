// The only way from a kernel to CUDA's runtime. Kernels use this header's functions, static
// __shared__ arrays, __syncthreads, warp shuffles and votes, and integer atomics. Compiled by a
// host compiler, as in test builds, the same source runs on python_tests/emulation/.
#pragma once

#include "common/kernel.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdio>
#else
#include "emulation.h"
#endif

namespace cgl::CGL_BACKEND {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;

// N elements moved by one load or store, from an address that is a multiple of their size.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T at[N];
};

#ifdef __CUDACC__

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
  }
}

inline int multiprocessors(const Context& ctx) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, ctx.device));
  return count;
}

inline int64_t l2_bytes(const Context& ctx) {
  int bytes = 0;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrL2CacheSize, ctx.device));
  return bytes;
}

// Aborts the kernel, as torch's indexing kernels do for a bad index. The host sees the error at its
// next wait for the device.
__device__ __forceinline__ void stop_device(const char* message) {
  printf("cgl_ext: %s\n", message);
  __trap();
}

template <class Kernel, class... Args>
void start(const Context& ctx, Kernel kernel, dim3 grid, int threads, size_t shared, Args... args) {
  if (shared > 48 * 1024) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(shared)));
  }
  kernel<<<grid, threads, shared, static_cast<cudaStream_t>(ctx.stream)>>>(args...);
  check(cudaGetLastError());
}

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

__device__ __forceinline__ float widen(Half x) { return __half2float(__ushort_as_half(x.bits)); }
__device__ __forceinline__ Half to_half(float x) { return {__half_as_ushort(__float2half_rn(x))}; }
__device__ __forceinline__ BFloat16 to_bfloat16(float x) {
  return {__bfloat16_as_ushort(__float2bfloat16_rn(x))};
}

// 2^x in one instruction, to about 2 ulps; 0 below the least normal number.
__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A whole warp adds a [16, 16] times b [16, 8] to sums [16, 8] on the tensor cores. A word is two
// halves, the first in its low bits. With g = lane / 4 and t = lane % 4 * 2, a lane holds (PTX ISA,
// "Matrix Fragments for mma.m16n8k16 with floating point type"):
//   a: pairs along a row from (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8)
//   b: pairs down a column from (t, g), (t + 8, g)
//   sums: (g, t), (g, t + 1), (g + 8, t), (g + 8, t + 1)
__device__ __forceinline__ void tensor_product(float (&sums)[4], const uint32_t (&a)[4],
                                               uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif

__device__ __forceinline__ float widen(BFloat16 x) {
  return __uint_as_float(uint32_t(x.bits) << 16);
}
__device__ __forceinline__ float widen(float x) { return x; }
__device__ __forceinline__ double widen(double x) { return x; }

__device__ __forceinline__ double power_of_two(double x) { return exp2(x); }

// Rounds a sum to the stored type.
template <class T>
__device__ __forceinline__ T narrow(Sum<T> x) {
  if constexpr (std::is_same_v<T, Half>)
    return to_half(x);
  else if constexpr (std::is_same_v<T, BFloat16>)
    return to_bfloat16(x);
  else
    return x;
}

struct Launch {
  int64_t blocks;  // This is gridDim.x. An empty grid launches nothing.
  int threads;
  size_t shared_bytes = 0;  // This is what dynamic_shared() returns room for.
  int64_t blocks_y = 1;
};

// Queues the kernel on the caller's stream.
template <class... Params, class... Args>
void launch(const Context& ctx, void (*kernel)(Params...), Launch shape, Args... args) {
  if (shape.blocks == 0 || shape.blocks_y == 0) return;
  CGL_CHECK(shape.blocks <= INT32_MAX && shape.blocks_y <= 65535,
            "the input is too large for one CUDA grid");
  start(ctx, kernel, dim3(unsigned(shape.blocks), unsigned(shape.blocks_y)), shape.threads,
        shape.shared_bytes, Params(args)...);
}

__device__ __forceinline__ int64_t thread_in_grid() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

// The sum over a whole warp, in every lane, in a fixed order.
template <class T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

}  // namespace cgl::CGL_BACKEND
