"""gcn_aggregate with bias and ReLU, forward and backward."""

from functools import lru_cache, partial

import pytest
import torch
from baselines.aggregate import peers
from baselines.grow import normalised_graph
from workloads import workload

from cgl_ext import Graph, gcn_aggregate

WIDTHS = {
    "citeseer": (2, 7, 40, 256, 602),
    "corafull": (2, 16, 70, 256),
    "arxiv": (2, 13, 40, 128, 256),
    "reddit": (2, 41, 256, 602),
}
QUICK = {("citeseer", 7), ("corafull", 256), ("arxiv", 40)}
CASES = [
    pytest.param(name, width, marks=[pytest.mark.quick] * ((name, width) in QUICK))
    for name, widths in WIDTHS.items()
    for width in widths
]


@lru_cache(maxsize=1)
def prepared(name, device):
    data = workload("reddit_tenth" if (name, device.type) == ("reddit", "cpu") else name)
    edges, nodes = data.edge_index.to(device), len(data.y)
    return Graph.from_edge_index(edges, nodes), normalised_graph(edges, nodes)[1]


def agree(ours, theirs):
    # By norm: a sum that rounds to the other side of ReLU changes a few gradients wholly.
    for got, expected in zip(ours, theirs, strict=True):
        assert torch.dist(got, expected) <= 5e-3 * expected.norm()


@pytest.mark.parametrize(("name", "width"), CASES)
def bench_aggregate(versus, device, name, width):
    graph, matrix = prepared(name, device)
    torch.manual_seed(0)
    x, grad = torch.randn(2, graph.num_nodes, width, device=device)
    x, bias = x.requires_grad_(), torch.randn(width, device=device).div_(10).requires_grad_()

    def step(layer):
        out = layer(x, bias)
        return out.detach(), *torch.autograd.grad(out, (x, bias), grad)

    versus(
        "aggregation",
        partial(step, lambda x, bias: gcn_aggregate(x, graph, bias=bias, activation="relu")),
        {peer: partial(step, layer) for peer, layer in peers(matrix, matrix, width).items()},
        agree,
        # Three arrays are read and two written once, and the columns are read twice.
        floor={"bytes": 5 * x.nbytes + 8 * graph.num_edges, "flops": 4 * graph.num_edges * width},
    )
