"""Adam, weight decay and a quadratic penalty in one pass over the weights."""

from torch import Tensor
from torch.autograd.graph import increment_version

from cgl_ext import _C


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
    """Take one step of `torch.optim.Adam` in place, flushing denormal results to zero.

    The gradient used is `scale * gradient + weight_decay * w + 2 * importance * (w - anchor)`.
    `mean` and `square` are the moments. `count`, the number of this step from 1, and `scale` are
    float64 scalars on the weight's device, so that a captured step sees them change.
    """
    _C.adam_step(
        weight,
        gradient.contiguous(),
        mean,
        square,
        count,
        importance,
        anchor,
        scale,
        lr,
        *betas,
        eps,
        weight_decay,
    )
    increment_version((weight, mean, square))
