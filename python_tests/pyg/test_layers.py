"""cgl_ext.pyg against dense formulas, which also run where PyG cannot be imported."""

import pytest
import torch
from random_graphs import random_edges
from torch import nn
from torch.testing import assert_close

from cgl_ext.pyg import GCNConv, GINConv, SAGEConv, SGConv, accelerate

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|invariant)")


def dense(edges, weight, nodes=20):
    return weight.new_zeros(nodes, nodes).index_put((edges[1], edges[0]), weight, accumulate=True)


def normalised(matrix):
    scale = matrix.sum(1).rsqrt()
    return scale[:, None] * matrix * scale


def gcn(layer, matrix, x):
    eye = torch.eye(len(matrix), device=x.device)
    return normalised(matrix + eye) @ x @ layer.lin.weight.T + layer.bias


def sg(layer, matrix, x):
    spread = normalised(matrix + torch.eye(len(matrix), device=x.device))
    return spread @ spread @ x @ layer.lin.weight.T + layer.lin.bias


def sage(layer, matrix, x):
    mean = matrix / matrix.sum(1, keepdim=True).clamp(min=1) @ x
    return mean @ layer.lin_l.weight.T + layer.lin_l.bias + x @ layer.lin_r.weight.T


def gin(layer, matrix, x):
    return layer.nn(matrix @ x + (1 + layer.eps) * x)


LAYERS = {
    gcn: GCNConv,
    sg: lambda inputs, outputs: SGConv(inputs, outputs, K=2),
    sage: SAGEConv,
    gin: lambda inputs, outputs: GINConv(nn.Linear(inputs, outputs), 0.5, train_eps=True),
}


def loopless(device="cpu"):
    edges = random_edges(20, 90)
    return edges[:, edges[0] != edges[1]].to(device)


def with_gradients(out, layer, *leaves):
    return out, torch.autograd.grad(out.square().sum(), [*leaves, *layer.parameters()])


@pytest.mark.parametrize("formula", LAYERS)
@pytest.mark.parametrize("shape", [(20, 3), (20, 9), (2, 20, 3)])
def test_values_and_gradients(real_device, formula, shape):
    layer, edges = LAYERS[formula](shape[-1], 5).to(real_device).double(), loopless(real_device)
    x = torch.randn(shape, dtype=torch.float64, device=real_device, requires_grad=True)
    weight = torch.ones(edges.shape[1], dtype=torch.float64, device=real_device)
    weights = [(weight + edges[0]).requires_grad_()] if formula in (gcn, sg) else []
    expected = formula(layer, dense(edges, *weights or [weight]), x)
    assert_close(
        with_gradients(layer(x, edges, *weights), layer, x, *weights),
        with_gradients(expected, layer, x, *weights),
    )


@pytest.mark.parametrize("formula", LAYERS)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_features_and_adjacency(formula, layout):
    layer, edges = LAYERS[formula](4, 6).double(), loopless().unique(dim=1)
    x, matrix = (
        torch.randn(20, 4).double().relu(),
        dense(edges, torch.ones(edges.shape[1]).double()),
    )
    out = layer(x.to_sparse(layout=layout), matrix.to_sparse(layout=layout))
    assert_close(with_gradients(out, layer), with_gradients(formula(layer, matrix, x), layer))


def test_gradients_reach_the_values_of_sparse_inputs():
    layer, edges = GCNConv(4, 3).double(), loopless().unique(dim=1)
    x = (torch.randn(20, 4).double().abs() + 0.1).requires_grad_()
    weight = (torch.rand(edges.shape[1]).double() + 0.1).requires_grad_()
    out = layer(x.to_sparse(), torch.sparse_coo_tensor(edges.flip(0), weight, (20, 20)))
    assert_close(
        with_gradients(out, layer, x, weight),
        with_gradients(layer(x, edges, weight), layer, x, weight),
    )


@pytest.mark.parametrize("kind", [GCNConv, SGConv])
def test_only_cached_keeps_the_first_graph(kind):
    x, fresh, kept = torch.randn(20, 4), kind(4, 3), kind(4, 3, cached=True)
    kept.load_state_dict(fresh.state_dict())
    edges = loopless()
    first = kept(x, edges)
    assert_close(fresh(x, edges), first)
    edges[0] = edges[0].roll(1)
    assert torch.equal(kept(x, edges), first) and not torch.allclose(fresh(x, edges), first)
    kept.reset_parameters()
    kept.load_state_dict(fresh.state_dict())
    assert_close(kept(x, edges), fresh(x, edges))


def test_lazy_sizes_come_from_the_first_call_or_a_state():
    layer, x = SAGEConv((-1, -1), 3), (torch.randn(20, 4), torch.randn(25, 7))
    optimizer = torch.optim.SGD(layer.parameters(), lr=1)
    edges = loopless()
    with torch.inference_mode():
        before = layer(x, edges)
    shapes = {name: tuple(value.shape) for name, value in layer.state_dict().items()}
    assert shapes == {"lin_l.weight": (3, 4), "lin_l.bias": (3,), "lin_r.weight": (3, 7)}
    loaded = SAGEConv((-1, -1), 3)
    loaded.load_state_dict(layer.state_dict())
    assert_close(loaded(x, edges), before)
    layer(x, edges).sum().backward()
    optimizer.step()
    assert not torch.allclose(layer(x, edges), before)


@pytest.mark.parametrize("formula", LAYERS)
def test_compiles_whole_and_runs_under_autocast(formula):
    torch.compiler.reset()
    layer, edges, x = LAYERS[formula](6, 4), loopless(), torch.randn(20, 6, requires_grad=True)
    weights = [torch.rand(edges.shape[1], requires_grad=True)] if formula is gcn else []
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    expected = with_gradients(layer(x, edges, *weights), layer, x, *weights)
    assert_close(with_gradients(compiled(x, edges, *weights), layer, x, *weights), expected)
    with torch.autocast("cpu", torch.bfloat16):
        out = layer(x, edges, *weights)
    assert (out - expected[0]).norm() < 0.02 * expected[0].norm()


EDGES, X = torch.tensor([[0, 1], [1, 2]]), torch.ones(3, 4)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: SAGEConv(4, 2, aggr="max"), ValueError, "no aggr='max'"),
        (lambda: GCNConv(4, 2, aggr="mean"), ValueError, "no aggr='mean'"),
        (lambda: GCNConv(4, 2, node_dim=0), ValueError, "node_dim"),
        (lambda: GCNConv(4, 2, decomposed_layers=2), ValueError, "decomposed_layers"),
        (lambda: GCNConv(4, 2, aggr_kwargs={"a": 1}), ValueError, "aggr_kwargs"),
        (lambda: GCNConv(4, 2, heads=2), TypeError, "heads"),
        (lambda: GCNConv(4, 2, flow="backward"), ValueError, "flow"),
        (lambda: GCNConv(4, 2, normalize=False, add_self_loops=True), ValueError, "normalize"),
        (lambda: SAGEConv(-1, 2, project=True), ValueError, "project"),
        (lambda: GCNConv(4, 2)((X, X), EDGES), TypeError, "one tensor"),
        (lambda: GCNConv(5, 2)(X, EDGES), ValueError, r"\[nodes, 5\]"),
        (lambda: GCNConv(4, 2)(X.double(), EDGES), TypeError, "float64"),
        (lambda: GCNConv(4, 2)(X.long(), EDGES), TypeError, "floating"),
        (lambda: GCNConv(4, 2)(X[:2], EDGES), IndexError, "node 2"),
        (lambda: GCNConv(4, 2)(X, torch.eye(4).to_sparse()), ValueError, "4 columns"),
        (lambda: GCNConv(4, 2)(X, torch.eye(3).to_sparse(), X[:, 0]), ValueError, "own values"),
        (lambda: SAGEConv(4, 2)((X, X), EDGES, size=(3, 5)), ValueError, "3 target nodes"),
        (lambda: accelerate(GCNConv), TypeError, "Module"),
    ],
)
def test_mistakes_and_missing_options_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
