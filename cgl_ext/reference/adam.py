"""`adam_step` in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cgl_ext.ops.adam import AdamSettings, AdamTensors


@torch.no_grad()
def adam_step(
    weights: Sequence[AdamTensors],
    gradients: Sequence[Tensor],
    settings: AdamSettings,
    scale: Tensor | None = None,
) -> None:
    """See `cgl_ext.ops.adam.adam_step`."""
    count, lr, weight_decay, beta1, beta2, eps = settings
    for (weight, mean, square, importance, anchor), gradient in zip(
        weights, gradients, strict=True
    ):
        total = (
            gradient if scale is None else scale.to(gradient) * gradient
        ) + weight_decay * weight
        if importance is not None and anchor is not None:
            total += 2 * importance * (weight - anchor)
        mean.lerp_(total, 1 - beta1)
        square.lerp_(total**2, 1 - beta2)
        spread = (square / (1 - beta2**count)).sqrt() + eps
        weight -= lr * mean / (1 - beta1**count) / spread
