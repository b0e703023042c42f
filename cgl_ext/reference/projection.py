"""`gem_coefficients` as a non-negative least-squares problem."""

import torch
from scipy.optimize import nnls
from torch import Tensor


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
