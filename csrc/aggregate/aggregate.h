// out = relu?(M (x where gate > 0) + bias), for M a normalised adjacency matrix or its transpose.
// The forward pass has no gate; the backward pass has the transpose, gated by the forward's output.
//
// Entry (i, j) of the matrix is row_scale(i) * source_scale(j), as aggregate/operator.h defines
// them. Each sum runs in an order that the row's entries and the width fix.
#pragma once

#include <vector>

#include "common/kernel.h"

// `matrix` is, in order and with None for what is absent:
//   start, length, columns  the m rows, as in grow/grow.h
//   loops                   int32 [m]: a row's first entries are self loops. None: row i has the
//                           one loop (i, i), which is not stored
//   chunks                  int32 [c, 3]: row, begin and end among its neighbours, for the pieces
//                           of every row that is longer than the first piece
//   row_degree              int32 [m], without the self loop. None: `length`
//   source_degree           int32 [n], likewise
//   gain                    float64: a factor on the neighbours of each untransposed row
// `mode` is a sum of the flags in aggregate/operator.h.
CGL_KERNEL(void, aggregate,
           (const Context& ctx,
            const Tensor& x,     // [n, d], any strides and floating type
            const Tensor& gate,  // like x, or None
            const Tensor& bias,  // [d], in the type of the sums, or None
            const std::vector<Tensor>& matrix, int mode,
            const Tensor& out,          // [m, d], or None for the column sums alone
            const Tensor& column_sums,  // out [d], of the gated x, in the sums' type; or None
            const Tensor& workspace));  // uint8 [aggregate_workspace(...)]

// The bytes that `aggregate` needs for this x and a matrix of this size.
CGL_KERNEL(int64_t, aggregate_workspace,
           (const Context& ctx, const Tensor& x, int64_t rows, int64_t entries, int64_t chunks,
            bool gated, bool sums));

// The neighbours in one chunk, for a graph on the device of `like`; 0 if no row is to be cut.
CGL_KERNEL(int64_t, hub_length, (const Context& ctx, const Tensor& like, int64_t mean_degree));
