"""The arguments that `mmd2` and `mmd_test` share, and bandwidths taken from the data."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cgl_ext._errors import InputError, unknown
from cgl_ext.ops._points import as_points

type Alphas = Sequence[float] | Literal["median"]
type Kernel = Literal["gaussian", "laplacian"]

MEDIAN_ALPHAS = [0.5, 1.0, 2.0]
_KERNELS = ("gaussian", "laplacian")
_SAMPLED_ROWS = 128
_MOST_ALPHAS = 32


def checked_samples(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return both samples contiguous and in float32, or both in float64."""
    x, y = as_points("x", x), as_points("y", y)
    if x.shape[1] != y.shape[1]:
        raise InputError(f"x and y must have one width, got {x.shape[1]} and {y.shape[1]}")
    if x.dtype != y.dtype:
        raise TypeError("x and y must both be float64, or neither: convert one with .to()")
    if x.device != y.device:
        raise InputError(f"x and y must be on one device, got {x.device} and {y.device}")
    return x, y


def is_laplacian(kernel: Kernel) -> bool:
    if kernel not in _KERNELS:
        raise unknown("kernel", kernel, _KERNELS)
    return kernel == "laplacian"


def checked_alphas(alphas: Alphas) -> list[float]:
    """Return the alphas as a list, which is empty for "median"."""
    if isinstance(alphas, str):
        if alphas != "median":
            raise InputError(f'alphas must be "median" or a sequence of numbers, got {alphas!r}')
        return []
    try:
        values = [float(alpha) for alpha in alphas]
    except TypeError, ValueError:
        raise TypeError(f"alphas must be a sequence of numbers, got {alphas!r}") from None
    if not values or not all(0 < alpha < math.inf for alpha in values):
        raise InputError(f"alphas must be one or more positive, finite numbers, got {values}")
    if len(values) > _MOST_ALPHAS:
        raise InputError(f"at most {_MOST_ALPHAS} alphas can be summed, got {len(values)}")
    return values


class Median(NamedTuple):
    """Two scalars on the data's device that bring the median distance to 1.

    Attributes:
        unit: A power of two for the rows. It changes no digit, and keeps their squares in range.
        scale: The factor that is left for `MEDIAN_ALPHAS`.
    """

    unit: Tensor
    scale: Tensor

    @staticmethod
    def of(x: Tensor, y: Tensor, laplacian: bool) -> Median:
        """Measure evenly spaced rows of the pooled samples, without waiting for the device."""
        pooled = torch.cat([x, y])
        count = min(len(pooled), _SAMPLED_ROWS)
        rows = pooled[torch.arange(count, device=x.device) * len(pooled) // count]
        median = _median_of_non_zero(torch.pdist(rows.double()))
        if count < len(pooled):  # The sampled rows may all be equal, though others differ.
            extent = torch.linalg.vector_norm((pooled.amax(0) - pooled.amin(0)).double())
            median = median.where(median > 0, extent)
        median = median.where(median > 0, 1)
        most = 1000 if x.dtype == torch.float64 else 126
        unit = (-median.log2().round()).clamp(-most, most).exp2().to(x.dtype)
        return Median(unit, (median * unit).pow(-1 if laplacian else -2).to(x.dtype))


def _median_of_non_zero(values: Tensor) -> Tensor:
    """Return the lower median of the positive values, which is not positive if there are none."""
    if values.is_cpu:  # This is ten times as fast as sorting, but on a GPU it would wait.
        return values.where(values > 0, math.nan).nanmedian()
    middle = ((values == 0).sum() + len(values) - 1) // 2
    return values.sort().values.gather(0, middle[None])[0]
