"""Peers of `mmd2`, each of which returns the value and both gradients, and of `mmd_test`."""

from functools import cache

import torch

ALPHAS = (1.0, 0.1, 0.01)


def kernel_sum(x, y, kernel):
    norms = x.square().sum(1, keepdim=True) + y.square().sum(1)
    squared = torch.addmm(norms, x, y.T, alpha=-2)
    exponent = squared if kernel == "gaussian" else squared.clamp(min=1e-12).sqrt()
    return sum(torch.exp(-alpha * exponent).sum() for alpha in ALPHAS)


def within_sum(x, kernel, total=kernel_sum):
    """Both sides of the pairs within a sample have the same gradient, so only one is computed."""
    value = total(x, x.detach(), kernel)
    return 2 * value - value.detach()


def whole(x, y, kernel, total=kernel_sum):
    n, m = len(x), len(y)
    within = within_sum(x, kernel, total) / n**2 + within_sum(y, kernel, total) / m**2
    return within - 2 * total(x, y, kernel) / (n * m)


@cache
def compiled(function):
    # Blocks of rows come in several shapes. Whole matrices are compiled for each case's own.
    torch.compiler.config.recompile_limit = 64
    return torch.compile(function, fullgraph=True, dynamic=function is kernel_sum)


def by_product(x, y, kernel, prepare=lambda function: function):
    """Whole kernel matrices while they are small; then blocks of rows, each with its own backward
    pass, which is faster on a CPU and the only way to fit 20,000 points in memory."""
    most = 1 << 28 if x.is_cuda else 1 << 21
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
    if max(len(x), len(y)) ** 2 <= most:
        value = prepare(whole)(x, y, kernel)
        return value.detach(), *torch.autograd.grad(value, (x, y))
    value, x.grad, y.grad = 0, torch.zeros_like(x), torch.zeros_like(y)
    n, m = len(x), len(y)
    for a, b, weight in (x, x.detach(), 1 / n**2), (y, y.detach(), 1 / m**2), (x, y, -2 / (n * m)):
        blocks = -(-len(a) * len(b) // most)
        for rows, grad in zip(a.chunk(blocks), a.grad.chunk(blocks), strict=True):
            rows = rows.detach().requires_grad_()
            rows.grad = grad
            part = weight * prepare(kernel_sum)(rows, b, kernel)
            (part if b is y else 2 * part).backward()
            value += part.detach()
    return value, x.grad, y.grad


def keops_sum(x, y, kernel):
    from pykeops.torch import LazyTensor

    squared = LazyTensor(x[:, None]).sqdist(LazyTensor(y[None]))
    exponent = squared if kernel == "gaussian" else squared.sqrt()
    return sum((-alpha * exponent).exp() for alpha in ALPHAS).sum(1).sum()


def by_keops(x, y, kernel):
    value = whole(x, y, kernel, keops_sum)
    return value.detach(), *torch.autograd.grad(value, (x, y))


def permutation_test(x, y, permutations):
    """The Gaussian kernel matrix at the median bandwidths, times all permutations' weights.

    It goes a block of rows at a time, which keeps the block in cache, and gets its three terms from
    one exponential. It returns the statistic and the p-value.
    """
    z, n, m = torch.cat([x, y]), len(x), len(y)
    z -= z.mean(0)
    distances = torch.pdist(z[torch.arange(min(n + m, 128)) * (n + m) // min(n + m, 128)])
    z /= distances[distances > 0].median()
    chosen = torch.rand(1 + permutations, n + m, device=z.device).topk(n, sorted=False).indices
    chosen[0] = torch.arange(n)
    weights = z.new_full((1 + permutations, n + m), -1 / m).scatter_(1, chosen, 1 / n)
    halves, statistics = z.square().sum(1) / 2, 0
    step = max(256, (1 << 28 if z.is_cuda else 1 << 21) // len(z))
    for rows in (slice(start, start + step) for start in range(0, len(z), step)):
        first = (z[rows] @ z.T).sub_(halves).sub_(halves[rows, None]).exp_()
        second = first.square()
        kernel = first.add_(second).addcmul_(second, second)
        statistics += (weights @ kernel.T).mul_(weights[:, rows]).sum(1)
    return float(statistics[0]), float((statistics >= statistics[0]).double().mean())
