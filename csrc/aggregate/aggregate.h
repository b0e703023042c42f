// out = relu?(M (x where gate > 0) + bias), for M an adjacency matrix or its transpose. The forward
// pass has no gate. The backward pass has the transpose, and is gated by the forward's output.
//
// Without `values`, entry (i, j) of M is row_scale(i) * source_scale(j), as aggregate/operator.h
// defines them. With `values`, the entry stored at position k is values[matrix.order[k]], the self
// loop of row i is values[e + i] for a pool of e entries, and `mode` names no norm.
//
// Each sum runs in an order that the row's entries and the width fix.
#pragma once

#include "aggregate/matrix.h"
#include "common/kernel.h"

// `mode` is a sum of the flags in aggregate/operator.h. The result is 0 once the work is done or
// queued. A backend that needs a larger workspace does nothing, and returns the bytes it needs.
CGL_KERNEL(int64_t, aggregate,
           (const Context& ctx,
            const Tensor& x,       // [n, d], any strides and floating type
            const Tensor& gate,    // like x, or None
            const Tensor& bias,    // [d], in the type of the sums, or None
            const Tensor& values,  // [e] or [e + m], in the type of the sums, or None
            const Matrix& matrix,  // m rows over n sources
            int mode,
            const Tensor& out,          // [m, d], or None for the column sums alone
            const Tensor& column_sums,  // out [d], of the gated x, in the sums' type; or None
            const Tensor& workspace));  // uint8, or None

// Returns the neighbours in one chunk for a graph on the device of `like`, or 0 to cut no row.
CGL_KERNEL(int64_t, hub_length, (const Context& ctx, const Tensor& like, int64_t mean_degree));
