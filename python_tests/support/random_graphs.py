"""Small graphs for the tests, and what they should hold."""

import torch

from cgl_ext import Graph


def random_edges(num_nodes, count):
    """Skewed edges with repeats and self loops, which leave some nodes isolated."""
    if num_nodes == 0:
        return torch.empty(2, 0, dtype=torch.long)
    ids = torch.randperm(num_nodes)
    return ids[(torch.rand(2, count) ** 2 * 0.9 * num_nodes).long()]


def random_graph(device, num_nodes=40, count=150, directed=False):
    return Graph.from_edge_index(random_edges(num_nodes, count).to(device), num_nodes, directed)


def star(device, leaves, directed=False):
    """Every other node points to node 0."""
    edges = torch.stack([torch.randperm(leaves) + 1, torch.zeros(leaves, dtype=torch.long)])
    return Graph.from_edge_index(edges.to(device), leaves + 1, directed)


def pairs(edge_index):
    return sorted(map(tuple, edge_index.t().tolist()))


def simple_pairs(edge_index, directed):
    found = {(s, t) for s, t in pairs(edge_index) if s != t}
    return sorted(found if directed else found | {(t, s) for s, t in found})


def assert_holds(graph, edge_index, num_nodes):
    expected = simple_pairs(edge_index, graph.directed)
    assert (graph.num_nodes, graph.num_edges) == (num_nodes, len(expected))
    assert pairs(graph.edge_index()) == expected
    assert pairs(graph.outgoing.edge_index().flip(0)) == expected
    targets = torch.tensor([t for _, t in expected], dtype=torch.long)
    assert torch.equal(graph.degree().cpu(), torch.bincount(targets, minlength=num_nodes))


def with_threads(count, call):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return call()
    finally:
        torch.set_num_threads(before)
