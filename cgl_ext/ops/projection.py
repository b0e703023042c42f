"""The quadratic programme behind GEM's gradient projection."""

import torch
from torch import Tensor

from cgl_ext import _C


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
