"""Weighted, masked cross-entropy whose gradient comes from the same pass as its value."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext.features import SparseRows

_PARTIAL_SUMS = 1024


def cross_entropy(
    logits: Tensor, targets: Tensor, weights: Tensor, mask: Tensor | None = None
) -> Tensor:
    """Return the sum over rows of `weights[i]` times the cross-entropy of `logits[i]`.

    `mask`, bool and shaped like `logits`, is True for the columns that take part in a row's
    softmax; a target that is not among them makes the loss infinite. The result is
    differentiable in `logits` to any order, and `weights` is a constant.
    """
    logits, targets = logits.contiguous(), targets.contiguous()
    weights = weights.to(logits.dtype).contiguous()
    mask = None if mask is None else mask.contiguous()
    if logits.requires_grad and torch.is_grad_enabled():
        return _CrossEntropy.apply(logits, targets, weights, mask)
    return _loss(logits, targets, weights, mask, None)


class HeadLoss(NamedTuple):
    loss: Tensor
    of_logits: Tensor
    of_out: Tensor
    of_bias: Tensor


def head_cross_entropy(
    out: Tensor,
    matrix: SparseRows,
    bias: Tensor | None,
    targets: Tensor,
    weights: Tensor,
    mask: Tensor | None,
) -> HeadLoss:
    """The same loss for the logits `matrix @ out + bias`, with its gradients and no autograd."""
    empty, classes = out.new_empty, out.shape[1]
    found = HeadLoss(empty(()), empty(len(matrix), classes), empty(out.shape), empty(classes))
    partials = empty(_PARTIAL_SUMS, dtype=torch.float64)
    _C.head_cross_entropy(
        matrix, matrix.transposed, out, bias, targets, weights, mask, *found, partials
    )
    return found


def _loss(
    logits: Tensor, targets: Tensor, weights: Tensor, mask: Tensor | None, gradient: Tensor | None
) -> Tensor:
    loss = logits.new_empty(())
    partials = logits.new_empty(_PARTIAL_SUMS, dtype=torch.float64)
    _C.cross_entropy(logits, targets, weights, mask, loss, gradient, partials)
    return loss


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, weights: Tensor, mask: Tensor | None
    ) -> Tensor:
        gradient = torch.empty_like(logits)
        ctx.save_for_backward(gradient, logits, targets, weights, mask)
        return _loss(logits, targets, weights, mask, gradient)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        gradient, logits, targets, weights, mask = ctx.saved_tensors
        if torch.is_grad_enabled():
            # The same numbers as a function of the logits. Classes come first because torch's
            # softmax is several times slower along a narrow last dimension.
            scores = logits if mask is None else torch.where(mask, logits, -torch.inf)
            weighted = scores.T.softmax(0).T * weights[:, None]
            gradient = weighted.scatter_add(1, targets[:, None], -weights[:, None])
        return upstream * gradient, None, None, None
