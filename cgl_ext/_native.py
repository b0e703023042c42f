"""Allocation of the kernels' outputs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cgl_ext import _C

_LARGE = 256 << 10  # This is Memory::kLarge in csrc/common/spare_memory.h.
_CPU = torch.device("cpu")


def empty(shape: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.empty`, but a large CPU tensor reuses memory that an earlier one has freed.

    That saves a page fault for each 4 KB. Such a tensor cannot be resized to more elements.
    """
    count = math.prod(shape)
    if count * dtype.itemsize < _LARGE or device != _CPU:
        return torch.empty(shape, dtype=dtype, device=device)
    memory = _C.spare_memory(count * dtype.itemsize)
    # A view would not do: autograd forbids changing a Function's output in place if it is a view.
    return torch.frombuffer(memory, dtype=dtype, count=count).resize_(shape)


def empty_matrix(like: Tensor, rows: int, width: int) -> Tensor:
    """`empty` with the type and device of `like`. For a small matrix this is twice as fast."""
    if rows * width * like.element_size() < _LARGE:
        return like.new_empty(rows, width)
    return empty((rows, width), dtype=like.dtype, device=like.device)
