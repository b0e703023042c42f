// The register tile of a matrix product on the CPU.
#pragma once

#include "common/simd.h"

namespace cgl::CGL_BACKEND {

// This is the largest tile whose sums, one row of b and one element of a fit in the registers.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kRegisters == 32 ? 4 : 2;

// Returns `v`, which the compiler must then keep in a register. When registers are scarce GCC would
// load it again for each use, and the loads would bound the product.
template <class V>
CGL_INLINE V in_register(V v) {
#if defined(__AVX2__)
  asm("" : "+v"(v));
#endif
  return v;
}

// Adds a(r, k) times vector v of row k of b to sums[r][v], for k from 0 to depth - 1 in order,
// where a(r, k) is a[r * a_row + k * a_depth] and row k of b starts at b + k * b_row.
template <class T, int Rows, int Vectors>
CGL_INLINE void gemm_tile(Vec<T> (&sums)[Rows][Vectors], const T* a, int64_t a_row, int64_t a_depth,
                          const T* b, int64_t b_row, int64_t depth) {
  for (int64_t k = 0; k < depth; ++k, a += a_depth, b += b_row) {
    Vec<T> right[Vectors];
#pragma GCC unroll 16
    for (int v = 0; v < Vectors; ++v) right[v] = in_register(load(b + v * kLanes<T>));
#pragma GCC unroll 32
    for (int r = 0; r < Rows; ++r) {
      const Vec<T> left = splat(a[r * a_row]);
#pragma GCC unroll 16
      for (int v = 0; v < Vectors; ++v) sums[r][v] += left * right[v];
    }
  }
}

}  // namespace cgl::CGL_BACKEND
