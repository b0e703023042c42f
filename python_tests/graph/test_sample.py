from collections import Counter

import pytest
import torch
from random_graphs import pairs, random_edges, random_graph
from scipy.stats import chisquare
from torch.testing import assert_close

from cgl_ext import _C, Graph, gcn_aggregate


def sampled_edges(block):
    source, target = block.edge_index()
    return torch.stack([block.sources[source], block.rows[target]]).cpu()


@pytest.mark.parametrize("fanout", [1, 5, 40, 2**40])
def test_rows_keep_distinct_neighbours_up_to_the_fanout(device, fanout):
    graph = random_graph(device, 80, 3000, directed=True)
    rows = torch.randperm(80, device=device)[:50]
    block = graph.sample_block(rows, fanout, seed=1)
    edges = pairs(sampled_edges(block))
    assert len(set(edges)) == len(edges) and set(edges) <= set(pairs(graph.edge_index()))
    kept = torch.bincount(block.edge_index()[1], minlength=50)
    assert torch.equal(kept, graph.degree()[rows].clamp(max=fanout))
    assert torch.equal(block.sources[:50], rows)


@pytest.mark.parametrize("fanout", [3, 37])
def test_the_sample_is_the_same_on_every_backend(device, fanout):
    edges, seed = random_edges(80, 4000), 2**64 - 5
    here = Graph.from_edge_index(edges.to(device), 80).sample_block(range(80), fanout, seed)
    isa = _C.build_info()["isa"]
    _C.set_cpu_backend("baseline")
    there = Graph.from_edge_index(edges, 80).sample_block(range(80), fanout, seed)
    _C.set_cpu_backend(isa)
    assert torch.equal(sampled_edges(here), sampled_edges(there))


def test_a_nodes_sample_depends_on_the_seed_and_not_on_its_company():
    graph = random_graph("cpu", 80, 3000)
    hub = int(graph.degree().argmax())

    def sample(rows, seed):
        return [s for s, t in pairs(sampled_edges(graph.sample_block(rows, 5, seed))) if t == hub]

    assert sample([hub], 0) == sample(range(80), 0) != sample([hub], 1)
    assert graph.sample_block([], 5, 0).num_edges == 0


def test_every_subset_is_equally_likely():
    # 4,000 nodes have the same six neighbours.
    edges = torch.cartesian_prod(torch.arange(6), torch.arange(6, 4006)).t()
    block = Graph.from_edge_index(edges, 4006, directed=True).sample_block(range(6, 4006), 3, 0)
    subsets = Counter(map(frozenset, sampled_edges(block)[0].view(-1, 3).tolist()))
    assert len(subsets) == 20
    assert chisquare(list(subsets.values())).pvalue > 0.001


@pytest.mark.parametrize("norm", ["sym", "mean", "sum"])
@pytest.mark.parametrize("self_loops", [True, False])
def test_sampled_neighbours_stand_in_for_the_rest(device, norm, self_loops):
    graph, options = random_graph(device, 30, 200, True), {"norm": norm, "self_loops": self_loops}
    block = graph.sample_block(range(30), 3, seed=0)
    eye = torch.eye(30, dtype=torch.float64, device=device)
    share = eye.clone()
    source, target = sampled_edges(block)
    share[target, source] = (graph.degree().double() / 3).clamp(min=1)[target]
    expected = gcn_aggregate(eye, graph, **options) * share
    out = gcn_aggregate(eye.requires_grad_(), block, **options)
    assert_close(out, expected)
    assert_close(torch.autograd.grad(out, eye, eye)[0], expected.t())


def test_the_aggregate_is_unbiased():
    graph, x = random_graph("cpu", 30, 300), torch.rand(30, 2, dtype=torch.float64)
    blocks = (graph.sample_block(range(30), 2, seed, transpose=False) for seed in range(400))
    outs = torch.stack([gcn_aggregate(x, block) for block in blocks])
    error = (outs.mean(0) - gcn_aggregate(x, graph)).abs()
    assert (error <= 4 * outs.std(0) / 400**0.5 + 1e-12).all()


def test_a_bad_fanout_or_seed_is_named():
    graph = random_graph("cpu")
    with pytest.raises(ValueError, match="fanout must be at least 1"):
        graph.sample_block([0], 0, 0)
    with pytest.raises(TypeError, match="seed must be an integer"):
        graph.sample_block([0], 2, None)
