"""The squared maximum mean discrepancy between two samples."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError, unknown
from cgl_ext._torch import transformed
from cgl_ext.ops._points import as_points, workspace

_KERNELS = ("gaussian", "laplacian")


def mmd2(
    x: Tensor,
    y: Tensor,
    *,
    alphas: Sequence[float] = (1.0, 0.1, 0.01),
    kernel: Literal["gaussian", "laplacian"] = "gaussian",
) -> Tensor:
    """The biased estimate mean K(x, x) + mean K(y, y) - 2 mean K(x, y), in O(inputs) memory.

    Args:
        x: `[n, width]`.
        y: `[m, width]`.
        alphas: 1 to 32 positive numbers; K is summed over them.
        kernel: `"gaussian"`, exp(-alpha |u - v|^2), or `"laplacian"`, exp(-alpha |u - v|), whose
            gradient is 0 where u = v.

    Returns:
        A scalar, float64 for float64 inputs and otherwise float32, differentiable once. It is 0 if
        a sample is empty, and NaN if a value is not finite.

    Example:
        >>> x = torch.randn(100, 16)
        >>> float(mmd2(x, x))
        0.0
    """
    x, y = as_points("x", x), as_points("y", y)
    if x.shape[1] != y.shape[1]:
        raise InputError(f"x and y must have one width, got {x.shape[1]} and {y.shape[1]}")
    if x.dtype != y.dtype:
        raise TypeError("x and y must both be float64, or neither: convert one with .to()")
    if x.device != y.device:
        raise InputError(f"x and y must be on one device, got {x.device} and {y.device}")
    if kernel not in _KERNELS:
        raise unknown("kernel", kernel, _KERNELS)
    recording = torch.is_grad_enabled()
    want_x, want_y = recording and x.requires_grad, recording and y.requires_grad
    arguments = (x, y, _checked_alphas(alphas), kernel == "laplacian", want_x, want_y)
    if torch.compiler.is_compiling():
        return _mmd2_op(*arguments)[0]
    if transformed():
        return _TransformedMmd2.apply(*arguments)[0]
    return _Mmd2.apply(*arguments)


def _checked_alphas(alphas: Sequence[float]) -> list[float]:
    try:
        values = [float(alpha) for alpha in alphas]
    except TypeError, ValueError:
        raise TypeError(f"alphas must be a sequence of numbers, got {alphas!r}") from None
    if not values or not all(0 < alpha < math.inf for alpha in values):
        raise InputError(f"alphas must be one or more positive, finite numbers, got {values}")
    return values


def _outputs(
    x: Tensor, y: Tensor, alphas: list[float], laplacian: bool, want_x: bool, want_y: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Room for the value and both gradients; one that is not wanted is empty."""
    return (
        x.new_empty(()),
        x.new_empty(x.shape if want_x else 0),
        y.new_empty(y.shape if want_y else 0),
    )


def _evaluate(
    x: Tensor, y: Tensor, alphas: list[float], laplacian: bool, want_x: bool, want_y: bool
) -> tuple[Tensor, Tensor, Tensor]:
    value, grad_x, grad_y = _outputs(x, y, alphas, laplacian, want_x, want_y)
    if x.shape[0] == 0 or y.shape[0] == 0:
        return value.zero_(), grad_x.zero_(), grad_y.zero_()
    x, y = x.contiguous(), y.contiguous()  # a compiler may have chosen other strides
    scratch = workspace(_C.mmd2_workspace(x, y, want_x or want_y), x)
    wanted = (grad_x if want_x else None, grad_y if want_y else None)
    _C.mmd2(x, y, alphas, laplacian, value, *wanted, scratch)
    return value, grad_x, grad_y


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    x, y, *gradients = ctx.saved_tensors
    results: list[Tensor | None] = [None] * 6
    for side, gradient in enumerate(gradients):
        if grad is not None and ctx.needs_input_grad[side]:
            last = _LastDerivative.apply(gradient, x, y) if torch.is_grad_enabled() else gradient
            results[side] = grad * last
    return tuple(results)


class _LastDerivative(torch.autograd.Function):
    """Ties a gradient to the inputs, so that a second derivative raises instead of being 0."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return gradient.view_as(gradient)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        raise RuntimeError("mmd2 is differentiable once: it has no second derivative")


class _Mmd2(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, *options: Any) -> Tensor:
        value, grad_x, grad_y = _evaluate(x, y, *options)
        ctx.save_for_backward(x, y, grad_x, grad_y)
        return value

    backward = staticmethod(_backward)


class _TransformedMmd2(torch.autograd.Function):
    """The form that `torch.func` needs, which costs several times as much a call."""

    forward = staticmethod(_evaluate)
    setup_context = staticmethod(_save)
    backward = staticmethod(_backward)


_SCHEMA = (  # torch 2.6 cannot infer one from `list[float]`
    "(Tensor x, Tensor y, float[] alphas, bool laplacian, bool want_x, bool want_y)"
    " -> (Tensor, Tensor, Tensor)"
)
_mmd2_op = torch.library.custom_op("cgl_ext::mmd2", _evaluate, mutates_args=(), schema=_SCHEMA)
_mmd2_op.register_fake(_outputs)
_mmd2_op.register_autograd(_backward, setup_context=_save)
