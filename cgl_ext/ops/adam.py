"""Adam, weight decay and a quadratic penalty in one pass over the weights."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor
from torch.autograd.graph import increment_version

from cgl_ext import _C


class AdamTensors(NamedTuple):
    """A weight, its moments, and the penalty `sum(importance * (weight - anchor) ** 2)`."""

    weight: Tensor
    mean: Tensor
    square: Tensor
    importance: Tensor | None = None
    anchor: Tensor | None = None


class AdamSettings(NamedTuple):
    """`count`, the number of the step from 1, is a float64 scalar on the weights' device, so that a
    captured step sees it change."""

    count: Tensor  # type: ignore[assignment]
    lr: float
    weight_decay: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


def adam_step(
    weights: Sequence[AdamTensors],
    gradients: Sequence[Tensor],
    settings: AdamSettings,
    scale: Tensor | None = None,
) -> None:
    """Take one step of `torch.optim.Adam` in place, flushing denormal results to zero.

    The gradient used is `scale * gradient + weight_decay * w + 2 * importance * (w - anchor)`,
    where `scale` is a float64 scalar on the device.
    """
    _C.adam_step(weights, [gradient.contiguous() for gradient in gradients], settings, scale)
    increment_version([tensor for tensors in weights for tensor in tensors[:3]])


def adam_idle_steps(
    weight: AdamTensors, rows: Tensor, settings: AdamSettings, since: Tensor
) -> None:
    """Take all steps after number `since`, up to `settings.count`, on distinct `rows` of a matrix
    whose gradient was zero at each of them. No version counter is advanced."""
    _C.adam_idle_steps(weight, rows.int(), settings, since)
