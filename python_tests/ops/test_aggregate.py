from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from hypothesis import given, settings, strategies as st
from random_graphs import random_edges, random_graph, star, with_threads
from torch.testing import assert_close

from cgl_ext import Graph, GrowingGraph, gcn_aggregate
from cgl_ext.reference import aggregate as reference

TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def results(op, x, graph, bias, grad, **options):
    x, bias = x.detach().requires_grad_(), bias.detach().requires_grad_()
    out = op(x, graph, bias=bias, **options)
    return out, *torch.autograd.grad(out, (x, bias), grad)


def inputs(graph, width, dtype=torch.float32):
    shapes = (graph.num_nodes, width), (width,), (graph.num_nodes, width)
    return [torch.randn(shape, device=graph.device).to(dtype) for shape in shapes]


def assert_matches(graph, x, bias, grad, **options):
    linear = options | {"activation": None, "bias": bias.double()}
    kink = reference.gcn_aggregate(x.double(), graph, **linear).abs() < 1e-5
    if kink.any():  # rounding decides which side of ReLU these fall on
        grad = grad.masked_fill(kink, 0)
    ours = results(gcn_aggregate, x, graph, bias, grad, **options)
    exact = results(
        reference.gcn_aggregate, x.double(), graph, bias.double(), grad.double(), **options
    )
    for got, expected in zip(ours, exact, strict=True):
        assert got.dtype == x.dtype
        size = float(expected.detach().abs().max()) if expected.numel() else 0
        assert_close(got.double(), expected, rtol=0, atol=TOLERANCE[x.dtype] * size)


@pytest.mark.parametrize("norm", ["sym", "mean", "sum"])
@pytest.mark.parametrize("self_loops", [True, False])
@pytest.mark.parametrize("directed", [False, True])
def test_values_and_gradients(device, norm, self_loops, directed):
    graph = random_graph(device, directed=directed)
    for activation, width in ((None, 8), ("relu", 19)):
        options = {"norm": norm, "self_loops": self_loops, "activation": activation}
        assert_matches(graph, *inputs(graph, width), **options)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("count", [30, 3000])
def test_every_width_in_every_type(device, dtype, count):
    graph = random_graph(device, 70, count)
    for width in (1, 2, 3, 4, 6, 8, 13, 16, 17, 40, 64, 70, 90, 100, 128, 129, 301):
        assert_matches(graph, *inputs(graph, width, dtype), activation="relu")


@settings(max_examples=10)
@given(st.lists(st.integers(0, 400), min_size=1, max_size=4), st.integers(1, 70), st.booleans())
def test_snapshots_with_slack(device, counts, width, directed):
    growing = GrowingGraph(directed, device)
    graphs = [growing.grow(25, random_edges(25 * i, n)) for i, n in enumerate(counts, 1)]
    for graph in graphs:
        assert_matches(graph, *inputs(graph, width))


def test_agrees_with_pyg(pyg):
    graph, conv = random_graph("cpu", directed=True), pyg.nn.GCNConv(6, 6)
    x = torch.randn(40, 6)
    assert_close(gcn_aggregate(conv.lin(x), graph, bias=conv.bias), conv(x, graph.edge_index()))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :16],
        lambda x: x[:, 1:17],
        lambda x: x[:, ::3],
        lambda x: x.t()[:, :5],
        lambda x: x[:1].expand(40, -1),
        lambda x: x[:, :1].expand(-1, 12),
        lambda x: x[:1, :1].expand(40, 4),
        lambda x: torch.complex(x.float(), x.float()).conj().imag.to(x.dtype),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_any_strides(device, view, dtype):
    graph = random_graph(device)
    x, grad = (view(torch.randn(40, 40, device=device).to(dtype)) for _ in range(2))
    assert_matches(graph, x, grad[0], grad, activation="relu")


@pytest.mark.parametrize(("nodes", "width"), [(0, 4), (5, 0), (0, 0), (5, 3)])
def test_empty_inputs(device, nodes, width):
    graph = random_graph(device, nodes, 0)
    assert_matches(graph, *inputs(graph, width), self_loops=False)


@pytest.mark.parametrize("directed", [False, True])
def test_hubs(device, directed):
    graph = star(device, 2100, directed)
    for width in (3, 36):
        assert_matches(graph, *inputs(graph, width), activation="relu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_shared_neighbours_and_narrow_slices_change_no_bit(device, dtype, monkeypatch):
    """Under the emulation, a small GPU shares neighbours and a small L2 narrows the slices."""
    edges = random_edges(300, 2700).to(device)
    edges[1, :150] = 5
    edges[0] = torch.where(edges[1] < 128, edges[0] % 20, edges[0])  # The first tile shares most.
    graph, weight = Graph.from_edge_index(edges, 300), torch.rand(2700, device=device)
    x, bias, grad = inputs(graph, 36 if dtype == torch.float32 else 40, dtype)
    block = graph.block(torch.arange(299, 9, -1))

    def run():
        return (
            results(gcn_aggregate, x, graph, bias, grad, activation="relu"),
            gcn_aggregate(x[block.sources], block),
            gcn_aggregate(x, edges, weight, norm="sum"),
        )

    expected = run()
    for name, value in (("L2_BYTES", "70000"), ("MULTIPROCESSORS", "1")):
        monkeypatch.setenv(f"CGL_EMULATED_{name}", value)
        assert_close(run(), expected, rtol=0, atol=0)


def test_a_hub_of_100_000_neighbours_keeps_its_accuracy(real_device):
    graph = star(real_device, 100_000)
    x, bias, grad = inputs(graph, 5)
    assert_matches(graph, torch.full_like(x, 0.1), 0 * bias, torch.full_like(grad, 0.7))


@pytest.mark.parametrize("rows", [[], [3], [9, 2, 9], list(range(0, 400, 2))])
def test_rows(device, rows):
    graph = random_graph(device, 400, 300, directed=True)
    x, bias, grad = inputs(graph, 6)
    assert_matches(graph, x, bias, grad[rows], rows=torch.tensor(rows).long(), activation="relu")


def test_rows_may_be_a_mask_or_cover_a_tiny_graph():
    for graph in (random_graph("cpu"), random_graph("cpu", 1, 0)):
        x, mask = torch.randn(graph.num_nodes, 3), torch.arange(graph.num_nodes) % 3 == 0
        assert torch.equal(gcn_aggregate(x, graph, rows=mask), gcn_aggregate(x, graph)[mask])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_values_are_read_exactly_and_rounded_once(device, dtype):
    every = torch.arange(-(2**15), 2**15, device=device).short().view(dtype).view(256, 256)
    x = torch.cat([every, every.flatten()[torch.randperm(2**16)].view(256, 256)])
    graph = Graph.from_edge_index(torch.arange(512, device=device).view(2, 256), 512, True)
    expected = torch.cat([every, (x[:256].float() + x[256:].float()).to(dtype)])
    assert_close(gcn_aggregate(x, graph, norm="sum"), expected, rtol=0, atol=0, equal_nan=True)


def test_relu_lets_nan_through_to_the_neighbours_only(device):
    graph = Graph.from_edge_index(torch.tensor([[0], [1]], device=device), 3)
    x = torch.tensor([[torch.nan], [1.0], [-1.0]], device=device)
    out = gcn_aggregate(x, graph, activation="relu")
    assert out[:2].isnan().all() and out[2] == 0


def test_autocast(real_device):
    graph, layer = random_graph(real_device), torch.nn.Linear(8, 8, device=real_device)
    x = torch.randn(40, 8, device=real_device)
    with torch.autocast(real_device.type, torch.bfloat16):
        hidden = layer(x)
        out = gcn_aggregate(hidden, graph, bias=layer.bias)
        assert gcn_aggregate(x, graph, bias=hidden[0]).dtype == torch.float32
    assert torch.equal(out, gcn_aggregate(hidden.float(), graph, bias=layer.bias).bfloat16())
    out.sum().backward()
    assert layer.bias.grad.dtype == torch.float32 and layer.weight.grad.isfinite().all()


@pytest.mark.parametrize(
    ("nodes", "count", "width", "dtype"),
    [
        (26_000, 60_000, 1, torch.float32),
        (26_000, 60_000, 7, torch.bfloat16),
        (5000, 30_000, 40, torch.float32),
        (3000, 10_000, 150, torch.float32),
        (1500, 40_000, 100, torch.float32),
        (1500, 4000, 208, torch.float32),
        (700, 2000, 517, torch.float16),
    ],
)
@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.native
def test_the_same_bits_for_any_thread_count(real_device, nodes, count, width, dtype, activation):
    graph = random_graph(real_device, nodes, count)
    x, bias, grad = inputs(graph, width, dtype)
    assert_matches(graph, x, bias, grad, activation=activation)
    call = partial(results, gcn_aggregate, x, graph, bias, grad, activation=activation)
    for count in (1, 2, 3):
        assert_close(with_threads(count, call), call(), rtol=0, atol=0)


def test_python_threads_may_share_a_graph(real_device):
    graph = random_graph(real_device, 2000, 30_000)
    cases = [inputs(graph, 24) for _ in range(12)]

    def call(case):
        return results(gcn_aggregate, case[0], graph, *case[1:], activation="relu")

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(call, cases)), list(map(call, cases)), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.ones(39, 4)}, ValueError, r"\[40, width\].*\[39, 4\]"),
        ({"x": torch.ones(40)}, ValueError, "shape"),
        ({"x": torch.ones(40, 4, device="meta")}, ValueError, "x is on meta"),
        ({"x": torch.ones(40, 4).long()}, TypeError, "int64"),
        ({"x": torch.ones(40, 4).to_sparse()}, TypeError, "dense"),
        ({"x": torch.ones(40, 4).numpy()}, TypeError, "ndarray"),
        ({"graph": [[0], [1]]}, TypeError, "edge_index tensor, got list"),
        ({"norm": "symm"}, ValueError, "did you mean 'sym'"),
        ({"activation": "gelu"}, ValueError, "gelu"),
        ({"bias": torch.ones(5)}, ValueError, r"\[4\]"),
        ({"bias": torch.ones(4).double()}, TypeError, "float64"),
        ({"bias": torch.ones(4, device="meta")}, ValueError, "bias on meta"),
        ({"bias": 1.0}, TypeError, "bias"),
        ({"rows": [40]}, IndexError, "node 40"),
    ],
)
def test_mistakes_are_named(change, error, message):
    with pytest.raises(error, match=message):
        gcn_aggregate(**{"x": torch.ones(40, 4), "graph": random_graph("cpu")} | change)


def test_a_block_takes_a_row_for_each_source_and_no_rows():
    block = random_graph("cpu").block([1])
    with pytest.raises(ValueError, match=r"block\.sources"):
        gcn_aggregate(torch.ones(40, 4), block)
    with pytest.raises(ValueError, match="needs a Graph"):
        gcn_aggregate(torch.ones(len(block.sources), 4), block, rows=[0])
