// One step of Adam, in place, on the gradient
//   scale * gradient + weight_decay * weight + 2 * importance * (weight - anchor).
//
// weight, gradient, mean, square   contiguous, of one shape, float32 or float64
// importance, anchor               the same, or both None
// count                            float64 []: the number of this step, from 1
// scale                            float64 [], or None for 1
//
// Results too small to be normal numbers are stored as zero.
#pragma once

#include "common/kernel.h"

CGL_KERNEL(void, adam_step,
           (const Context& ctx, const Tensor& weight, const Tensor& gradient, const Tensor& mean,
            const Tensor& square, const Tensor& count, const Tensor& importance,
            const Tensor& anchor, const Tensor& scale, double lr, double beta1, double beta2,
            double eps, double weight_decay));
