import pytest
import torch
from streams import WITH_BACKBONE, batches, trained

import cgl_ext.pyg
from cgl_ext import Graph, Strategy
from cgl_ext.nn import Adapter, GCNConv, GINConv, SAGEConv
from cgl_ext.nn.field import View


def gat(pyg, **options):
    return pyg.nn.GAT(-1, 8, num_layers=2, heads=2, **options)


def copy_into(linear, dense):
    linear.weight.data = dense.weight.data.T.clone()
    if getattr(linear, "bias", None) is not None:
        linear.bias.data = dense.bias.data.clone()
    return linear


def pyg_twin(pyg, layer):
    """PyG's layer with the same weights, without the activation."""
    if isinstance(layer, GCNConv):
        twin = pyg.nn.GCNConv(*layer.weight.shape)
        copy_into(twin.lin, layer)
        twin.bias.data = layer.bias.data.clone()
    elif isinstance(layer, SAGEConv):
        twin = pyg.nn.SAGEConv(*layer.own.weight.shape)
        twin.lin_l.weight.data = layer.neighbours.weight.data.T.clone()
        twin.lin_l.bias.data = layer.own.bias.data.clone()
        copy_into(twin.lin_r, layer.own)
    else:
        linears = [torch.nn.Linear(*part.weight.shape) for part in (layer.inner, layer.outer)]
        twin = pyg.nn.GINConv(torch.nn.Sequential(linears[0], torch.nn.ReLU(), linears[1]))
        copy_into(linears[0], layer.inner)
        copy_into(linears[1], layer.outer)
    return twin


@pytest.mark.parametrize("kind", [GCNConv, SAGEConv, GINConv])
@pytest.mark.parametrize(("width", "out"), [(3, 9), (9, 3)])
@pytest.mark.parametrize("directed", [False, True])
def test_layers_match_pyg(pyg, kind, width, out, directed, real_device):
    graph = Graph.from_edge_index(torch.randint(20, (2, 50)), 20, directed=directed)
    layer = kind(width, out, activation="relu")
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    x = torch.randn(20, width, requires_grad=True)
    expected = pyg_twin(pyg, layer)(x, graph.edge_index()).relu()
    layer, graph = layer.to(real_device), graph.to(real_device)
    actual = layer(x.to(real_device), graph).cpu()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad(result.sum(), x) for result in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    block = graph.block([4, 0, 11])
    rows = layer(x.to(real_device)[block.sources], block).cpu()
    torch.testing.assert_close(rows, expected[[4, 0, 11]], rtol=1e-4, atol=1e-4)


def test_gcn_conv_names_a_wrong_width():
    with pytest.raises(ValueError, match=r"\[nodes, 4\], got \[2, 5\]"):
        GCNConv(4, 2)(torch.ones(2, 5), Graph.from_edge_index([], 2))


@pytest.mark.parametrize("backbone", ["gcn", "sage", "gin"])
@pytest.mark.parametrize("layers", [2, 3])
@pytest.mark.parametrize("sparse", [False, True])
def test_receptive_fields_give_pygs_whole_graph_result(pyg, backbone, layers, sparse):
    stream = batches(sparse=sparse)
    learner = trained("bare", stream, backbone=backbone, layers=layers, dtype="float64")
    h, outputs = torch.cat([x for x, _, _ in stream]).double(), []
    for layer in learner.model.layers:
        outputs.append(pyg_twin(pyg, layer).double()(h, learner.graph.edge_index()))
        h = outputs[-1].relu()
    nodes = torch.tensor([100, 2, 57])
    torch.testing.assert_close(learner.scores(nodes), outputs[-1][nodes])
    torch.testing.assert_close(learner.embed(nodes), outputs[-2][nodes].relu())
    first = learner.model.first_layer(View(learner.graph, nodes, learner.features))
    torch.testing.assert_close(first, outputs[0][nodes])


@pytest.mark.parametrize("sparse", [False, True])
def test_sgc_matches_pyg(pyg, sparse):
    stream = batches(sparse=sparse)
    learner = trained("bare", stream, backbone="sgc")
    x = torch.cat([x for x, _, _ in stream])
    twin = pyg.nn.SGConv(x.shape[1], 6, K=2)
    copy_into(twin.lin, learner.model.output)
    torch.testing.assert_close(
        learner.scores([9, 90]), twin(x, learner.graph.edge_index())[[9, 90]]
    )


@pytest.mark.parametrize("strategy", WITH_BACKBONE)
@pytest.mark.parametrize(
    "backbone", ["sgc", "sage", "gin", pytest.param("gat", marks=pytest.mark.pyg)]
)
def test_every_strategy_trains_every_backbone(strategy, backbone, real_device, request):
    stream = batches(2, sparse=strategy < "j")
    learner = trained(
        f"{strategy}+ssrm",
        stream[:1],
        backbone=gat(request.getfixturevalue("pyg")) if backbone == "gat" else backbone,
        batch_size=25 if len(strategy) % 2 else None,
        device=real_device,
    )
    before = {name: w.detach().clone() for name, w in learner.model.weights().items()}
    learner.learn(*stream[1])
    for name, weight in learner.model.weights().items():
        assert not torch.equal(weight[..., : before[name].shape[-1]], before[name]), name
    assert learner.scores().shape == (80, 4)


@pytest.mark.parametrize("module", [gat, lambda pyg: pyg.nn.GCN(-1, 8, num_layers=2)])
def test_an_adapter_that_knows_its_hops_gives_the_whole_graphs_result(pyg, module):
    module = module(pyg)
    whole = trained("ergnn+ssrm", backbone=module, dtype="float64")
    local = trained("ergnn+ssrm", backbone=Adapter(module, hops=2), dtype="float64")
    torch.testing.assert_close(local.scores([5, 80]), whole.scores([5, 80]))


def test_gat_learns_with_seeded_dropout_that_is_off_for_predictions(pyg):
    stream, module = batches(), gat(pyg, dropout=0.2)
    learner = trained("joint", stream, backbone=module, epochs=40, lr=0.02)
    assert (learner.predict() == torch.cat([y for _, _, y in stream])).float().mean() > 0.9
    first, second = (trained("bare", backbone=module) for _ in range(2))
    assert torch.equal(first.scores(), second.scores())


def plain_logits(backbone, weights, x, links):
    """Each backbone's formula on a dense matrix of links, which has no self loops."""
    weights, loops = list(weights), links + torch.eye(len(links), dtype=links.dtype)
    sym = loops / (loops.sum(1, keepdim=True) * loops.sum(1)).sqrt()
    if backbone == "sgc":
        return sym @ sym @ x @ weights[0] + weights[1]
    while weights:
        w, b = weights.pop(0), weights.pop(0)
        if backbone == "gcn":
            out = sym @ x @ w + b
        elif backbone == "sage":
            out = x @ w + b + links / links.sum(1, keepdim=True).clamp(min=1) @ x @ weights.pop(0)
        else:
            out = (loops @ x @ w + b).relu() @ weights.pop(0) + weights.pop(0)
        x = out.relu()
    return out


@pytest.mark.parametrize(("backbone", "layers"), [("sage", 2), ("gin", 2), ("sgc", 2), ("gcn", 3)])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("batch_size", [None, 40])
@pytest.mark.parametrize("explicit", [False, True])
def test_weight_gradients_and_steps_match_float64(backbone, layers, sparse, batch_size, explicit):
    ((x, edges, y),), start, seen = batches(1, sparse=sparse), [], []

    class Fused(Strategy):
        def before_task(self, model, task):
            start.extend(w.detach().clone().requires_grad_() for w in model.parameters())

    class Explicit(Fused):
        def adjust_gradients(self, step, gradients):
            seen.append([gradient.clone() for gradient in gradients.values()])

    options = {"backbone": backbone, "layers": layers, "batch_size": batch_size, "dtype": "float64"}
    learner = trained(Explicit() if explicit else Fused(), [(x, edges, y)], **options)
    links = torch.zeros(40, 40, dtype=torch.float64)
    links[tuple(learner.graph.edge_index())] = 1
    assert links.sum(1).max() <= 10  # So the mini-batch's sample is whole.
    optimizer = torch.optim.Adam(start, lr=0.005, weight_decay=5e-4)
    for step in range(3):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            plain_logits(backbone, start, x.double(), links), y
        ).backward()
        if explicit:
            torch.testing.assert_close(seen[step], [w.grad for w in start], rtol=0, atol=1e-10)
        optimizer.step()
    torch.testing.assert_close(list(learner.model.parameters()), start, rtol=0, atol=1e-9)


@pytest.mark.parametrize("ours", [True, pytest.param(False, marks=pytest.mark.pyg)])
def test_a_cached_layer_does_not_train_on_a_stale_graph(ours, request):
    layers = cgl_ext.pyg if ours else request.getfixturevalue("pyg").nn

    def run(cached):
        torch.manual_seed(0)
        layer = layers.GCNConv(12, 8, cached=cached)
        layer(torch.ones(3, 12), torch.tensor([[0], [1]]))
        return trained("ergnn", backbone=layer).scores()

    assert torch.equal(run(True), run(False))


class Normalised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(12)

    def forward(self, x, edge_index):
        return self.norm(x)


@pytest.mark.parametrize("batch_size", [1, 13])
def test_batch_norm_survives_a_mini_batch_of_one_node(batch_size):
    x, _, y = batches(1)[0]
    backbone = Adapter(Normalised(), hops=0)
    learner = trained("bare", [(x, None, y)], backbone=backbone, batch_size=batch_size, epochs=1)
    assert learner.scores().isfinite().all()
