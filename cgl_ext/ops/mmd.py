"""The squared maximum mean discrepancy between samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError
from cgl_ext._native import empty
from cgl_ext._torch import transformed
from cgl_ext.ops._bandwidths import (
    MEDIAN_ALPHAS,
    Alphas,
    Kernel,
    Median,
    checked_alphas,
    checked_samples,
    is_laplacian,
)
from cgl_ext.ops._points import as_points, workspace

_ALPHAS = (1.0, 0.1, 0.01)


def mmd2(
    x: Tensor,
    y: Tensor,
    *,
    alphas: Alphas = _ALPHAS,
    kernel: Kernel = "gaussian",
    unbiased: bool = False,
) -> Tensor:
    """The estimate mean K(x, x) + mean K(y, y) - 2 mean K(x, y), in O(inputs) memory.

    Args:
        x: `[n, width]`.
        y: `[m, width]`.
        alphas: 1 to 32 positive numbers; K is summed over them. `"median"` takes (0.5, 1, 2) over
            the median non-zero distance among the pooled rows, squared for the Gaussian, which
            suits data of any scale. No gradient passes through that median.
        kernel: `"gaussian"`, exp(-alpha |u - v|^2), or `"laplacian"`, exp(-alpha |u - v|), whose
            gradient is 0 where u = v.
        unbiased: Leave out each row's pair with itself. The result can then be negative.

    Returns:
        A scalar, float64 for float64 inputs and otherwise float32, differentiable once. It is 0 if
        a sample is empty, and NaN if a value is not finite.

    Example:
        >>> x = torch.randn(100, 16)
        >>> float(mmd2(x, x))
        0.0
    """
    x, y = checked_samples(x, y)
    if unbiased and min(x.shape[0], y.shape[0]) == 1:
        raise InputError(
            f"unbiased=True needs at least 2 rows in each sample, got {len(x)} and {len(y)}"
        )
    recording = torch.is_grad_enabled()
    wanted = recording and x.requires_grad, recording and y.requires_grad
    arguments = (x, y, checked_alphas(alphas), is_laplacian(kernel), bool(unbiased), *wanted)
    if torch.compiler.is_compiling():
        return _mmd2_op(*arguments)[0]
    if transformed():
        return _TransformedMmd2.apply(*arguments)[0]
    return _Mmd2.apply(*arguments)


def mmd2_sum(
    z: Tensor, sizes: Sequence[int], weights: Sequence[float], *, kernel: Kernel = "gaussian"
) -> Tensor:
    """A weighted sum of the `mmd2`, at its default alphas, from one sample to 1 to 3 others.

    The samples lie one after another in `z`, with `sizes` rows each, and `weights` has an entry for
    each but the first. It takes one native call and gives one gradient, which is what makes it
    cheaper than its terms. It is for the package's own eager training steps.

    Example:
        >>> z = torch.randn(9, 4)
        >>> terms = 2 * mmd2(z[:2], z[2:5]) + 3 * mmd2(z[:2], z[5:])
        >>> torch.allclose(mmd2_sum(z, [2, 3, 4], [2, 3]), terms)
        True
    """
    z = as_points("z", z)
    wanted = torch.is_grad_enabled() and z.requires_grad
    return _Mmd2Sum.apply(z, sizes[0], _Samples(sizes[1:], weights), is_laplacian(kernel), wanted)


class _Samples(NamedTuple):
    """This is `Samples` in csrc/mmd/mmd.h."""

    sizes: Sequence[int]
    weights: Sequence[float]


def _like(x: Tensor, wanted: bool) -> Tensor:
    """Return room for the gradient of `x`, which is empty if that is not wanted."""
    return empty(x.shape if wanted else (0,), dtype=x.dtype, device=x.device)


def _evaluate(
    x: Tensor,
    y: Tensor,
    alphas: list[float],
    laplacian: bool,
    unbiased: bool,
    want_x: bool,
    want_y: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the value and both gradients. No alphas stand for "median"."""
    value, grad_x, grad_y = x.new_empty(()), _like(x, want_x), _like(y, want_y)
    if x.shape[0] == 0 or y.shape[0] == 0:
        return value.zero_(), grad_x.zero_(), grad_y.zero_()
    x, y, scale = x.contiguous(), y.contiguous(), None  # A compiler may have chosen other strides.
    if not alphas:
        unit, scale = Median.of(x, y, laplacian)
        x, y = x * unit, y * unit
    scratch = workspace(_C.mmd2_workspace(x, y, want_x or want_y), x)
    options = _Samples((y.shape[0],), (1.0,)), alphas or MEDIAN_ALPHAS, scale, laplacian, unbiased
    _C.mmd2(x, y, *options, value, grad_x if want_x else None, grad_y if want_y else None, scratch)
    return (value, grad_x, grad_y) if alphas else (value, grad_x.mul_(unit), grad_y.mul_(unit))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    """Scale the gradients that the forward pass saved after as many inputs."""
    saved, needed = ctx.saved_tensors, ctx.needs_input_grad
    inputs, gradients = saved[: len(saved) // 2], saved[len(saved) // 2 :]
    results: list[Tensor | None] = [None] * len(needed)
    for side, gradient in enumerate(gradients):
        if grad is not None and needed[side]:
            last = _LastDerivative.apply(gradient, *inputs) if torch.is_grad_enabled() else gradient
            results[side] = grad * last
    return tuple(results)


class _LastDerivative(torch.autograd.Function):
    """Ties a gradient to the inputs, so that a second derivative raises instead of being 0."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Tensor, *inputs: Tensor) -> Tensor:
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


class _Mmd2Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, z: Tensor, n: int, samples: _Samples, laplacian: bool, wanted: bool
    ) -> Tensor:
        value, gradient, x, y = z.new_empty(()), _like(z, wanted), z[:n], z[n:]
        grad_x, grad_y = (gradient[:n], gradient[n:]) if wanted else (None, None)
        scratch = workspace(_C.mmd2_workspace(x, y, wanted), z)
        _C.mmd2(x, y, samples, _ALPHAS, None, laplacian, False, value, grad_x, grad_y, scratch)
        ctx.save_for_backward(z, gradient)
        return value

    backward = staticmethod(_backward)


class _TransformedMmd2(torch.autograd.Function):
    """This is the form that `torch.func` needs, which costs several times as much a call."""

    forward = staticmethod(_evaluate)
    setup_context = staticmethod(_save)
    backward = staticmethod(_backward)


_mmd2_op = torch.library.custom_op("cgl_ext::mmd2", _evaluate, mutates_args=())
_mmd2_op.register_autograd(_backward, setup_context=_save)


@_mmd2_op.register_fake
def _(x: Tensor, y: Tensor, *options: Any) -> tuple[Tensor, Tensor, Tensor]:
    want_x, want_y = options[-2:]
    return (
        x.new_empty(()),
        x.new_empty(x.shape if want_x else 0),
        y.new_empty(y.shape if want_y else 0),
    )
