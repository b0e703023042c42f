"""`mmd2`, forward and backward."""

from importlib.util import find_spec

import pytest
import torch
from agreement import agree_in_norm
from baselines.mmd import by_keops, by_product, compiled

from cgl_ext import mmd2

SIZES = [
    (100, 100, 16),
    (100, 300, 602),
    pytest.param(1024, 1024, 256, marks=pytest.mark.quick),
    (300, 5000, 65),
    (2000, 1500, 602),
    (4096, 4096, 256),
    (20_000, 20_000, 16),
    (20_000, 20_000, 128),
]


def compare(versus, x, y, kernel):
    torch.compiler.reset()
    x, y = x.requires_grad_(), y.requires_grad_()

    def ours():
        value = mmd2(x, y, kernel=kernel)
        return value.detach(), *torch.autograd.grad(value, (x, y))

    peers = {
        "eager": lambda: by_product(x, y, kernel),
        "compiled": lambda: by_product(x, y, kernel, compiled),
    }
    if find_spec("pykeops"):
        peers["keops"] = lambda: by_keops(x, y, kernel)
    # Each unordered pair costs one dot product, and one scaled addition to each of its points.
    versus("mmd2", ours, peers, agree_in_norm, {"flops": 3 * (len(x) + len(y)) ** 2 * x.shape[1]})


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@pytest.mark.parametrize(("n", "m", "width"), SIZES)
def bench_mmd(versus, device, n, m, width, kernel):
    x, y = (torch.randn(n + m, width, device=device) / width**0.5).split([n, m])
    compare(versus, x, 1.5 * y + 0.05, kernel)


@pytest.mark.parametrize(("n", "m"), [(20, 20), (400, 400), (20, 1000), (700, 1000)])
def bench_mmd_on_hidden_states(versus, device, n, m):
    """SSRM's two calls: clustered rows after a ReLU, against moved copies or new classes."""

    def clusters(count, classes):
        centres = torch.randn(classes, 256, device=device).repeat(count // classes, 1)
        return (centres + 0.1 * torch.randn_like(centres)).relu()

    x = clusters(n, n // 10)
    y = x * (1 + 0.1 * torch.randn_like(x)) if n == m else clusters(m, 2)
    compare(versus, x, y, "laplacian")
