"""`mmd2`, forward and backward."""

from functools import cache
from importlib.util import find_spec

import pytest
import torch
from agreement import agree_in_norm
from baselines.mmd import by_keops, by_product, compiled
from workloads import workload

from cgl_ext import Learner, mmd2
from cgl_ext.data import cut_tasks

SIZES = [
    (100, 100, 16),
    (150, 400, 602),
    pytest.param(1024, 1024, 256, marks=pytest.mark.quick),
    (250, 4000, 75),
    (2500, 1200, 400),
    (20_000, 12_000, 32),
]


def compare(versus, x, y, kernel, agree=agree_in_norm):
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
    versus("mmd2", ours, peers, agree, {"flops": 3 * (len(x) + len(y)) ** 2 * x.shape[1]})


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@pytest.mark.parametrize(("n", "m", "width"), SIZES)
def bench_mmd(versus, device, n, m, width, kernel):
    x, y = (torch.randn(n + m, width, device=device) / width**0.5).split([n, m])
    compare(versus, x, 1.5 * y + 0.05, kernel)


@cache
def hidden_states(graph):
    """SSRM's three samples in the last task of a real run: 10 old nodes a class before and after
    the graph grew, and up to 1,000 new nodes."""
    stream, learner, old = cut_tasks(workload(graph)), Learner("ergnn", epochs=10), []
    for arrival in stream[:-1]:
        learner.learn(arrival.x, arrival.edge_index, labels=arrival.train, ids="global")
        nodes, labels = arrival.train
        old += [nodes[labels == label][:10] for label in arrival.classes]
    before, last = learner.embed(torch.cat(old)), stream[-1]
    learner.learn(last.x, last.edge_index, ids="global")
    return before, {
        "after": learner.embed(torch.cat(old)),
        "new": learner.embed(last.train.nodes[:1000]),
    }


@pytest.mark.parametrize("other", ["after", "new"])
@pytest.mark.parametrize("graph", ["coauthor_cs", "corafull"])
def bench_mmd_on_hidden_states(versus, device, graph, other):
    before, others = hidden_states(graph)
    x, y = (sample.to(device, copy=True) for sample in (before, others[other]))
    exact = by_product(x.double(), y.double(), "laplacian")

    def agree(ours, theirs):
        """In float32 the peers' gradients can be a third off where rows nearly coincide."""
        agree_in_norm(ours, exact)
        assert float(theirs[0]) == pytest.approx(float(ours[0]), rel=1e-2, abs=1e-3)

    compare(versus, x, y, "laplacian", agree)
