"""What the distance ops share: the checks of a matrix of points, and their workspace."""

import math

import torch
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext._native import empty
from cgl_ext.features import SparseRows

_MOST = 2**31 - 1


def as_points(name: str, x: Tensor) -> Tensor:
    """Check that `x` is a matrix of floats, and return it contiguous, in float32 or float64."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(x).__name__}")
    if x.layout != torch.strided:
        raise TypeError(f"{name} must be dense, got {x.layout}: call .to_dense()")
    if not x.is_floating_point():
        raise TypeError(f"{name} must hold floating-point numbers, got {x.dtype}: call .float()")
    if x.dim() != 2:
        raise InputError(f"{name} must have shape [rows, width], got {list(x.shape)}")
    if x.shape[0] > _MOST or x.shape[1] > _MOST:
        raise InputError(f"{name} may have at most {_MOST} rows and columns, got {list(x.shape)}")
    return (x if x.element_size() >= 4 else x.float()).contiguous()


def require_finite(name: str, x: Tensor | SparseRows) -> None:
    """Refuse NaN and infinity, naming the first row that holds one. This waits for the device."""
    values = x if isinstance(x, Tensor) else x.values
    # The sum is one fast pass. Where it merely overflows, the second test finds nothing.
    if math.isfinite(values.sum()) or values.isfinite().all():
        return
    row = (~values.isfinite()).nonzero()[0, 0]
    if isinstance(x, SparseRows):
        row = torch.searchsorted(x.offsets, row, right=True) - 1
    raise InputError(f"row {int(row)} of {name} holds NaN or infinity: fill it or drop it")


def workspace(size: int, x: Tensor) -> Tensor:
    """Return `size` bytes for a kernel that reads `x`."""
    return empty((size,), dtype=torch.uint8, device=x.device)
