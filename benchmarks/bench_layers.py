"""cgl_ext.pyg beside PyG: a layer on a fresh edge_index, and a whole model's training.

PyG must import, so these need the `pyg` extra.
"""

import copy
from functools import cache, lru_cache, partial

import pytest
import torch
from agreement import agree_in_norm
from torch import nn
from workloads import workload

from cgl_ext import Graph
from cgl_ext.pyg import accelerate

# PyG holds several messages of this width for each edge, which limits it on the larger graphs.
WIDTHS = {"citeseer": (16, 64, 256), "corafull": (16, 64, 256), "arxiv": (16, 64), "reddit": (16,)}
CASES = [
    *(
        ("GCNConv", name, width, weights)
        for name, widths in WIDTHS.items()
        for width in widths
        for weights in ("none", "fixed")
    ),
    ("GCNConv", "corafull", 64, "learned"),
    *((kind, "corafull", 64, "none") for kind in ("SAGEConv", "GINConv", "SGConv")),
]


@pytest.fixture(scope="module")
def pyg():
    try:
        import torch_geometric
    except (ImportError, AttributeError) as error:
        pytest.skip(f"PyG does not import here: {error}")
    return torch_geometric.nn


@lru_cache(maxsize=1)
def graph_of(name, device):
    """The data set, and its edges as PyG stores them: in both directions, sorted by source."""
    data = workload("reddit_tenth" if name == "reddit" else name)
    edges = Graph.from_edge_index(data.edge_index, len(data.y)).edge_index().flip(0)
    return data, edges.to(device)


@cache
def contenders(pyg, kind, width, device):
    if kind == "GINConv":
        theirs = pyg.GINConv(nn.Linear(width, width)).to(device)
    else:
        theirs = getattr(pyg, kind)(width, width).to(device)
    # The number of edges changes from one fresh edge_index to the next, so the sizes are dynamic.
    return accelerate(theirs), theirs, torch.compile(theirs, dynamic=True)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch.compile raises this about itself.
@pytest.mark.parametrize(("kind", "name", "width", "weights"), CASES)
def bench_layer(versus, device, pyg, kind, name, width, weights):
    torch.manual_seed(0)
    data, edges = graph_of(name, device)
    ours, eager, compiled = contenders(pyg, kind, width, device)
    x, grad = (torch.randn(len(data.y), width, device=device) for _ in range(2))
    weight = (
        torch.rand(edges.shape[1], device=device).add_(0.1).requires_grad_(weights == "learned")
    )
    inputs = (x.requires_grad_(), edges, weight)[: 2 if weights == "none" else 3]
    leaves = [tensor for tensor in (*inputs, *eager.parameters()) if tensor.requires_grad]

    def step(layer):
        out = layer(*inputs)
        return out.detach(), *torch.autograd.grad(out, leaves, grad)

    peers = {"PyG": partial(step, eager), "PyG compiled": partial(step, compiled)}
    # Past its limit torch would quietly run the compiled peer eagerly.
    with torch._dynamo.config.patch(recompile_limit=64, fail_on_recompile_limit_hit=True):
        versus("layer", partial(step, ours), peers, agree_in_norm)


@pytest.mark.parametrize(
    ("kind", "name", "epochs"),
    [
        ("GCN", "citeseer", 20),
        ("GCN", "amazon_computers", 4),
        ("GraphSAGE", "amazon_computers", 1),
        ("GCN", "arxiv", 1),
    ],
)
def bench_training(versus, device, pyg, kind, name, epochs):
    """PyG's own two-layer model, 64 units wide, with Adam on dense features and the whole graph."""
    torch.manual_seed(0)
    data, edges = graph_of(name, device)
    x = data.x.to_dense() if isinstance(data.x, torch.Tensor) else torch.tensor(data.x.toarray())
    x, y = x.to(device), data.y.to(device)
    labelled = (y >= 0).nonzero()[::2, 0]
    untrained = getattr(pyg, kind)(x.shape[1], 64, 2, int(y.max()) + 1).to(device)

    def train(prepare):
        model = prepare(copy.deepcopy(untrained))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
        for _ in range(epochs):
            optimizer.zero_grad()
            logits = model(x, edges)
            nn.functional.cross_entropy(logits[labelled], y[labelled]).backward()
            optimizer.step()
        return [logits.detach()]

    peers = {"PyG": partial(train, lambda model: model)}
    versus("training after accelerate", partial(train, accelerate), peers, agree_in_norm)
