// Counts, for each row of x [n, d], the rows of another class within a radius.
//
// A cheap distance with a known error bound decides nearly every pair, and the rest are computed
// again in float64, so every backend gives the same counts. x is contiguous, finite, and float32 or
// float64; all other tensors are contiguous too, and int64 unless said.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/fields.h"
#include "common/kernel.h"

namespace cgl {

// These are the fields of cgl_ext.features.SparseRows. No row has a column twice.
struct SparsePoints {
  Tensor offsets, columns, values;
  int64_t width = 0;

  CGL_FIELDS(offsets, columns, values, width);
};

// Returns a power of two that brings the radius near 1, so that float32 suits data of any scale.
inline double filter_scale(double squared_radius) {
  return std::ldexp(1.0, -std::clamp(std::ilogb(squared_radius) / 2, -100, 100));
}

// This is added to the filter's error bound, for what underflows.
inline constexpr float kUnderflow = 1e-30f;

}  // namespace cgl

// Returns the size in bytes of radius_count's workspace.
CGL_KERNEL(int64_t, radius_count_workspace, (const Context& ctx, const Tensor& x));

// order [n] lists the rows class by class, and the class of order[i] ends before position ends[i].
// Adds to counts [n] the pairs whose squared distance is under squared_radius. n is positive.
CGL_KERNEL(void, radius_count,
           (const Context& ctx, const Tensor& x, const Tensor& order, const Tensor& ends,
            double squared_radius, const Tensor& counts, const Tensor& workspace));

// Sets out[p] (float64) to the squared distance of rows pairs[p, 0] and pairs[p, 1].
CGL_KERNEL(void, pair_distances,
           (const Context& ctx, const Tensor& x, const Tensor& pairs, const Tensor& out));

// The same three take sparse rows on the CPU. On a GPU, tensor cores make dense rows the faster.
CGL_CPU_KERNEL(int64_t, sparse_radius_count_workspace, (const Context& ctx, const SparsePoints& x));
CGL_CPU_KERNEL(void, sparse_radius_count,
               (const Context& ctx, const SparsePoints& x, const Tensor& order, const Tensor& ends,
                double squared_radius, const Tensor& counts, const Tensor& workspace));
CGL_CPU_KERNEL(void, sparse_pair_distances,
               (const Context& ctx, const SparsePoints& x, const Tensor& pairs, const Tensor& out));
