import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from random_graphs import assert_holds, pairs, random_edges, random_graph, with_threads

from cgl_ext import Graph, GrowingGraph, gcn_aggregate

both_kinds = pytest.mark.parametrize("directed", [False, True])
NO_EDGES = torch.empty(2, 0, dtype=torch.long)


def same_order(a, b):
    sides = zip((a.incoming, a.outgoing), (b.incoming, b.outgoing), strict=True)
    return all(torch.equal(x.edge_index().cpu(), y.edge_index().cpu()) for x, y in sides)


def grown(device, directed, batches=4):
    growing = GrowingGraph(directed, device)
    return growing, [growing.grow(8, random_edges(8 * (i + 1), 60)) for i in range(batches)]


@both_kinds
@pytest.mark.parametrize(("nodes", "count"), [(0, 0), (5, 0), (1, 3), (70, 400), (30, 3000)])
def test_graphs_are_simple(device, directed, nodes, count):
    edges = random_edges(nodes, count)
    assert_holds(Graph.from_edge_index(edges.to(device), nodes, directed), edges, nodes)


@pytest.mark.parametrize("count", [31, 33, 64, 65, 512, 513, 8193])
def test_rows_of_every_length_are_sorted(device, count):
    edges = torch.stack([torch.randint(200, (count,)) + 1, torch.zeros(count, dtype=torch.long)])
    graph = Graph.from_edge_index(edges.to(device), 201, directed=True)
    assert torch.equal(graph.edge_index()[0].cpu(), edges[0].unique())


def test_a_long_row_among_many_nodes_is_sorted(real_device):
    nodes = 10_000_000
    source = (torch.randint(nodes - 1, (35,)) + 1).repeat(2)
    edges = torch.stack([source, torch.zeros_like(source)]).to(real_device)
    assert torch.equal(
        Graph.from_edge_index(edges, nodes).edge_index()[0, :35].cpu(), source.unique()
    )


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.int,
        torch.Tensor.byte,
        torch.Tensor.tolist,
        lambda e: e.t().contiguous().t(),
        lambda e: e.numpy()[:, ::-1],
        lambda e: np.broadcast_to(e.numpy().astype(np.uint32), e.shape),
    ],
)
def test_edges_come_in_any_integer_form(convert):
    edges = random_edges(20, 50)
    assert_holds(Graph.from_edge_index(convert(edges), np.int64(20)), edges, 20)


@pytest.mark.parametrize(
    ("nodes", "edges", "error", "message"),
    [
        (1, [[0, 1], [1, 4]], IndexError, r"edge_index\[1, 1\] is node 4.* 4 nodes"),
        (1, [[-1], [0]], IndexError, "node -1"),
        (1, [[2**32 + 1], [0]], IndexError, "node 4294967297"),
        (1, [[0, 1], [1, 2], [2, 3]], ValueError, "transpose it"),
        (1, [0, 1], ValueError, "shape"),
        (1, [[0.0], [1.0]], TypeError, "integer"),
        (1, [[True], [False]], TypeError, "integer"),
        (1, [["a"], ["b"]], TypeError, "integer"),
        (1, torch.eye(2, dtype=torch.long).to_sparse(), TypeError, "dense"),
        (-1, None, ValueError, "negative"),
        (1.0, None, TypeError, "integer"),
        (2**31 - 3, None, ValueError, r"2\^31 - 1"),
    ],
)
def test_a_bad_batch_is_named_and_changes_nothing(nodes, edges, error, message):
    growing = GrowingGraph()
    before = growing.grow(3, [[0], [1]])
    with pytest.raises(error, match=message):
        growing.grow(nodes, edges)
    assert growing.graph is before
    assert_holds(growing.grow(1, [[3], [0]]), torch.tensor([[0, 3], [1, 0]]), 4)


def test_too_many_nodes_and_other_devices_are_refused():
    with pytest.raises(ValueError, match=r"2\^31 - 1"):
        Graph.from_edge_index(NO_EDGES, 2**31)
    with pytest.raises(ValueError, match="meta"):
        GrowingGraph(device="meta")


STEPS = st.tuples(st.integers(0, 12), st.integers(0, 120), st.booleans())


@settings(max_examples=12)
@given(st.lists(STEPS, min_size=1, max_size=7), st.booleans(), st.integers(0, 99))
def test_random_growth_and_rewinds_match_a_rebuild(device, steps, directed, seed):
    torch.manual_seed(seed)
    growing = GrowingGraph(directed, device)
    history = [(growing.graph, NO_EDGES, 0)]
    every = list(history)
    for new_nodes, count, undo in steps:
        if undo and len(history) > 1:
            history.pop()
            growing.rewind(history[-1][0])
            assert growing.graph is history[-1][0]
        _, known, nodes = history[-1]
        edges = torch.cat([random_edges(nodes + new_nodes, count), known[:, ::5]], dim=1)
        graph = growing.grow(new_nodes, edges)
        history.append((graph, torch.cat([known, edges], dim=1), nodes + new_nodes))
        every.append(history[-1])
    for graph, edges, nodes in every:
        assert_holds(graph, edges, nodes)


@both_kinds
def test_a_hub_keeps_its_edges_once_in_order_of_arrival(device, directed):
    growing = GrowingGraph(directed, device)
    batches = [range(300, 600, 2), [301], [302, 5], [301, 5, 4, 598, 599], range(1, 600)]
    expected = []
    for i, sources in enumerate(batches):
        graph = growing.grow(0 if i else 600, [list(sources), [0] * len(sources)])
        expected += sorted(set(sources) - set(expected))
        assert graph.edge_index()[0, : graph.degree()[0]].tolist() == expected


def test_small_batches_seldom_copy_the_pool():
    growing = GrowingGraph()
    graphs = [growing.grow(5, torch.randint(5 * i, (2, 40))) for i in range(1, 300)]
    assert len({graph.incoming.columns.data_ptr() for graph in graphs}) < 25
    assert graphs[-1].incoming.columns.untyped_storage().nbytes() < 3 * 4 * graphs[-1].num_edges


@both_kinds
def test_growing_between_forward_and_backward_is_harmless(device, directed):
    growing, (*_, graph) = grown(device, directed)
    x = torch.randn(graph.num_nodes, 5, device=device, requires_grad=True)
    (expected,) = torch.autograd.grad(gcn_aggregate(x, graph).square().sum(), x)
    loss = gcn_aggregate(x, graph).square().sum()
    for count in (3, 500):
        growing.grow(4, random_edges(36, count))
    assert torch.equal(torch.autograd.grad(loss, x)[0], expected)


def test_only_ancestors_can_be_rewound_to():
    growing, graphs = grown("cpu", False)
    growing.rewind(graphs[1])
    for _ in range(3):
        latest = growing.grow(8)
    for stranger in (graphs[2], random_graph("cpu", 8), GrowingGraph().graph):
        with pytest.raises(ValueError, match="did not grow from"):
            growing.rewind(stranger)
        with pytest.raises(ValueError, match="did not grow from"):
            latest.entries_since(stranger)


@both_kinds
def test_replay_restores_row_order_and_goes_on_alike(device, directed):
    growing, graphs = grown(device, directed)
    twin = GrowingGraph(directed, device)
    assert same_order(twin.replay(graphs[1].entries_since(None)), graphs[1])
    entries = graphs[3].entries_since(graphs[1])
    assert len(entries["in_columns"]) == graphs[3].num_edges - graphs[1].num_edges
    assert same_order(twin.replay(entries), graphs[3])
    assert same_order(twin.replay(graphs[3].entries_since(graphs[3])), graphs[3])
    edges = random_edges(35, 300)
    assert same_order(twin.grow(3, edges), growing.grow(3, edges))


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"nodes": torch.tensor([2, 4])}, "follow a graph of 2"),
        ({"nodes": torch.tensor([3, 2**31])}, "take 3 nodes"),
        ({"nodes": torch.tensor([3])}, "two counts"),
        ({"out_rows": ints()}, "needs the keys"),
        ({"in_rows": torch.tensor([0.0, 3.0])}, "not a vector"),
        ({"in_rows": ints(3, 0)}, "ascend"),
        ({"in_rows": ints(0, 4)}, "node 4"),
        ({"in_counts": ints(3, -1)}, "does not match"),
        ({"in_counts": ints(1, 2)}, "does not match"),
        ({"in_columns": ints(3, -1)}, "node -1"),
        ({"in_columns": ints(3, 2)}, "one of its ends"),
        ({"in_columns": ints(0, 3)}, "self loop"),
        ({"in_rows": ints(0, 1), "in_columns": ints(1, 0)}, "repeated"),
    ],
)
def test_damaged_entries_are_refused(damage, message):
    growing = GrowingGraph()
    first = growing.grow(3, [[0], [1]])
    entries = growing.grow(1, [[3], [0]]).entries_since(first)
    growing.rewind(first)
    with pytest.raises(ValueError, match=message):
        growing.replay(entries | damage)
    assert growing.graph is first


@both_kinds
def test_moving_and_copying_keep_row_order(real_device, directed):
    growing, (*_, graph) = grown(real_device, directed)
    assert graph.to(real_device) is graph
    assert same_order(graph.to("cpu").to(real_device), graph)
    assert torch.equal(graph.incoming.to("cpu").edge_index(), graph.edge_index().cpu())
    twin = copy.copy(growing)
    later = twin.grow(1, random_edges(33, 20))
    expected = later.edge_index()
    growing.grow(1, random_edges(33, 20))
    assert torch.equal(later.edge_index(), expected)


@both_kinds
def test_subgraph_is_induced_and_renumbered(device, directed):
    graph = random_graph(device, directed=directed)
    nodes = torch.randperm(40)[:25].tolist()
    inside = [(s, t) for s, t in pairs(graph.edge_index()) if s in nodes and t in nodes]
    edges = torch.tensor([[nodes.index(s), nodes.index(t)] for s, t in inside]).t()
    assert_holds(graph.subgraph(nodes), edges, 25)
    assert_holds(graph.subgraph([]), NO_EDGES, 0)
    with pytest.raises(ValueError, match="node 3 more than once"):
        graph.subgraph([3, 4, 3])


@both_kinds
@pytest.mark.native
def test_the_thread_count_changes_nothing(directed):
    batches = [random_edges(1000 * i, 60_000) for i in (1, 2)]

    def build():
        growing = GrowingGraph(directed)
        graph = [growing.grow(1000, edges) for edges in batches][-1]
        return graph, graph.block(range(0, 2000, 2)), graph.sample_block(range(2000), 20, 0)

    for one, three in zip(with_threads(1, build), with_threads(3, build), strict=True):
        assert same_order(one, three)


def test_python_threads_may_grow_at_once():
    growing = GrowingGraph()
    growing.grow(200)
    batches = [random_edges(200, 300) for _ in range(24)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda edges: growing.grow(1, edges), batches))
    assert_holds(growing.graph, torch.cat(batches, dim=1), 224)
