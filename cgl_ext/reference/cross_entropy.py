"""`cross_entropy` in plain PyTorch."""

import torch
from torch import Tensor


def cross_entropy(
    logits: Tensor, targets: Tensor, weights: Tensor, mask: Tensor | None = None
) -> Tensor:
    """See `cgl_ext.ops.cross_entropy.cross_entropy`."""
    if mask is not None:
        logits = logits.masked_fill(~mask, -torch.inf)
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none") @ weights
