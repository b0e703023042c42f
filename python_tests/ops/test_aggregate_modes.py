"""gcn_aggregate under autograd, torch.func, torch.compile, streams and capture."""

import pytest
import torch
from random_graphs import random_edges, random_graph, star
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from cgl_ext import Graph, GrowingGraph, gcn_aggregate
from cgl_ext.ops import aggregate_autograd, aggregate_kernels as kernels
from cgl_ext.reference import aggregate as reference


def layer(op, graph, **options):
    return lambda x, bias: op(x, graph, bias=bias, activation="relu", **options)


def leaves(graph, width=2, dtype=torch.float64):
    rows = graph.num_nodes if isinstance(graph, Graph) else len(graph.sources)
    options = {"dtype": dtype, "device": graph.device, "requires_grad": True}
    return torch.randn(rows, width, **options), torch.randn(width, **options)


def with_gradients(call, *arguments):
    out = call(*arguments)
    wanted = [argument for argument in arguments if argument.requires_grad]
    return out, *torch.autograd.grad(out.square().sum(), wanted)


@pytest.fixture(params=["graph", "block", "sample"])
def operator(request, real_device):
    graph = random_graph(real_device, 8, 30, directed=True)
    if request.param == "graph":
        return graph
    return (
        graph.block([5, 1, 1]) if request.param == "block" else graph.sample_block(range(5), 2, 0)
    )


@pytest.mark.parametrize("norm", ["sym", "mean"])
def test_gradcheck(operator, norm):
    call, arguments = layer(gcn_aggregate, operator, norm=norm), leaves(operator)
    assert gradcheck(call, arguments, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(call, arguments, check_fwd_over_rev=True, check_batched_grad=True)


def test_a_third_derivative(device):
    graph = random_graph(device, directed=True)
    x, bias = leaves(graph)

    def third(op):
        value = layer(op, graph, norm="mean")(x, bias)
        for _ in range(3):
            parts = torch.autograd.grad(value.sin().sum(), (x, bias), create_graph=True)
            value = parts[0] + parts[1]
        return value

    assert_close(third(gcn_aggregate), third(reference.gcn_aggregate))


@pytest.mark.parametrize("frozen", [0, 1])
def test_only_one_input_needs_a_gradient(device, frozen):
    graph = random_graph(device, 200, directed=True)
    arguments = leaves(graph, 21)
    arguments[frozen].requires_grad_(False)
    assert_close(
        with_gradients(layer(gcn_aggregate, graph), *arguments),
        with_gradients(layer(reference.gcn_aggregate, graph), *arguments),
    )


def test_changing_the_output_that_relu_needs_is_noticed():
    graph = random_graph("cpu")
    out = layer(gcn_aggregate, graph)(*leaves(graph)).sub_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_graph_made_in_inference_mode_can_be_trained_on():
    with torch.inference_mode():
        block = random_graph("cpu").block(range(9), transpose=False)
    assert gradcheck(layer(gcn_aggregate, block), leaves(block))


def loss(call):
    return lambda x, bias: call(x, bias).square().sum()


TRANSFORMS = {
    "grad": lambda f, x, b: func.grad(loss(f), (0, 1))(x, b),
    "jacrev": lambda f, x, b: func.jacrev(f, (0, 1))(x, b),
    "jacfwd": lambda f, x, b: func.jacfwd(f, (0, 1))(x, b),
    "jacfwd of bias": lambda f, x, b: func.jacfwd(f, 1)(x, b),
    "hessian": lambda f, x, b: func.hessian(loss(f))(x, b),
    "vjp": lambda f, x, b: torch.no_grad()(func.vjp(f, x, b)[1])(f(x, b)),
    "vmap of x": lambda f, x, b: func.vmap(f, (2, None))(torch.stack([x, -x, x * x], 2), b),
    "vmap of bias": lambda f, x, b: func.vmap(f, (None, 1))(x, torch.stack([b, -b, b * b], 1)),
    "vmap of neither": lambda f, x, b: func.vmap(lambda y: y * f(x, b))(b),
    "vmap of grad": lambda f, x, b: func.vmap(func.grad(loss(f)), (0, None))(
        x.expand(3, -1, -1), b
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("rows", [None, torch.tensor([6, 0, 6])])
def test_torch_func(real_device, name, rows):
    graph = random_graph(real_device, 8, 20, directed=True)
    arguments = [leaf.detach() for leaf in leaves(graph)]
    assert_close(
        TRANSFORMS[name](layer(gcn_aggregate, graph, rows=rows), *arguments),
        TRANSFORMS[name](layer(reference.gcn_aggregate, graph, rows=rows), *arguments),
    )


def test_graphs_and_blocks_can_be_made_inside_torch_func():
    edges, x = random_edges(8, 20), torch.randn(8, 2)

    def total(x):
        graphs = Graph.from_edge_index(edges + 0, 8), GrowingGraph().grow(8, edges + 0)
        blocks = graphs[0].block(torch.arange(3)), graphs[1].sample_block(torch.arange(4), 2, 0)
        return sum(gcn_aggregate(x[block.sources], block).sum() for block in blocks)

    assert_close(func.grad(total)(x), torch.autograd.grad(total(x.requires_grad_()), x)[0])


def test_opcheck(operator):
    x, bias = leaves(operator, dtype=torch.float32)
    mode = kernels.NORMS["mean"] + kernels.SELF_LOOPS
    graph = aggregate_autograd._as_arguments(operator, mode + kernels.RELU, True, False)
    torch.library.opcheck(kernels.product_op, (x, bias, None, *graph))
    out, back = gcn_aggregate(x.detach(), operator), mode + kernels.TRANSPOSED
    torch.library.opcheck(kernels.backward_op, (out, out, None, graph.other, back, True))
    assert gradgradcheck(
        lambda x, bias: kernels.product_op(x, bias, None, *graph), leaves(operator)
    )


def test_compiles_whole(operator):
    torch.compiler.reset()
    call, arguments = layer(gcn_aggregate, operator), leaves(operator, dtype=torch.float32)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled, *arguments), with_gradients(call, *arguments))


def test_a_compiled_layer_follows_a_growing_graph(real_device):
    torch.compiler.reset()
    compiled, growing = (
        torch.compile(gcn_aggregate, fullgraph=True),
        GrowingGraph(False, real_device),
    )
    for batch in range(1, 12):  # more graphs than torch would compile for
        graph = growing.grow(10, random_edges(10 * batch, 30))
        x, bias = leaves(graph, 4, torch.float32)
        assert_close(
            with_gradients(layer(compiled, graph), x, bias),
            with_gradients(layer(gcn_aggregate, graph), x, bias),
        )


def test_rows_may_be_used_in_a_compiled_function():
    torch.compiler.reset()
    graph = random_graph("cpu")
    call, arguments = layer(gcn_aggregate, graph, rows=torch.tensor([3, 1])), leaves(graph)
    compiled = torch.compile(call, backend="aot_eager")
    assert_close(with_gradients(compiled, *arguments), with_gradients(call, *arguments))


def test_tracing_real_tensors_records_the_op():
    graph = random_graph("cpu")
    call = layer(gcn_aggregate, graph)
    seen, fresh = ([leaf.detach() for leaf in leaves(graph)] for _ in range(2))
    assert torch.equal(make_fx(call)(*seen)(*fresh), call(*fresh))


def test_side_streams_and_capture(gpu):
    graph = star(gpu, 5000)
    call, (x, bias) = layer(gcn_aggregate, graph), leaves(graph, 33, torch.float32)
    stream, captured = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        aside = [value.detach() for value in with_gradients(call, x * 2, bias)]
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(captured):
        replayed = with_gradients(call, x, bias)
    x.detach().mul_(2)
    captured.replay()
    assert_close(replayed, aside, rtol=0, atol=0)


def test_a_device_that_is_not_the_current_one(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    graph = random_graph(torch.device("cuda", (gpu.index + 1) % torch.cuda.device_count()))
    x, _ = leaves(graph)
    assert_close(gcn_aggregate(x, graph), reference.gcn_aggregate(x, graph))


def test_more_than_2_to_the_31_elements(gpu):
    if torch.cuda.mem_get_info(gpu)[0] < 30 << 30:
        pytest.skip("needs 30 GB of GPU memory")
    nodes, width = 2**22 + 8, 512
    graph = Graph.from_edge_index(torch.tensor([[0], [nodes - 1]], device=gpu), nodes)
    x = torch.ones(nodes, width, dtype=torch.bfloat16, device=gpu)
    x[-1] = 3
    out = gcn_aggregate(x.requires_grad_(), graph, norm="sum", activation="relu")
    (grad,) = torch.autograd.grad(out, x, x.detach())
    for result in (out, grad):
        assert (result[[0, -1]] == 4).all() and (result[1:-1] == 1).all()
