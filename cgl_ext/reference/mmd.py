"""`mmd2` in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor


def exponents(x: Tensor, y: Tensor, kernel: str) -> Tensor:
    """The distance of every pair, from the rows' differences; squared for the Gaussian."""
    # cdist's gradient is 0 where two rows coincide, which is the op's convention too.
    distance = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")
    return distance.square() if kernel == "gaussian" else distance


def kernel_matrix(x: Tensor, y: Tensor, alphas: Sequence[float], kernel: str) -> Tensor:
    """K(x[i], y[j]) for all pairs."""
    exponent = exponents(x, y, kernel)
    return torch.stack([torch.exp(-alpha * exponent) for alpha in alphas]).sum(0)


def median_alphas(x: Tensor, y: Tensor, kernel: str) -> list[float]:
    """The alphas that "median" stands for, from at most 128 evenly spaced rows."""
    pooled = torch.cat([x, y]).detach().double()
    count = min(len(pooled), 128)
    rows = pooled[[at * len(pooled) // count for at in range(count)]]
    found = exponents(rows, rows, kernel).triu(1)
    return [alpha / float(found[found > 0].median()) for alpha in (0.5, 1, 2)]


def mmd2(
    x: Tensor,
    y: Tensor,
    *,
    alphas: Sequence[float] | str = (1.0, 0.1, 0.01),
    kernel: str = "gaussian",
    unbiased: bool = False,
) -> Tensor:
    """The squared maximum mean discrepancy, from whole kernel matrices."""
    if len(x) == 0 or len(y) == 0:
        return 0 * (x.sum() + y.sum())
    terms = median_alphas(x, y, kernel) if isinstance(alphas, str) else alphas

    def within(z: Tensor) -> Tensor:
        matrix = kernel_matrix(z, z, terms, kernel)
        return (
            (matrix.sum() - matrix.trace()) / (len(z) * (len(z) - 1)) if unbiased else matrix.mean()
        )

    value = within(x) + within(y) - 2 * kernel_matrix(x, y, terms, kernel).mean()
    # Only rounding makes the biased value negative, so the clamp leaves the gradient alone.
    return value if unbiased else value - value.detach().clamp(max=0)
