"""Appending 1% more nodes and edges, until the graph is ready to aggregate."""

import pytest
import torch
from baselines.grow import entry_keys, normalised, normalised_graph
from workloads import workload

from cgl_ext import GrowingGraph, gcn_aggregate


def split(edges, known):
    """The edges so far, and a batch of 1%: half of it reaches new nodes, half joins old ones."""
    generator = torch.Generator().manual_seed(0)
    edges = edges[:, torch.randperm(edges.shape[1], generator=generator)]
    is_new, half = edges.amax(0) >= known, edges.shape[1] // 200
    old, new = edges[:, ~is_new], edges[:, is_new]
    return old[:, half:], torch.cat([old[:, :half], new[:, :half]], dim=1)


@pytest.mark.parametrize(
    "name", [pytest.param("arxiv", marks=pytest.mark.quick), "reddit_tenth", "reddit"]
)
def bench_grow(versus, device, name):
    data = workload(name)
    nodes = len(data.y)
    known = nodes * 100 // 101
    before, batch = (edges.to(device) for edges in split(data.edge_index, known))
    growing = GrowingGraph(device=device)
    growing.grow(known, before)
    state, keys = growing._state, normalised_graph(before, known)[0]

    def grow():
        growing._state = state  # Unlike rewind, this leaves each round the same rows to move.
        return growing.grow(nodes - known, batch)

    def rebuild():
        added = entry_keys(batch, torch.arange(known, nodes, device=device))
        return normalised(torch.cat([keys, added]), nodes)[1]

    def agree(graph, matrix):
        x = torch.randn(nodes, 2, device=device)
        torch.testing.assert_close(gcn_aggregate(x, graph), matrix @ x, atol=1e-4, rtol=1e-4)

    # The batch is read and written both ways; a row's start and length are read and written.
    floor = {"bytes": 24 * batch.shape[1] + 24 * nodes, "flops": 0}
    versus("growth", grow, {"torch rebuild": rebuild}, agree, floor)
