"""Two dense layers on constant features, forward and backward."""

import pytest
import torch
from agreement import agree_in_norm

from cgl_ext.ops.mlp import DenseInputs
from cgl_ext.ops.perceptron import perceptron

HIDDEN = 256
CASES = [
    (500, 128, 2),
    pytest.param(8000, 128, 40, marks=pytest.mark.quick),
    (100_000, 128, 40),
    (3000, 767, 10),
    (20_000, 602, 40),
]


def mlp(x, w1, b1, w2):
    return perceptron(DenseInputs(x), w1, b1, w2).out


def plain(x, w1, b1, w2):
    return torch.addmm(b1, x, w1).relu_() @ w2


@pytest.mark.parametrize("bias", [0.0, -1.0], ids=["half-active", "sixth-active"])
@pytest.mark.parametrize(("rows", "width", "classes"), CASES)
def bench_mlp(versus, device, rows, width, classes, bias):
    x, upstream = torch.randn(rows, width, device=device), torch.randn(rows, classes, device=device)
    first, second = torch.randn(width, HIDDEN) / width**0.5, torch.randn(HIDDEN, classes)
    weights = [w.to(device).requires_grad_() for w in (first, torch.full((HIDDEN,), bias), second)]

    def step(function):
        out = function(x, *weights)
        return out, *torch.autograd.grad(out, weights, upstream)

    # The first layer's gradient needs only the active units.
    active = float(torch.special.ndtr(torch.tensor(bias)))
    floor = {"flops": 2 * rows * HIDDEN * ((1 + active) * width + 3 * classes)}
    versus("mlp", lambda: step(mlp), {"torch": lambda: step(plain)}, agree_in_norm, floor)
