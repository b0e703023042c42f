"""GEM's gradient projection, without leaving the device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from cgl_ext import _C

_MOST_PARTS = 256  # into which a gradient is cut, each with its own Gram matrix
_MOST_PARTIAL_SUMS = 1 << 21


def gram_of(gradients: Sequence[Sequence[Tensor]]) -> Tensor:
    """The float64 dot products of gradients that each have a contiguous tensor for each weight."""
    gram = gradients[0][0].new_zeros((len(gradients),) * 2, dtype=torch.float64)
    partials = _partials(gram)
    for tensors in zip(*gradients, strict=True):
        _C.add_gram(tensors, gram, partials)
    return gram


def gram_of_runs(rows: Tensor, runs: Tensor, groups: Tensor, gram: Tensor) -> Tensor:
    """Add to `gram`, in place, the dot products of gradients that each have only some of a weight's
    rows. `rows[:, runs[i]:runs[i + 1]]` are the slices of those that stand for one row of the
    weight, and `groups` (int32, rising within a run) says which gradient each belongs to."""
    _C.add_gram_of_runs(rows, runs, groups, gram, _partials(gram))
    return gram


def add_combination(
    total: Sequence[Tensor], gradients: Sequence[Sequence[Tensor]], coefficients: Tensor
) -> None:
    """Add to `total`, in place, each of the gradients times its float64 coefficient."""
    for *rows, tensor in zip(*gradients, total, strict=True):
        _C.add_combination(rows, coefficients, tensor)
    increment_version(total)


def _partials(gram: Tensor) -> Tensor:
    parts = max(1, min(_MOST_PARTS, _MOST_PARTIAL_SUMS // gram.numel()))
    return gram.new_empty((parts, *gram.shape))


def gem_coefficients(gram: Tensor, products: Tensor, margin: float, ridge: float) -> Tensor:
    """Return how much of each old task's gradient GEM adds to the present one, in float64.

    `gram` [t, t] holds the old gradients' dot products with each other, and `products` [t] those
    with the present one. The result minimises `v @ (gram + ridge * I) @ v / 2 + products @ v` over
    `v >= margin`, or is zero if no product is negative. It is found on the tensors' device.
    """
    gram, products = gram.double().contiguous(), products.double().contiguous()
    tasks = products.numel()
    coefficients = torch.empty_like(products)
    workspace = products.new_empty((tasks + 4, tasks + 1))
    _C.gem_coefficients(gram, products, margin, ridge, coefficients, workspace)
    return coefficients
