"""cgl_ext.pyg beside PyG itself, with its state loaded."""

import copy
import pickle

import pytest
import torch
from random_graphs import random_edges
from torch import nn
from torch.testing import assert_close

import cgl_ext as cgl

pytestmark = pytest.mark.filterwarnings(
    "ignore:Converting sparse tensor", "ignore:Sparse (CS|invariant)"
)

GCN = [
    ("GCNConv", {}),
    ("GCNConv", {"improved": True}),
    ("GCNConv", {"add_self_loops": False, "bias": False}),
    ("GCNConv", {"normalize": False}),
    ("SGConv", {"K": 2}),
    ("SGConv", {"K": 0}),
    ("SGConv", {"add_self_loops": False, "bias": False}),
]
BIPARTITE = [
    ("SAGEConv", {}),
    ("SAGEConv", {"aggr": "sum", "root_weight": False}),
    ("SAGEConv", {"project": True, "normalize": True}),
    ("GINConv", {"eps": 0.3}),
    ("GINConv", {"train_eps": True, "aggr": "mean"}),
]
FLOWS = ["source_to_target", "target_to_source"]


def build(home, name, inputs, outputs, **options):
    if name == "GINConv":
        return home.GINConv(
            nn.Sequential(nn.Linear(inputs, outputs), nn.Tanh()), **options
        ).double()
    return getattr(home, name)(inputs, outputs, **options).double()


def twins(pyg, *arguments, **options):
    theirs, ours = (build(home, *arguments, **options) for home in (pyg.nn, cgl.pyg))
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def leaf(*shape):
    return (torch.rand(shape, dtype=torch.float64) + 0.1).requires_grad_()


def hard_edges():
    edges = random_edges(20, 90)
    edges[:, [3, 40, 70]] = edges[0, 0].clone()
    return edges


def assert_agree(ours, theirs, call, *leaves):
    def results(layer):
        out, parameters = call(layer), dict(layer.named_parameters())
        wanted = [*leaves, *(parameters[name] for name in sorted(parameters))]
        direction = torch.arange(out.numel()).view(out.shape).sin().to(out.dtype)
        return out, torch.autograd.grad(out, wanted, direction, materialize_grads=True)

    assert_close(results(ours), results(theirs))


@pytest.mark.parametrize(("name", "options"), GCN + BIPARTITE)
def test_outputs_and_gradients(pyg, name, options):
    edges, weight = hard_edges(), leaf(90)
    for flow, (inputs, outputs) in zip(FLOWS * 2, [(3, 6), (3, 6), (6, 3), (6, 3)], strict=True):
        pair = twins(pyg, name, inputs, outputs, flow=flow, **options)
        for x in (leaf(20, inputs), leaf(2, 3, 20, inputs)):
            for ids in (edges, pyg.EdgeIndex(edges, sparse_size=(20, 20)), edges[:, :0]):
                assert_agree(*pair, lambda layer, x=x, ids=ids: layer(x, ids), x)
            if (name, options) in GCN:
                # PyG's gradient is NaN where an edge leaves a node of degree 0, so none does here.
                ids = torch.cat([edges[:, 20:], torch.arange(20).expand(2, -1).roll(1, 1)], 1)
                assert_agree(*pair, lambda layer, x=x, ids=ids: layer(x, ids, weight), x, weight)


@pytest.mark.parametrize(("name", "options"), GCN + BIPARTITE)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_adjacency(pyg, name, options, layout):
    adjacency = torch.sparse_coo_tensor(hard_edges(), leaf(90).detach(), (20, 20)).coalesce()
    x, adjacency = leaf(20, 5), adjacency.to_sparse(layout=layout)
    assert_agree(*twins(pyg, name, 5, 3, **options), lambda layer: layer(x, adjacency), x)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("outputs", [3, 9])
def test_sparse_features(pyg, layout, outputs):
    x, edges = (leaf(20, 5).detach() - 0.7).relu().to_sparse(layout=layout), hard_edges()
    assert_agree(*twins(pyg, "GCNConv", 5, outputs), lambda layer: layer(x, edges))


@pytest.mark.parametrize(("name", "options"), BIPARTITE)
@pytest.mark.parametrize("targets", [2, 30])
def test_bipartite_input(pyg, name, options, targets):
    edges = torch.stack([torch.randint(20, (50,)), torch.randint(targets, (50,))])
    x, own, pair = leaf(20, 6), leaf(targets, 6), twins(pyg, name, 6, 4, **options)
    adjacency = torch.sparse_coo_tensor(edges.flip(0), leaf(50).detach(), (targets, 20)).coalesce()
    assert_agree(*pair, lambda layer: layer((x, own), edges), x, own)
    assert_agree(*pair, lambda layer: layer((x, None), edges, size=(20, targets)), x)
    assert_agree(*pair, lambda layer: layer((x, None), adjacency.to_sparse_csr()), x)
    sized = pyg.EdgeIndex(edges, sparse_size=(20, targets))
    assert_agree(*pair, lambda layer: layer((x, None), sized), x)


@pytest.mark.parametrize("name", ["GCNConv", "SGConv"])
def test_cached(pyg, name):
    pair, x = twins(pyg, name, 5, 3, cached=True), leaf(20, 5)
    for edges in (hard_edges(), hard_edges()):
        assert_agree(*pair, lambda layer, edges=edges: layer(x, edges, x[edges[0], 0].detach()), x)
    edges = hard_edges()
    assert_agree(cgl.pyg.accelerate(pair[1]), pair[1], lambda layer: layer(x, edges), x)


@pytest.mark.parametrize(
    ("name", "inputs"), [("GCNConv", -1), ("SAGEConv", (-1, -1)), ("SGConv", 5)]
)
def test_the_same_seed_gives_the_same_weights_and_states_load_both_ways(pyg, name, inputs):
    x, edges, made = leaf(20, 5), hard_edges(), []
    for home, other in ((pyg.nn, cgl.pyg), (cgl.pyg, pyg.nn)):
        torch.manual_seed(1)
        layer = build(home, name, inputs, 3)
        layer(x, edges)
        made.append(layer)
        loaded = build(other, name, inputs, 3)
        loaded.load_state_dict(build(home, name, inputs, 3).state_dict())
        loaded.double().load_state_dict(layer.state_dict())
        assert_close(loaded(x, edges), layer(x, edges))
    assert_close(made[0].state_dict(), made[1].state_dict())
    assert repr(made[0]) == repr(made[1])


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GIN"])
def test_accelerate_trains_the_same_parameters(pyg, name):
    theirs = getattr(pyg.nn, name)(5, 8, 2, 3, norm="batch_norm").double()
    model, x, edges = copy.deepcopy(theirs), leaf(20, 5), hard_edges()
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, theirs)]
    random_state = torch.get_rng_state()
    assert cgl.pyg.accelerate(model) is model and torch.equal(torch.get_rng_state(), random_state)
    assert all(type(conv).__module__ == "cgl_ext.pyg.layers" for conv in model.convs)
    for each, optimizer in zip((model, theirs), optimizers, strict=True):
        each(x, edges).square().mean().backward()
        optimizer.step()
    assert list(model.state_dict()) == list(theirs.state_dict())
    assert_close(pickle.loads(pickle.dumps(model)).state_dict(), theirs.state_dict())


def test_accelerate_keeps_sharing_laziness_and_modes(pyg):
    shared = pyg.nn.GCNConv(4, 4, bias=False)
    steps = [pyg.nn.SAGEConv(-1, 4), shared, shared, pyg.nn.GINConv(torch.tanh)]
    model = pyg.nn.Sequential("x, e", [(step, "x, e -> x") for step in steps]).eval()
    parameters = list(model.parameters())
    cgl.pyg.accelerate(model)
    assert all(isinstance(model[i], cgl.pyg.layers.Layer) for i in range(4))
    assert model[1] is model[2] and not model[0].training
    assert model(torch.randn(20, 7), hard_edges()).shape == (20, 4)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))


def test_accelerate_leaves_alone_what_it_cannot_match(pyg):
    class Own(pyg.nn.GCNConv):
        pass

    changed = [pyg.nn.GCNConv(3, 3) for _ in range(7)]
    changed[0].register_forward_hook(lambda *_: None)
    changed[1].register_message_forward_hook(lambda *_: None)
    changed[2].lin.register_forward_pre_hook(lambda *_: None)
    nn.utils.parametrizations.weight_norm(changed[3].lin)
    changed[4].lin = nn.Identity()
    changed[5].gate = nn.Parameter(torch.ones(1))
    changed[6].explain = True
    layers = [
        *changed,
        Own(3, 3),
        pyg.nn.GATConv(3, 3),
        pyg.nn.GCNConv(3, 3, aggr="mean"),
        pyg.nn.GCNConv(3, 3, decomposed_layers=3),
        pyg.nn.SAGEConv(3, 3, aggr="max"),
        pyg.nn.SAGEConv(3, 3, aggr=["mean", "sum"]),
        pyg.nn.GINConv(nn.Identity(), node_dim=0),
    ]
    assert list(cgl.pyg.accelerate(nn.ModuleList(layers))) == layers
