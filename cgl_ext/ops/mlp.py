"""Dense layers: fused kernels on the CPU, the library's product on a GPU."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import require
from cgl_ext._native import empty
from cgl_ext._torch import direct, transformed, viewed
from cgl_ext.ops._lending import lent

# The lanes of x.T @ y run along the columns of y: under this many, the sides are best swapped.
_LEAST_WIDTH = 128


def mlp(x: Tensor, w1: Tensor, b1: Tensor | None, w2: Tensor) -> Tensor:
    """Return `relu(x @ w1 + b1) @ w2` for constant `x`, differentiable to any order."""
    require(not x.requires_grad, "x must be a constant: detach it")
    if not x.is_cpu:
        return linear(x, w1, b1, relu=True) @ w2
    x = x.contiguous()
    if not torch.is_grad_enabled():
        return _forward(_Pass(x, None, None), w1, b1, w2)
    return _Mlp.apply(_Pass(x, None, _hidden_layer(x, w2)), w1, b1, w2, True)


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


class _Pass(NamedTuple):
    """The constants of one evaluation. A `gate` lets units through in place of the ReLU."""

    x: Tensor
    gate: Tensor | None
    hidden: Tensor | None


def _hidden_layer(x: Tensor, w2: Tensor) -> Tensor:
    return lent(viewed(x), (_C.mlp_hidden_size(len(x), len(w2)),), x)


def _forward(state: _Pass, w1: Tensor | None, b1: Tensor | None, w2: Tensor) -> Tensor:
    x, gate, hidden = state
    out = empty((x.shape[0], w2.shape[-1]), dtype=x.dtype, device=x.device)
    _C.mlp_forward(x, _contiguous(w1), _contiguous(b1), w2.contiguous(), gate, hidden, out)
    return out


class _Mlp(torch.autograd.Function):
    """Both layers. With `fill` the hidden layer is computed; otherwise `state` already has it."""

    @staticmethod
    def forward(
        ctx: Any, state: _Pass, w1: Tensor, b1: Tensor | None, w2: Tensor, fill: bool
    ) -> Tensor:
        x, gate, hidden = state
        ctx.save_for_backward(x, hidden if gate is None else gate, hidden, w1, b1, w2)
        return _forward(state, w1 if fill else None, b1, w2)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, gate, hidden, w1, b1, w2 = ctx.saved_tensors
        of_w1, of_b1, of_w2 = _MlpGradient.apply(_Pass(x, gate, hidden), w1, b1, w2, upstream)
        return None, of_w1, None if b1 is None else of_b1, of_w2, None


class _MlpGradient(torch.autograd.Function):
    """The gradients of w1, b1 and w2.

    Once the gate is fixed, the output is linear in each layer's weights, so the derivatives of the
    gradients are these same two functions, with a direction in place of the weights.
    """

    @staticmethod
    def forward(
        ctx: Any, state: _Pass, w1: Tensor, b1: Tensor | None, w2: Tensor, upstream: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        x, gate, hidden = state
        ctx.save_for_backward(x, gate, hidden, w1, b1, w2, upstream)
        out = x.new_empty(w1.shape), x.new_empty(w2.shape[0]), x.new_empty(w2.shape)
        _C.mlp_backward(x, w2.contiguous(), gate, hidden, upstream.contiguous(), *out)
        return out

    @staticmethod
    def backward(ctx: Any, u1: Tensor, ub: Tensor, u2: Tensor) -> tuple[Tensor | None, ...]:
        x, gate, hidden, w1, b1, w2, upstream = ctx.saved_tensors
        moved = _Pass(x, gate, _hidden_layer(x, w2))
        through_first = _Mlp.apply(moved, u1, ub, w2, True)
        through_second = _Mlp.apply(_Pass(x, gate, hidden), w1, b1, u2, False)
        of_w1, of_b1, of_w2 = _MlpGradient.apply(moved, u1, ub, u2, upstream)
        return None, of_w1, None if b1 is None else of_b1, of_w2, through_first + through_second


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
