"""A dense layer: our kernels on the CPU, the library's product on a GPU."""

from typing import Any

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._native import empty
from cgl_ext._torch import direct, transformed

# The lanes of x.T @ y run along the columns of y: under this many, the sides are best swapped.
_LEAST_WIDTH = 128


def linear(x: Tensor, w: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """Return `x @ w + bias`, through a ReLU if asked, differentiable to any order.

    Users' own models reach this, so under torch's compiler, transforms and autocast it is torch's.
    """
    if (
        x.is_cpu
        and x.dtype in (torch.float32, torch.float64)
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
        and not transformed()
        and direct(x)
    ):
        return _Linear.apply(x, w, bias, relu)
    out = x @ w if bias is None else torch.addmm(bias, x, w)
    return out.relu_() if relu else out


def _contiguous(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        out = empty((x.shape[0], w.shape[-1]), dtype=x.dtype, device=x.device)
        _C.linear_forward(x.contiguous(), w.contiguous(), _contiguous(bias), relu, out)
        ctx.save_for_backward(x, w, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, w, rectified = ctx.saved_tensors
        if rectified is not None:
            upstream = torch.ops.aten.threshold_backward(upstream, rectified.detach(), 0)
        for_x, for_w, for_bias, _ = ctx.needs_input_grad
        return (
            _Linear.apply(upstream, w.T, None, False) if for_x else None,
            _LinearGradient.apply(x, upstream) if for_w else None,
            upstream.sum(0) if for_bias else None,
            None,
        )


class _LinearGradient(torch.autograd.Function):
    """`x.T @ y`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(x, y)
        swap = y.shape[1] < min(x.shape[1], _LEAST_WIDTH)
        left, right = (y, x) if swap else (x, y)
        out = x.new_empty((left.shape[1], right.shape[1]))
        _C.linear_backward(left.contiguous(), right.contiguous(), out)
        return out.T.contiguous() if swap else out

    @staticmethod
    def backward(ctx: Any, direction: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, y), (for_x, for_y) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Linear.apply(y, direction.T, None, False) if for_x else None,
            _Linear.apply(x, direction, None, False) if for_y else None,
        )
