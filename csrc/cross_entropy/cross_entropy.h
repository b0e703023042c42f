// loss = the sum over rows i of weights[i] * (logsumexp(logits[i]) - logits[i, targets[i]]).
//
// logits    [n, c], float32 or float64; every tensor is contiguous
// targets   int64 [n]; one outside the row or its mask counts as a logit of minus infinity
// weights   [n]
// mask      bool [n, c], true for the columns that take part; or None for all
// loss      [], written
// gradient  [n, c], written with the derivative by the logits; or None
// partials  workspace: float64 [k] for any k > 0
#pragma once

#include "common/fields.h"
#include "common/kernel.h"

namespace cgl {

// A CSR matrix, as sparse_matmul.h describes it.
struct SparseRows {
  Tensor offsets, columns, values;
  int64_t width;
  CGL_FIELDS(offsets, columns, values, width);
};

}  // namespace cgl

CGL_KERNEL(void, cross_entropy,
           (const Context& ctx, const Tensor& logits, const Tensor& targets, const Tensor& weights,
            const Tensor& mask, const Tensor& loss, const Tensor& gradient,
            const Tensor& partials));

// The same for logits = matrix @ out [m, c] + bias ([c], or None). It also writes the derivatives
// by `out` and by the bias, for which it needs the matrix's transpose.
CGL_KERNEL(void, head_cross_entropy,
           (const Context& ctx, const SparseRows& matrix, const SparseRows& transpose,
            const Tensor& out, const Tensor& bias, const Tensor& targets, const Tensor& weights,
            const Tensor& mask, const Tensor& loss, const Tensor& gradient, const Tensor& of_out,
            const Tensor& of_bias, const Tensor& partials));
