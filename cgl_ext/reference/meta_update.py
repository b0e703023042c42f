"""MetaCLGraph's element-wise passes in plain PyTorch, with derivatives from autograd."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cgl_ext.ops.meta_update import BETAS, EPS, GRADIENT_LIMIT, LEAK, MOST_NORM, InnerStep


def inner_step(
    weight: Tensor,
    gradient: Tensor,
    rate: Tensor,
    mean: Tensor,
    square: Tensor,
    count: Tensor,
    second_order: bool = False,
) -> InnerStep:
    """See `cgl_ext.ops.meta_update.inner_step`."""
    gradient, rate = gradient.detach().requires_grad_(), rate.detach().requires_grad_()
    clamped = gradient.clamp(-GRADIENT_LIMIT, GRADIENT_LIMIT)
    first = BETAS[0] * mean + (1 - BETAS[0]) * clamped
    second = BETAS[1] * square + (1 - BETAS[1]) * clamped**2
    direction = first / (1 - BETAS[0] ** count) / (second / (1 - BETAS[1] ** count) + EPS).sqrt()
    fast = weight - torch.nn.functional.leaky_relu(rate, LEAK) * direction
    by_rate, by_gradient = torch.autograd.grad(fast.sum(), (rate, gradient))
    mean.copy_(first.detach())
    square.copy_(second.detach())
    return InnerStep(fast.detach(), by_rate, by_gradient if second_order else None)


def rate_gradients(
    by_rate: Sequence[Tensor], at_fast: Sequence[Tensor], at_weight: Sequence[Tensor]
) -> Tensor:
    """See `cgl_ext.ops.meta_update.rate_gradients`."""
    for out, fast in zip(by_rate, at_fast, strict=True):
        out *= fast
    norms = [
        torch.cat([g.flatten() for g in part]).double().norm() for part in (at_weight, by_rate)
    ]
    return (MOST_NORM / (torch.stack(norms) + 1e-6)).clamp(max=1)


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
    """See `cgl_ext.ops.meta_update.descend`."""
    weight.copy_(fast - rate.clamp(min=0) * at_weight)
    rate += lr * at_fast * gradient
