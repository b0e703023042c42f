"""`mmd2` in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor


def mean_kernel(x: Tensor, y: Tensor, alphas: Sequence[float], kernel: str) -> Tensor:
    """The mean of K(x[i], y[j]) over all pairs, from the rows' differences."""
    # cdist's gradient is 0 where two rows coincide, which is the op's convention too.
    distance = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")
    exponent = distance.square() if kernel == "gaussian" else distance
    return torch.stack([torch.exp(-alpha * exponent).mean() for alpha in alphas]).sum()


def mmd2(
    x: Tensor, y: Tensor, *, alphas: Sequence[float] = (1.0, 0.1, 0.01), kernel: str = "gaussian"
) -> Tensor:
    """The biased estimate of the squared maximum mean discrepancy, from whole kernel matrices."""
    if len(x) == 0 or len(y) == 0:
        return 0 * (x.sum() + y.sum())
    within = mean_kernel(x, x, alphas, kernel) + mean_kernel(y, y, alphas, kernel)
    value = within - 2 * mean_kernel(x, y, alphas, kernel)
    # Only rounding makes the value negative, so the clamp leaves the gradient alone.
    return value - value.detach().clamp(max=0)
