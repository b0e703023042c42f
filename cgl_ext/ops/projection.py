"""GEM's gradient projection, without leaving the device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from cgl_ext import _C

_MOST_PARTS = 256  # into which a gradient is cut, each with its own Gram matrix
_MOST_PARTIAL_SUMS = 1 << 21


def project_gradients(
    gradients: Sequence[Tensor], old: Sequence[Sequence[Tensor]], margin: float, ridge: float
) -> None:
    """If `gradients` opposes an old task's, add to it in place the mix of `gem_coefficients`.

    `gradients` has a contiguous tensor for each weight, and so has each task in `old`.
    """
    size = len(old) + 1
    by_weight = list(zip(*old, gradients, strict=True))
    gram = gradients[0].new_zeros((size, size), dtype=torch.float64)
    parts = max(1, min(_MOST_PARTS, _MOST_PARTIAL_SUMS // size**2))
    partials = gram.new_empty((parts, size, size))
    for tensors in by_weight:
        _C.add_gram(tensors, gram, partials)
    coefficients = gem_coefficients(gram[:-1, :-1], gram[-1, :-1], margin, ridge)
    for *rows, gradient in by_weight:
        _C.add_combination(rows, coefficients, gradient)
    increment_version(gradients)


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
