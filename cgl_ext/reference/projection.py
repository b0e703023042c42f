"""GEM's projection in plain PyTorch, its programme as non-negative least squares."""

from collections.abc import Sequence

import torch
from scipy.optimize import nnls
from torch import Tensor


def project_gradients(
    gradients: Sequence[Tensor], old: Sequence[Sequence[Tensor]], margin: float, ridge: float
) -> None:
    """`gram_of`, `gem_coefficients` and `add_combination` in turn, on `gradients` in place."""
    rows = torch.stack([torch.cat([g.flatten() for g in task]) for task in (*old, gradients)])
    earlier, present = rows[:-1].double(), rows[-1].double()
    change = gem_coefficients(earlier @ earlier.T, earlier @ present, margin, ridge) @ earlier
    for gradient, part in zip(gradients, change.split([g.numel() for g in gradients]), strict=True):
        gradient += part.view_as(gradient)


def gem_coefficients(gram: Tensor, products: Tensor, margin: float, ridge: float) -> Tensor:
    """See `cgl_ext.ops.projection.gem_coefficients`; `gram + ridge * I` must be definite."""
    if not (products < 0).any():
        return torch.zeros_like(products, dtype=torch.float64)
    curvature = gram.double().cpu() + ridge * torch.eye(len(gram), dtype=torch.float64)
    slope = products.double().cpu() + margin * curvature.sum(1)
    lower = torch.linalg.cholesky(curvature)
    target = torch.linalg.solve_triangular(lower, -slope[:, None], upper=False)
    excess, _ = nnls(lower.T.numpy(), target[:, 0].numpy(), maxiter=100 * len(gram))
    return torch.from_numpy(excess + margin).to(products.device)
