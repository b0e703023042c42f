"""Sparse features times a dense weight."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._settings import require
from cgl_ext.ops._lending import lent

_Csr = tuple[Tensor, Tensor, Tensor, int]  # offsets, columns, values, width


class SparseRows:
    """A constant CSR matrix of `width` columns, checked once here so that products need no check.

    Row i has `values[offsets[i]:offsets[i + 1]]` in those `columns`. The tensors are not copied
    and must not change. The first backward pass builds the transpose.
    """

    def __init__(self, offsets: Tensor, columns: Tensor, values: Tensor, width: int) -> None:
        if (offsets.dtype, columns.dtype) != (torch.int64, torch.int32):
            raise TypeError(
                f"offsets must be int64 and columns int32, got {offsets.dtype} and {columns.dtype}"
            )
        require(
            offsets.dim() == columns.dim() == 1 and values.shape == columns.shape,
            "offsets, columns and values must be vectors, the last two of one length",
        )
        require(0 < len(offsets) <= 2**31, "offsets must have from 1 to 2^31 elements")
        rising = (offsets[0] == 0) & (offsets[-1] == len(columns)) & (offsets.diff() >= 0).all()
        require(bool(rising), f"offsets must rise from 0 to the number of entries, {len(columns)}")
        if len(columns):
            low, high = map(int, columns.aminmax())
            if low < 0 or high >= width:
                raise IndexError(f"column {low if low < 0 else high} is outside 0 to {width - 1}")
        self.offsets, self.columns = offsets.contiguous(), columns.contiguous()
        self.values = values.detach().contiguous()
        self.shape = (len(offsets) - 1, width)
        self._csr: _Csr = (self.offsets, self.columns, self.values, width)

    @cached_property
    def _transpose(self) -> _Csr:
        (height, width), device = self.shape, self.offsets.device
        columns, order = self.columns.sort(stable=True)
        rows = torch.arange(height, dtype=torch.int32, device=device)
        rows = rows.repeat_interleave(self.offsets.diff(), output_size=len(order))
        every_column = torch.arange(width + 1, dtype=torch.int32, device=device)
        return torch.searchsorted(columns, every_column), rows[order], self.values[order], height


def sparse_matmul(rows: SparseRows, weight: Tensor) -> Tensor:
    """Return `rows @ weight`, differentiable in `weight` [width, outputs] to any order."""
    return _SparseMatmul.apply(weight, rows, False)


class _SparseMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, transposed: bool) -> Tensor:
        ctx.rows, ctx.transposed = rows, transposed
        out = lent(rows, (rows.shape[transposed], weight.shape[-1]), weight)
        _C.sparse_matmul(*(rows._transpose if transposed else rows._csr), weight.contiguous(), out)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return _SparseMatmul.apply(upstream, ctx.rows, not ctx.transposed), None, None
