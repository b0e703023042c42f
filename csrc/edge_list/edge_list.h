// Edges as PyG lists them: directed, in any order, with repeats and self loops. `edge_index` is
// [2, e], source then target, int32 or int64, with any strides. No entry point waits for the
// device.
#pragma once

#include "aggregate/matrix.h"
#include "common/kernel.h"

// Fills `out` with a row for each target, which holds the sources of its edges in the order of the
// list. With `by_source` the two ends swap roles. `out.order`, if given, gets each entry's place in
// the list. `out.chunks` has room for min(e / 32, m) + 1 chunks, which is enough for hub_length.
//
// The CPU returns false if an id is out of range. A GPU stops with a device error instead.
CGL_KERNEL(bool, group_edges,
           (const Context& ctx, const Tensor& edge_index, bool by_source,
            int64_t other_ends,  // the number of nodes that the entries can name
            bool drop_loops, const Matrix& out,
            const Tensor& last_loop,  // out, int32 [m]: the place of row i's last self loop in the
                                      // list, or e + i if it has none; or None
            const Tensor& cursors));  // int64 [m + 2], scratch

// out[k] is the dot product of at_target[t] and at_source[s], for the edge (s, t) at place k. This
// is the gradient of an aggregation by its edges' values. With `self_loops` a listed loop gets 0,
// and out[e + i] is that of node i with itself. An edge with an id out of range gets 0 too.
CGL_KERNEL(void, edge_products,
           (const Context& ctx,
            const Tensor& at_target,  // [m, d], float32 or float64
            const Tensor& at_source,  // [n, d], the same type
            const Tensor& edge_index, bool self_loops,
            const Tensor& out));  // [e], or [e + m] with self loops
