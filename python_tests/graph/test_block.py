import pytest
import torch
from random_graphs import pairs, random_graph, star
from torch.testing import assert_close

from cgl_ext import Block, gcn_aggregate
from cgl_ext.reference import aggregate as reference


def value_and_gradient(call, x):
    out = call(x)
    weights = torch.linspace(-1, 2, out.numel(), dtype=x.dtype, device=x.device).view_as(out)
    return out, torch.autograd.grad(out, x, weights)[0]


@pytest.mark.parametrize("rows", [[], [7], [30, 2, 17, 5], [4, 9, 4, 4, 1], range(39, -1, -1)])
@pytest.mark.parametrize("directed", [False, True])
def test_a_block_holds_its_rows_and_reads_nothing_else(device, directed, rows):
    graph, rows = random_graph(device, directed=directed), list(rows)
    block = graph.block(rows)
    edges = [(s, i) for s, t in pairs(graph.edge_index()) for i, r in enumerate(rows) if r == t]
    source, target = block.edge_index()
    assert pairs(torch.stack([block.sources[source], target])) == sorted(edges)
    assert block.num_edges == len(edges)
    assert sorted(block.sources.tolist()) == sorted({s for s, _ in edges} | set(rows))
    assert block.rows.tolist() == block.sources[block.own].tolist() == rows
    if len(set(rows)) == len(rows):
        assert block.sources[: len(rows)].tolist() == rows


@pytest.mark.parametrize("norm", ["sym", "mean", "sum"])
@pytest.mark.parametrize("self_loops", [True, False])
def test_blocks_aggregate_with_the_whole_graphs_degrees(device, norm, self_loops):
    graph = random_graph(device, 90, 1500, directed=True)
    x = torch.randn(90, 5, dtype=torch.float64, device=device, requires_grad=True)
    options = {"norm": norm, "self_loops": self_loops, "activation": "relu"}
    for rows in (torch.randperm(90)[:80], torch.randint(90, (200,))):
        block = graph.block(rows, transpose=len(rows) == 80)
        assert_close(
            value_and_gradient(lambda x, b=block: gcn_aggregate(x[b.sources], b, **options), x),
            value_and_gradient(
                lambda x, r=rows: reference.gcn_aggregate(x, graph, **options)[r], x
            ),
        )


@pytest.mark.parametrize("width", [1, 2, 7, 40, 200])
def test_a_row_has_the_same_bits_in_every_block(device, width):
    graph = random_graph(device, 100, 8000)
    x, bias = torch.randn(100, width, device=device), torch.randn(width, device=device)
    whole = gcn_aggregate(x, graph, bias=bias)
    for rows in ([int(graph.degree().argmax())], [5, 3], list(range(70))):
        block = graph.block(rows)
        assert torch.equal(gcn_aggregate(x[block.sources], block, bias=bias), whole[rows])


def test_stacked_blocks_stay_apart(device):
    graphs = random_graph(device), star(device, 150), random_graph(device, directed=True)
    blocks = [
        graphs[0].block([3, 1, 3]),
        graphs[1].block(range(100), transpose=False),
        graphs[2].block([]),
        graphs[2].sample_block(range(40), 2, seed=0),
    ]
    stack = Block.stack(blocks)
    assert torch.equal(stack.sources, torch.cat([block.sources for block in blocks]))
    assert torch.equal(stack.sources[stack.own], torch.cat([block.rows for block in blocks]))
    assert torch.equal(stack.rows, stack.sources[stack.own])

    def apart(x):
        parts = x.split([len(block.sources) for block in blocks])
        return torch.cat([gcn_aggregate(*pair) for pair in zip(parts, blocks, strict=True)])

    x = torch.randn(len(stack.sources), 3, dtype=torch.float64, device=device, requires_grad=True)
    together = value_and_gradient(lambda x: gcn_aggregate(x, stack), x)
    assert_close(together, value_and_gradient(apart, x))


def test_a_block_does_not_share_the_callers_rows():
    rows = torch.tensor([1, 2])
    block = random_graph("cpu").block(rows)
    rows.fill_(10**9)
    assert block.rows.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([0, 40], IndexError, r"rows\[1\] is node 40"),
        ([-1], IndexError, "node -1"),
        ([[0]], ValueError, "vector"),
        ([0.5], TypeError, "integer"),
        ([True, False], ValueError, "mask of 2 nodes"),
    ],
)
def test_bad_rows_are_named(rows, error, message):
    with pytest.raises(error, match=message):
        random_graph("cpu").block(rows)


def test_stack_takes_blocks():
    with pytest.raises(TypeError, match="takes Blocks"):
        Block.stack([random_graph("cpu")])
    with pytest.raises(ValueError, match="one device"):
        Block.stack([])
