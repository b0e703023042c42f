// GEM's projection of a gradient: dot products, a small quadratic programme, and a weighted sum.
#pragma once

#include <vector>

#include "common/kernel.h"

// GEM's dual problem: the v >= margin that minimises v'(gram + ridge I)v / 2 + products'v, or
// zeros if no product is negative. All tensors are contiguous float64.
//
// gram [t, t], symmetric and positive semidefinite up to rounding; products [t];
// coefficients [t], written; workspace [t + 4, t + 1].
CGL_KERNEL(void, gem_coefficients,
           (const Context& ctx, const Tensor& gram, const Tensor& products, double margin,
            double ridge, const Tensor& coefficients, const Tensor& workspace));

// Adds the dot products of m contiguous tensors of one shape, float32 or float64, to gram [m, m].
// partials is workspace [k, m, m] for any k > 0. Both are float64, as are all but short sums.
CGL_KERNEL(void, add_gram,
           (const Context& ctx, const std::vector<Tensor>& rows, const Tensor& gram,
            const Tensor& partials));

// The same for m matrices that each have only some rows. Between two neighbouring `runs` (int64,
// rising from 0 to k) lie the `rows` [slices, k, slice] that have one row number, and `groups`
// (int32 [k], below m and rising within a run) names the matrix of each.
CGL_KERNEL(void, add_gram_of_runs,
           (const Context& ctx, const Tensor& rows, const Tensor& runs, const Tensor& groups,
            const Tensor& gram, const Tensor& partials));

// total += the sum of coefficients[k] * rows[k], for float64 coefficients [m].
CGL_KERNEL(void, add_combination,
           (const Context& ctx, const std::vector<Tensor>& rows, const Tensor& coefficients,
            const Tensor& total));
