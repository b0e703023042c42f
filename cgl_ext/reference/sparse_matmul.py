"""`sparse_matmul` in plain PyTorch, through a dense matrix."""

import torch
from torch import Tensor

from cgl_ext.features import SparseRows


def sparse_matmul(rows: SparseRows, weight: Tensor) -> Tensor:
    """See `cgl_ext.ops.sparse_matmul.sparse_matmul`."""
    places = (torch.repeat_interleave(rows.offsets.diff()), rows.columns.long())
    return weight.new_zeros(rows.shape).index_put(places, rows.values, accumulate=True) @ weight
