// Adam, in place, on the gradient
//   scale * gradient + weight_decay * weight + 2 * importance * (weight - anchor).
// Results too small to be normal numbers are stored as zero.
#pragma once

#include <vector>

#include "common/fields.h"
#include "common/kernel.h"

namespace cgl {

// Contiguous tensors of one shape, all float32 or all float64. The last two may both be None.
struct AdamTensors {
  Tensor weight, mean, square, importance, anchor;
  CGL_FIELDS(weight, mean, square, importance, anchor);
};

// `count` is a float64 scalar on the device, so that a replayed CUDA graph sees it change. It is
// the number of the step to take, from 1.
struct AdamSettings {
  Tensor count;
  double lr, beta1, beta2, eps, weight_decay;
  CGL_FIELDS(count, lr, beta1, beta2, eps, weight_decay);
};

}  // namespace cgl

// Takes one step on each of several weights. `scale` is a float64 scalar, or None for 1.
CGL_KERNEL(void, adam_step,
           (const Context& ctx, const std::vector<AdamTensors>& weights,
            const std::vector<Tensor>& gradients, const AdamSettings& settings,
            const Tensor& scale));

// Takes the steps after number `since` (a float64 scalar), up to the settings' count, on some rows
// (int32, distinct and within the matrix) of one weight, with a gradient of zero.
CGL_KERNEL(void, adam_idle_steps,
           (const Context& ctx, const AdamTensors& weight, const Tensor& rows,
            const AdamSettings& settings, const Tensor& since));
