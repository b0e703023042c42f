"""`perceptron` on `SparseInputs` in plain PyTorch, through dense matrices."""

from collections.abc import Sequence

from torch import Tensor

from cgl_ext.features import SparseRows
from cgl_ext.reference.sparse_matmul import sparse_matmul


def hidden_layer(
    chain: Sequence[SparseRows], w1: Tensor, b1: Tensor | None, rectified: bool = True
) -> Tensor:
    """See `cgl_ext.ops.first_layer.SparseInputs`; `chain` is its `x` and then its `mixes`."""
    for matrix in chain:
        w1 = sparse_matmul(matrix, w1)
    hidden = w1 if b1 is None else w1 + b1
    return hidden.relu() if rectified else hidden
