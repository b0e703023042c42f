"""gcn_aggregate on an edge_index, with and without weights."""

from functools import partial

import pytest
import torch
from hypothesis import given, strategies as st
from random_graphs import random_edges, with_threads
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from cgl_ext import Graph, gcn_aggregate
from cgl_ext.graph import EdgeList, edge_list
from cgl_ext.ops import aggregate_autograd, aggregate_kernels as kernels
from cgl_ext.reference import aggregate as reference


def case(device, nodes=30, count=200, width=5, dtype=torch.float64):
    """An edge_index with repeats, repeated self loops and isolated nodes; x, weights and a bias."""
    edges = random_edges(nodes, count).to(device)
    if count > 3:
        edges[:, :3] = edges[0, 0].clone()
    made = torch.randn(nodes, width), torch.rand(edges.shape[1]) + 0.1, torch.randn(width)
    return edges, [value.to(device, dtype).requires_grad_() for value in made]


def layer(op, edges, weighted=True, **options):
    return lambda x, w, bias: op(x, edges, w if weighted else None, bias=bias, **options)


def with_gradients(call, arguments):
    out = call(*arguments)
    wanted = [argument for argument in arguments if argument.requires_grad]
    direction = torch.arange(out.numel(), device=out.device).view(out.shape).sin().to(out.dtype)
    return out, *torch.autograd.grad(out, wanted, direction, materialize_grads=True)


def assert_matches(edges, arguments, **options):
    ours, exact = (
        with_gradients(layer(op, edges, **options), arguments)
        for op in (gcn_aggregate, reference.gcn_aggregate)
    )
    assert_close(ours, exact, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("self_loops", [False, True])
def test_values_and_gradients(device, weighted, self_loops):
    for norm, activation in (("sym", "relu"), ("mean", None), ("sum", "relu")):
        options = {"norm": norm, "activation": activation, "self_loops": self_loops}
        assert_matches(*case(device), weighted=weighted, **options)


@given(st.integers(0, 40), st.integers(0, 300), st.integers(0, 20), st.booleans(), st.booleans())
def test_any_shape(real_device, nodes, count, width, weighted, self_loops):
    edges, arguments = case(real_device, nodes, count * (nodes > 0), width)
    assert_matches(edges, arguments, weighted=weighted, self_loops=self_loops)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)]
)
def test_every_width_in_every_type(device, dtype, tolerance):
    for width in (1, 3, 8, 13, 36, 133):
        edges, arguments = case(device, 12, 40 if width > 8 else 420, width, dtype)
        ours = with_gradients(layer(gcn_aggregate, edges), arguments)
        precise = [argument.double() for argument in arguments]
        exact = with_gradients(layer(reference.gcn_aggregate, edges), precise)
        for got, expected in zip(ours, exact, strict=True):
            assert got.dtype == dtype
            assert (got - expected).abs().max() <= tolerance * max(1, expected.abs().max())


def test_hubs_at_both_ends(device):
    edges, arguments = case(device, 150, 1200, 3)
    edges[1, 100:700], edges[0, 600:900] = 7, 9
    assert_matches(edges, arguments)


@pytest.mark.native
@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("flaw", [None, "loop", "at the seam", "at the end"])
def test_a_list_that_is_sorted_or_nearly(end, flaw):
    edges, arguments = case("cpu", 500, 36_000, 2)
    edges[1 - end] = (edges[end] + torch.randint(1, 500, (36_000,))) % 500
    edges = edges[:, edges[end].argsort()]
    if flaw == "loop":
        edges[1 - end, 20_000] = edges[end, 20_000]
    elif flaw:
        edges = edges.roll(12_000 if flaw == "at the seam" else -1, 1)
    with_threads(3, lambda: assert_matches(edges, arguments))


def test_ids_and_weights_may_have_any_strides(device):
    edges, (x, w, bias) = case(device)
    assert_matches(edges.int().t().contiguous().t()[:, ::2], [x.t().contiguous().t(), w[::2], bias])


def test_a_simple_edge_index_is_its_graph(device):
    graph = Graph.from_edge_index(random_edges(30, 100).to(device), 30, directed=True)
    x = torch.randn(30, 9, device=device)
    assert torch.equal(gcn_aggregate(x, graph.edge_index()), gcn_aggregate(x, graph))


def test_weights_of_zero_give_finite_gradients(real_device):
    edges, (x, w, bias) = case(real_device)
    w = (w.detach() * (edges[1] % 2)).requires_grad_()
    for norm in ("sym", "mean"):
        assert_matches(edges, [x, w, bias], self_loops=False, norm=norm)


@pytest.mark.parametrize("wanted", range(3))
def test_only_one_input_needs_a_gradient(real_device, wanted):
    edges, arguments = case(real_device)
    arguments = [value.requires_grad_(i == wanted) for i, value in enumerate(arguments)]
    assert_matches(edges, arguments, activation="relu")


@pytest.mark.native
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [20, 208])
def test_the_same_bits_for_any_thread_count(weighted, width):
    edges, arguments = case("cpu", 3000, 50_000, width, torch.float32)
    edges[:, ::5000] = 11
    call = partial(with_gradients, layer(gcn_aggregate, edges, weighted), arguments)
    assert_close(with_threads(1, call), with_threads(3, call), rtol=0, atol=0)


def test_nothing_of_size_edges_times_width_is_kept_and_nothing_is_cached():
    edges, arguments = case("cpu", 30, 2000, 16)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        out = layer(gcn_aggregate, edges)(*arguments)
    assert max(sizes) == edges.numel()
    edges[1] = edges[1].roll(1)
    assert_matches(edges, arguments)
    assert not torch.equal(out, layer(gcn_aggregate, edges)(*arguments))


def test_changing_the_edges_before_the_backward_pass_is_noticed():
    edges, arguments = case("cpu")
    out = layer(gcn_aggregate, edges, weighted=False)(*arguments)
    edges[0, 5] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_step_never_waits_for_the_device(machine):
    edges, arguments = case("cuda:0", 20, 150)
    before = len(machine.waits)
    with_gradients(layer(gcn_aggregate, edges), arguments)
    assert machine.waits[before:] == [] and "_C.group_edges" in machine.launches


def test_gradcheck(real_device):
    edges, arguments = case(real_device, 5, 12, 2)
    call = layer(gcn_aggregate, edges, activation="relu")
    assert gradcheck(call, arguments, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(call, arguments, check_fwd_over_rev=True, fast_mode=True)


def loss(call):
    return lambda *arguments: call(*arguments).square().sum()


TRANSFORMS = {
    "jacrev": lambda f, x, w, b: func.jacrev(f, (0, 1, 2))(x, w, b),
    "jacfwd": lambda f, x, w, b: func.jacfwd(f, (0, 1, 2))(x, w, b),
    "hessian": lambda f, x, w, b: func.hessian(loss(f), (0, 1))(x, w, b),
    "vmap of x": lambda f, x, w, b: func.vmap(f, (0, None, None))(torch.stack([x, -x]), w, b),
    "vmap of grad": lambda f, x, w, b: func.vmap(func.grad(loss(f), 1), (None, 1, None))(
        x, torch.stack([w, w * w], 1), b
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("weighted", [False, True])
def test_torch_func(real_device, name, weighted):
    edges, arguments = case(real_device, 5, 12, 2)

    def transformed(op):
        def call(*arguments):  # The edges are made inside the transform, as dropping some does.
            return layer(op, edges + 0, weighted, activation="relu")(*arguments)

        return TRANSFORMS[name](call, *(argument.detach() for argument in arguments))

    assert_close(transformed(gcn_aggregate), transformed(reference.gcn_aggregate))


@pytest.mark.parametrize("weighted", [False, True])
def test_compiles_whole_for_edges_of_any_number(real_device, weighted):
    torch.compiler.reset()
    compiled = torch.compile(gcn_aggregate, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(recompile_limit=1):
        for count in (200, 90, 1500):
            edges, arguments = case(real_device, 30 + count // 50, count)
            assert_close(
                with_gradients(layer(compiled, edges, weighted, activation="relu"), arguments),
                with_gradients(layer(gcn_aggregate, edges, weighted, activation="relu"), arguments),
            )


def test_tracing_records_the_grouping_too():
    (seen, arguments), (fresh, _) = case("cpu"), case("cpu")
    x, w = arguments[0].detach(), arguments[1].detach()
    traced = make_fx(lambda x, edges, w: gcn_aggregate(x, edges, w))(x, seen, w)
    assert torch.equal(traced(x, fresh, w), gcn_aggregate(x, fresh, w))


def test_opcheck():
    edges, (x, w, bias) = case("cpu", 5, 12, 2)
    checks = {"test_utils": ["test_schema", "test_faketensor", "test_autograd_registration"]}
    torch.library.opcheck(edge_list._group_op, (edges, 5, 5, False, True, True), **checks)
    graph = aggregate_autograd._as_arguments(EdgeList(edges, 5, 5, weighted=True), 0, True, True)
    torch.library.opcheck(kernels.edge_products_op, (x, x * 2, *graph), **checks)
    assert gradgradcheck(
        lambda *leaves: kernels.product_op(*leaves, *graph), (x, bias, w), fast_mode=True
    )


@pytest.mark.parametrize("bad", [-1, 4, 2**32])
@pytest.mark.parametrize("end", [0, 1])
def test_an_id_out_of_range_is_refused(device, bad, end):
    if device.type == "cuda":
        pytest.skip("a GPU reports it as a device error, after which the process cannot use it")
    edges = torch.tensor([[0, 1, 2], [1, 2, 3]])
    edges[end, 1] = bad
    with pytest.raises(IndexError, match=rf"edge_index\[{end}\]\[1\] is node {bad}|out of range"):
        gcn_aggregate(torch.ones(4, 2), edges, torch.ones(3))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"graph": torch.zeros(3, 2).long()}, ValueError, r"\[2, E\].*transpose"),
        ({"graph": torch.zeros(2, 3)}, TypeError, "float32"),
        ({"graph": torch.eye(4).to_sparse()}, TypeError, "dense"),
        ({"graph": torch.zeros(2, 3, device="meta").long()}, ValueError, "edge_index on meta"),
        ({"graph": Graph.from_edge_index([[0], [1]], 4)}, ValueError, "has no weights"),
        ({"edge_weight": torch.ones(2)}, ValueError, r"\[3\].*\[2\]"),
        ({"edge_weight": torch.ones(3, device="meta")}, ValueError, "edge_weight on meta"),
        ({"edge_weight": [1.0, 1.0, 1.0]}, TypeError, "edge_weight"),
        ({"rows": [0]}, ValueError, "needs a Graph"),
    ],
)
def test_mistakes_are_named(change, error, message):
    good = {"x": torch.ones(4, 2), "graph": torch.zeros(2, 3).long(), "edge_weight": torch.ones(3)}
    with pytest.raises(error, match=message):
        gcn_aggregate(**good | change)


def test_agrees_with_gcn_norm(pyg):
    edges, (x, w, _) = case("cpu")
    for self_loops in (False, True):
        norm = pyg.nn.conv.gcn_conv.gcn_norm
        (source, target), values = norm(edges, w, len(x), add_self_loops=self_loops)
        expected = torch.zeros_like(x).index_add(0, target, values[:, None] * x[source])
        assert_close(gcn_aggregate(x, edges, edge_weight=w, self_loops=self_loops), expected)
