"""MetaCLGraph's element-wise passes over one weight tensor and its learnable rates."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from cgl_ext import _C
from cgl_ext._native import empty

GRADIENT_LIMIT = 0.15
LEAK = 0.2
BETAS = (0.9, 0.99)
EPS = 1e-8
MOST_NORM = 2.0

_PARTIAL_SUMS = 1024


class InnerStep(NamedTuple):
    """Fast weights and their element-wise derivatives."""

    fast: Tensor
    by_rate: Tensor
    by_gradient: Tensor | None


def _like(weight: Tensor) -> Tensor:
    return empty(weight.shape, dtype=weight.dtype, device=weight.device)


def inner_step(
    weight: Tensor,
    gradient: Tensor,
    rate: Tensor,
    mean: Tensor,
    square: Tensor,
    count: Tensor,
    second_order: bool = False,
) -> InnerStep:
    """Take an Adam step on the clamped gradient, scaled by `LeakyReLU(rate)`, into new weights.

    The moments `mean` and `square` advance in place, and `count` is the number of this step from 1,
    a float64 scalar on the device. `by_gradient` is only found for `second_order`.
    """
    by_gradient = _like(weight) if second_order else None
    out = InnerStep(_like(weight), _like(weight), by_gradient)
    settings = (GRADIENT_LIMIT, LEAK, *BETAS, EPS)
    _C.meta_inner_step(weight, gradient.contiguous(), rate, mean, square, count, *out, *settings)
    increment_version((mean, square))
    return out


def rate_gradients(
    by_rate: Sequence[Tensor], at_fast: Sequence[Tensor], at_weight: Sequence[Tensor]
) -> Tensor:
    """Turn each `by_rate` into the rates' gradient in place, and return two clipping factors.

    `at_fast` and `at_weight` are the meta loss's gradients at the fast weights and at the weights.
    The factors, float64, bring the norms of all `at_weight` and of all the rates' gradients within
    `MOST_NORM`, as `torch.nn.utils.clip_grad_norm_` does.
    """
    squares = by_rate[0].new_zeros(2, dtype=torch.float64)
    partials = squares.new_empty((_PARTIAL_SUMS, 2))
    for out, fast, weight in zip(by_rate, at_fast, at_weight, strict=True):
        _C.meta_rate_gradient(out, fast.contiguous(), weight.contiguous(), squares, partials)
    increment_version(by_rate)
    return (MOST_NORM / squares.sqrt_().add_(1e-6)).clamp_(max=1)


def descend(
    weight: Tensor,
    rate: Tensor,
    fast: Tensor,
    gradient: Tensor,
    at_fast: Tensor,
    at_weight: Tensor,
    *,
    lr: float,
) -> None:
    """Take the paper's outer step in place, given `fast = weight - rate * gradient`.

    The weight becomes `fast - max(0, rate) * at_weight`, and the rate moves down the meta loss.
    """
    gradients = gradient.contiguous(), at_fast.contiguous(), at_weight.contiguous()
    _C.meta_descend(weight, rate, fast.contiguous(), *gradients, lr)
    increment_version((weight, rate))
