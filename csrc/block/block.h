// Cuts Blocks out of a graph. Rows are (start, length, columns) as in grow/grow.h.
#pragma once

#include "common/kernel.h"

// Copies row i to out_columns[out_start[i]:], after first[i] if `first` (int64) is given.
CGL_KERNEL(void, copy_rows,
           (const Context& ctx, const Tensor& start, const Tensor& length, const Tensor& columns,
            const Tensor& first, const Tensor& out_start, const Tensor& out_columns));

// Sets one bit for each node that is in `columns` and not in `leading`.
CGL_KERNEL(void, mark_sources,
           (const Context& ctx, const Tensor& columns,
            const Tensor& leading,   // int64, without repeats, each of them in `columns`
            const Tensor& marks,     // int32 [words], zero on entry
            const Tensor& counts));  // out, int32 [words]: the bits set in each word

// Lists the marked nodes, ascending, after the leading ones; then columns = position[columns].
CGL_KERNEL(void, number_sources,
           (const Context& ctx, const Tensor& marks,
            const Tensor& ends,  // int32 [words]: the running sum of `counts`
            int64_t leading,
            const Tensor& position,  // int32 [nodes]: set for the leading nodes on entry
            const Tensor& sources,   // int64: the same
            const Tensor& columns));

// Transposes rows that lie back to back and each begin with a self loop. A row of the result has
// its out_loops[i] self loops and then its other entries, each part ascending.
CGL_KERNEL(void, transpose_rows,
           (const Context& ctx, const Tensor& start, const Tensor& length, const Tensor& columns,
            const Tensor& out_start, const Tensor& out_length, const Tensor& out_columns,
            const Tensor& out_loops,
            const Tensor& cursors));  // int64 [sources + 1], scratch
