// Turns edge lists into rows, and appends rows to CSR with slack. Row i of (start, length, columns)
// is columns[start[i] : start[i] + length[i]]; starts are int64, all else int32. The old_ arrays
// may have fewer rows than the batch. Where a row lies in a pool is up to the backend; what it
// holds, and in which order, is not.
#pragma once

#include "common/kernel.h"

// Row t gets every s != t with an edge (s, t), or also (t, s) if symmetric: once, ascending.
CGL_KERNEL(void, sort_edges,
           (const Context& ctx,
            const Tensor& source,  // [e], int32 or int64
            const Tensor& target,  // [e], the same type
            bool symmetric,
            const Tensor& start,      // out [n]
            const Tensor& length,     // out [n]
            const Tensor& columns,    // out [e], or [2 e] if symmetric
            const Tensor& cursors));  // int64 [n + 1], scratch

// Removes from a batch's ascending rows, in place, the entries that the old rows have.
// The first old_ordered[i] entries of old row i ascend, and are searched instead of read.
CGL_KERNEL(void, drop_known,
           (const Context& ctx, const Tensor& old_start, const Tensor& old_length,
            const Tensor& old_ordered, const Tensor& old_columns, const Tensor& start,
            const Tensor& length, const Tensor& columns));

// Finds each row a place with room for `added` more entries: where it is, unless it is full or
// `repack` is set, and otherwise at the cursor.
CGL_KERNEL(void, place_rows,
           (const Context& ctx, const Tensor& old_start, const Tensor& old_length,
            const Tensor& old_room, const Tensor& added, bool repack,
            const Tensor& start,     // out [n]
            const Tensor& room,      // out [n]
            const Tensor& cursor));  // int64 [1], the first free entry; moved on

// Fills those places with the old entries, unless they are there already, and then the batch's.
CGL_KERNEL(void, append_rows,
           (const Context& ctx, const Tensor& old_start, const Tensor& old_length,
            const Tensor& old_ordered, const Tensor& old_columns, const Tensor& batch_start,
            const Tensor& batch_length, const Tensor& batch_columns, const Tensor& start,
            const Tensor& length,     // out [n]
            const Tensor& ordered,    // out [n]
            const Tensor& columns));  // old_columns itself, or a new pool after a repack
