// Uniform neighbour sampling without replacement. Rows are as in grow/grow.h.
#pragma once

#include "common/kernel.h"

// Row i of the result is nodes[i] and then out_length[i] - 1 <= length[i] entries of row i: all of
// them in order, or the ones at positions that depend on the seed, nodes[i] and the two lengths.
CGL_KERNEL(void, sample_rows,
           (const Context& ctx, const Tensor& start, const Tensor& length, const Tensor& columns,
            const Tensor& nodes,  // int64 [rows]
            int64_t seed, const Tensor& out_start, const Tensor& out_length,
            const Tensor& out_columns));
