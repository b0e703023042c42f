// A hidden layer on constant sparse inputs, with the product that follows it:
//   hidden = mix[k] @ ... @ mix[1] @ x @ w1[used] + b1, where the gate is open, and otherwise 0
//   out = hidden @ w2;  probed = some rows of hidden
// The gate is open where `gate`, another hidden layer, is positive. The forward pass may have no
// gate, which is a ReLU. Inputs that are not `rectified` have no gate at all.
//
// All tensors are contiguous, and all reals are float32 or all float64. The caller has checked the
// indices. Each sum runs in an order that the inputs fix, whatever the number of threads.
#pragma once

#include <vector>

#include "adam/adam.h"

namespace cgl {

// A sparse matrix: on the CPU as `tile_rows` wrote it, and on a GPU as CSR (see sparse_matmul.h).
struct LayerMatrix {
  int64_t height, width;
  Tensor tiles, offsets, columns, values;
  CGL_FIELDS(height, width, tiles, offsets, columns, values);
};

struct LayerInputs {
  std::vector<LayerMatrix> chain;       // x, then each mix. The last has a row a hidden row.
  std::vector<LayerMatrix> transposes;  // Their transposes, which only a backward pass needs.
  Tensor used;                          // int32: the row of w1 for each column of x, distinct.
  Tensor probes;  // int32 [rows]: each hidden row's row in `probed`, or -1. None without `probed`.
  bool rectified;
  CGL_FIELDS(chain, transposes, used, probes, rectified);
};

// The gradients that come down to the hidden layer. Without w2 there is no `of_out`.
struct LayerUpstream {
  Tensor w2;         // [h, c], or None.
  Tensor of_out;     // [rows, c].
  Tensor of_probed;  // [probes, h], or None.
  CGL_FIELDS(w2, of_out, of_probed);
};

}  // namespace cgl

// The bytes that `tile_rows` needs for a CSR matrix of values like these; 0 if it is not needed.
CGL_KERNEL(int64_t, tiles_size,
           (const Context& ctx, const Tensor& values, int64_t height, int64_t width));

// Writes `tiles` (uint8) for a CSR matrix, or for its transpose.
CGL_CPU_KERNEL(void, tile_rows,
               (const Context& ctx, const LayerMatrix& matrix, bool transposed,
                const Tensor& tiles));

// The hidden units in one slice. A hidden layer is stored as [slices, rows, slice]. A w1 or a
// gradient of it that has three dimensions is sliced too: it is [slices, used rows, slice], with
// zeros after the last unit, and is quicker to read and write.
CGL_KERNEL(int64_t, first_layer_slice, (const Context& ctx, const Tensor& like, int64_t h));

// The bytes of workspace (uint8) that any of the functions below needs.
CGL_KERNEL(int64_t, first_layer_workspace,
           (const Context& ctx, const LayerInputs& inputs, const Tensor& hidden, int64_t h,
            int64_t c, int64_t groups));

// Writes `hidden`, unless w1 is None, and then `out` and `probed`, unless they are None.
CGL_KERNEL(void, first_layer_forward,
           (const Context& ctx, const LayerInputs& inputs, int64_t h, const Tensor& w1,
            const Tensor& b1, const Tensor& w2, const Tensor& gate, const Tensor& hidden,
            const Tensor& out, const Tensor& probed, const Tensor& workspace));

// Writes the gradients, or if `signs` only the signs of w1's. Of w1's, which may be None, only the
// used rows are written. Those of b1 [groups, h] and w2 [groups, h, c] are summed apart over the
// hidden rows between each two `cuts` (int64 [groups + 1], from 0 to all rows; None for one group).
CGL_KERNEL(void, first_layer_backward,
           (const Context& ctx, const LayerInputs& inputs, const LayerUpstream& upstream,
            const Tensor& gate, const Tensor& hidden, const Tensor& cuts, bool signs,
            const Tensor& of_w1, const Tensor& of_b1, const Tensor& of_w2,
            const Tensor& workspace));

// The elements in which steps want w1's tensors packed; 0 if they work on the tensors themselves.
CGL_KERNEL(int64_t, first_layer_packed_size,
           (const Context& ctx, const LayerInputs& inputs, const AdamTensors& w1));

// Copies the used rows of w1's tensors into `packed`, or `back` out of it.
CGL_CPU_KERNEL(void, first_layer_pack,
               (const Context& ctx, const LayerInputs& inputs, const AdamTensors& w1,
                const Tensor& packed, bool back));

// The backward pass, Adam's step on the used rows of w1, or on their `packed` copy, and on b1
// (whose tensors may be None), and the next forward pass as far as `hidden`, which is its own gate.
// No gradient but w2's is stored.
CGL_KERNEL(void, first_layer_step,
           (const Context& ctx, const LayerInputs& inputs, const LayerUpstream& upstream,
            const Tensor& hidden, const AdamTensors& w1, const Tensor& packed,
            const AdamTensors& b1, const AdamSettings& settings, const Tensor& of_w2,
            const Tensor& workspace));
