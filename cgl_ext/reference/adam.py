"""`adam_step` in plain PyTorch."""

import torch
from torch import Tensor


@torch.no_grad()
def adam_step(
    weight: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    count: Tensor,
    *,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    importance: Tensor | None = None,
    anchor: Tensor | None = None,
    scale: Tensor | None = None,
) -> None:
    """See `cgl_ext.ops.adam.adam_step`."""
    total = (gradient if scale is None else scale.to(gradient) * gradient) + weight_decay * weight
    if importance is not None and anchor is not None:
        total += 2 * importance * (weight - anchor)
    mean.lerp_(total, 1 - betas[0])
    square.lerp_(total**2, 1 - betas[1])
    spread = (square / (1 - betas[1] ** count)).sqrt() + eps
    weight -= lr * mean / (1 - betas[0] ** count) / spread
