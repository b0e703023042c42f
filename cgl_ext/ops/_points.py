"""What the distance ops share: the check of a matrix of points, and their workspace."""

import torch
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext._native import empty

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


def workspace(size: int, x: Tensor) -> Tensor:
    """`size` bytes for a kernel that reads `x`."""
    return empty((size,), dtype=torch.uint8, device=x.device)
