// GEM's dual problem: the v >= margin that minimises v'(gram + ridge I)v / 2 + products'v, or
// zeros if no product is negative. All tensors are contiguous float64.
//
// gram [t, t], symmetric and positive semidefinite up to rounding; products [t];
// coefficients [t], written; workspace [t + 4, t + 1].
#pragma once

#include "common/kernel.h"

CGL_KERNEL(void, gem_coefficients,
           (const Context& ctx, const Tensor& gram, const Tensor& products, double margin,
            double ridge, const Tensor& coefficients, const Tensor& workspace));
