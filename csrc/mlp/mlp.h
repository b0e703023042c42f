// Dense layers on an input x [n, d], on the CPU; on a GPU the library's product is used.
// All tensors are contiguous, and all float32 or all float64.
#pragma once

#include "common/kernel.h"

// The number of elements that hold a hidden layer, in a layout private to these functions.
CGL_CPU_KERNEL(int64_t, mlp_hidden_size, (const Context& ctx, int64_t rows, int64_t width));

// out [n, c] = hidden @ w2 [h, c], where hidden is x @ w1 [d, h] + b1 [h] (or None) at the places
// where `gate`, another hidden layer, is positive, and zero elsewhere. With no gate that is a ReLU.
// `hidden` is written unless it is None; if w1 is None, it is read instead. `out` may be None
// if c is 0. Unless `probed` [k, h] is None, hidden row i is copied to its row probes[i], or
// nowhere if that is -1; `probes` is int32 [n].
CGL_CPU_KERNEL(void, mlp_forward,
               (const Context& ctx, const Tensor& x, const Tensor& w1, const Tensor& b1,
                const Tensor& w2, const Tensor& gate, const Tensor& hidden, const Tensor& probes,
                const Tensor& out, const Tensor& probed));

// Writes the gradients of w1, b1 and w2, given `upstream` [n, c], that of out, and that of `probed`
// or None. The gate of a ReLU is its own hidden layer.
CGL_CPU_KERNEL(void, mlp_backward,
               (const Context& ctx, const Tensor& x, const Tensor& w2, const Tensor& gate,
                const Tensor& hidden, const Tensor& upstream, const Tensor& probes,
                const Tensor& of_probed, const Tensor& of_w1, const Tensor& of_b1,
                const Tensor& of_w2));

// out [n, h] = x @ w [d, h] + bias [h] (or None), through a ReLU if asked.
CGL_CPU_KERNEL(void, linear_forward,
               (const Context& ctx, const Tensor& x, const Tensor& w, const Tensor& bias, bool relu,
                const Tensor& out));

// out [d, h] = x.T @ upstream [n, h].
CGL_CPU_KERNEL(void, linear_backward,
               (const Context& ctx, const Tensor& x, const Tensor& upstream, const Tensor& out));
