// MetaCLGraph's passes over one weight tensor, which has a learnable rate for each element.
// Unless stated, tensors are contiguous, shaped like the weight, and all float32 or all float64.
#pragma once

#include "common/kernel.h"

// The inner Adam step. Clamps the gradient to +-limit, takes it into mean and square (count:
// float64 [], the number of this step), and writes
//   fast = weight - LeakyReLU_leak(rate) * mean / sqrt(square + eps), with unbiased moments;
//   by_rate and, unless it is None, by_gradient: the derivatives of fast.
CGL_KERNEL(void, meta_inner_step,
           (const Context& ctx, const Tensor& weight, const Tensor& gradient, const Tensor& rate,
            const Tensor& mean, const Tensor& square, const Tensor& count, const Tensor& fast,
            const Tensor& by_rate, const Tensor& by_gradient, double limit, double leak,
            double beta1, double beta2, double eps));

// Multiplies by_rate by at_fast, the meta gradient at the fast weights, which gives the rates'
// gradient. Adds the squared norms of at_weight and of that to squares (float64 [2]).
// partials is workspace: float64 [k, 2] for any k > 0.
CGL_KERNEL(void, meta_rate_gradient,
           (const Context& ctx, const Tensor& by_rate, const Tensor& at_fast,
            const Tensor& at_weight, const Tensor& squares, const Tensor& partials));

// The paper's outer step, after fast = weight - rate * gradient:
//   weight = fast - max(0, rate) * at_weight;  rate += lr * at_fast * gradient.
CGL_KERNEL(void, meta_descend,
           (const Context& ctx, const Tensor& weight, const Tensor& rate, const Tensor& fast,
            const Tensor& gradient, const Tensor& at_fast, const Tensor& at_weight, double lr));
