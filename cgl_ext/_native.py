"""Allocation of the kernels' outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cgl_ext import _C

_HUGE_PAGES_FROM = 4 << 20


def empty(shape: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.empty`, asking for huge pages where a CPU tensor is large."""
    out = torch.empty(shape, dtype=dtype, device=device)
    if out.nbytes >= _HUGE_PAGES_FROM and out.is_cpu:
        _C.advise_huge_pages(out.data_ptr(), out.nbytes)
    return out
