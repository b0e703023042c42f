"""Two dense layers on constant features, forward and backward."""

import pytest
import torch
from agreement import agree_in_norm

from cgl_ext.ops.mlp import mlp

HIDDEN = 256
CASES = [
    (500, 128, 2),
    pytest.param(8000, 128, 40, marks=pytest.mark.quick),
    (100_000, 128, 40),
    (3000, 767, 10),
    (20_000, 602, 40),
]


def plain(x, w1, b1, w2):
    return torch.addmm(b1, x, w1).relu_() @ w2


@pytest.mark.parametrize(("rows", "width", "classes"), CASES)
def bench_mlp(versus, device, rows, width, classes):
    x, upstream = torch.randn(rows, width, device=device), torch.randn(rows, classes, device=device)
    shapes = [(width, HIDDEN), (HIDDEN,), (HIDDEN, classes)]
    weights = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]

    def step(function):
        out = function(x, *weights)
        return out, *torch.autograd.grad(out, weights, upstream)

    floor = {"flops": 2 * rows * HIDDEN * (2 * width + 3 * classes)}
    versus("mlp", lambda: step(mlp), {"torch": lambda: step(plain)}, agree_in_norm, floor)
