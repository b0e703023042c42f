"""Sparse features times a dense weight."""

from typing import Any

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._native import empty
from cgl_ext.features import SparseRows


def sparse_matmul(rows: SparseRows, weight: Tensor) -> Tensor:
    """Return `rows @ weight`, differentiable in `weight` [width, outputs] to any order."""
    return _SparseMatmul.apply(weight, rows, False)


class _SparseMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, transposed: bool) -> Tensor:
        ctx.rows, ctx.transposed = rows, transposed
        x = rows.transposed if transposed else rows
        out = empty((len(x), weight.shape[-1]), dtype=weight.dtype, device=weight.device)
        _C.sparse_matmul(x.offsets, x.columns, x.values, x.width, weight.contiguous(), out)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return _SparseMatmul.apply(upstream, ctx.rows, not ctx.transposed), None, None
