"""A permutation test of whether two samples come from one distribution."""

import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError, require
from cgl_ext._torch import eager
from cgl_ext.ops._bandwidths import (
    MEDIAN_ALPHAS,
    Alphas,
    Kernel,
    Median,
    checked_alphas,
    checked_samples,
    is_laplacian,
)
from cgl_ext.ops._points import require_finite, workspace

# More permutations than this take several passes, so that memory does not grow with their number.
_AT_ONCE = 4096
_MOST_ROWS = 2**31 - 1


class MmdTest(NamedTuple):
    """The result of `mmd_test`."""

    statistic: float
    p_value: float


@eager
def mmd_test(
    x: Tensor,
    y: Tensor,
    permutations: int = 1000,
    *,
    alphas: Alphas = "median",
    kernel: Kernel = "gaussian",
    generator: torch.Generator | None = None,
) -> MmdTest:
    """Test for drift between two samples of independent rows, without storing a matrix of pairs.

    Args:
        x: `[n, width]`, finite.
        y: `[m, width]`, finite.
        permutations: How often the pooled rows are dealt at random into samples of n and m.
        alphas: As for `mmd2`. With `"median"`, the scale of the data does not matter.
        kernel: As for `mmd2`.
        generator: Draws the permutations; by default torch's own on the CPU.

    Returns:
        The biased `mmd2` of x and y, and the p-value: 1 plus the number of permutations whose
        statistic is at least as large, over 1 plus `permutations`.

    Example:
        >>> x = torch.randn(100, 8)
        >>> mmd_test(x, x + 1, permutations=199).p_value
        0.005
    """
    x, y = (sample.detach() for sample in checked_samples(x, y))
    given, laplacian, scale = checked_alphas(alphas), is_laplacian(kernel), None
    if isinstance(permutations, bool) or not isinstance(permutations, numbers.Integral):
        raise TypeError(f"permutations must be a whole number, got {permutations!r}")
    require(permutations > 0, f"permutations must be at least 1, got {permutations}")
    if min(len(x), len(y)) == 0 or len(x) + len(y) > _MOST_ROWS:
        raise InputError(
            f"each sample needs a row, and both together at most {_MOST_ROWS}; "
            f"got {len(x)} and {len(y)}"
        )
    require_finite("x", x)
    require_finite("y", y)
    if not given:
        unit, scale = Median.of(x, y, laplacian)
        x, y, given = x * unit, y * unit, MEDIAN_ALPHAS
    # Statistics within rounding of the observed one are ties, which count as at least as large.
    tie = 16 * torch.finfo(x.dtype).eps * len(given) * (1 / len(x) + 1 / len(y))
    source, larger = "cpu" if generator is None else generator.device, 0
    for done in range(0, permutations, _AT_ONCE):
        seed = int(torch.randint(2**62, (), generator=generator, device=source))
        count = min(_AT_ONCE, int(permutations) - done)
        statistics = split_statistics(x, y, 1 + count, seed, given, scale, laplacian)[0].cpu()
        larger += int((statistics[1:] >= statistics[0] - tie).sum())
    return MmdTest(max(float(statistics[0]), 0.0), (1 + larger) / (1 + int(permutations)))


def split_statistics(
    x: Tensor,
    y: Tensor,
    splits: int,
    seed: int,
    alphas: list[float],
    scale: Tensor | None,
    laplacian: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `statistics`, `words` and `order` of csrc/mmd_test/mmd_test.h."""
    rows = len(x) + len(y)
    statistics = x.new_empty(splits, dtype=torch.float64)
    words = x.new_empty((-(-rows // 32), splits), dtype=torch.int32)
    order = x.new_empty(rows, dtype=torch.int64)
    scratch = workspace(_C.mmd_test_workspace(x, y, splits), x)
    _C.mmd_test(x, y, alphas, scale, laplacian, seed, words, order, statistics, scratch)
    return statistics, words, order
