"""`mmd_test`'s statistics in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cgl_ext.reference.mmd import kernel_matrix


def split_statistics(z: Tensor, in_first: Tensor, alphas: Sequence[float], kernel: str) -> Tensor:
    """The biased `mmd2` of each split of the rows of `z`, given as bool `[splits, rows]`."""
    first, second = (side.to(z) for side in (in_first, ~in_first))
    weights = first / first.sum(1, keepdim=True) - second / second.sum(1, keepdim=True)
    return torch.einsum("si,ij,sj->s", weights, kernel_matrix(z, z, alphas, kernel), weights)
