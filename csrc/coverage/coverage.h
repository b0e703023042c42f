// Counts, for each row of x [n, d], the rows of another class within a radius.
//
// A cheap distance with a known error bound decides nearly every pair, and the rest are computed
// again in float64, so every backend gives the same counts. x is contiguous, finite, and float32 or
// float64; all other tensors are contiguous too, and int64 unless said.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/kernel.h"

namespace cgl {

// The filter measures from the mean of this many evenly spaced rows.
inline constexpr int64_t kSampledRows = 64;

// A power of two that brings the radius near 1, so that the float32 filter suits data of any scale.
inline double filter_scale(double squared_radius) {
  return std::ldexp(1.0, -std::clamp(std::ilogb(squared_radius) / 2, -100, 100));
}

// Added to the filter's error bound, for what underflows.
inline constexpr float kUnderflow = 1e-30f;

}  // namespace cgl

// The size in bytes of radius_count's workspace.
CGL_KERNEL(int64_t, radius_count_workspace, (const Context& ctx, const Tensor& x));

// order [n] lists the rows class by class, and the class of order[i] ends before position ends[i].
// Adds to counts [n] the pairs whose squared distance is under squared_radius. n is positive.
CGL_KERNEL(void, radius_count,
           (const Context& ctx, const Tensor& x, const Tensor& order, const Tensor& ends,
            double squared_radius, const Tensor& counts, const Tensor& workspace));

// out[p] (float64) = the squared distance of rows pairs[p, 0] and pairs[p, 1].
CGL_KERNEL(void, pair_distances,
           (const Context& ctx, const Tensor& x, const Tensor& pairs, const Tensor& out));
