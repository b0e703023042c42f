"""The two Blocks of a mini-batch: 2,000 nodes, with fan-outs of 25 and 10."""

import pytest
import torch
from baselines.sample import sample_block
from workloads import workload

from cgl_ext import Graph


@pytest.mark.parametrize(
    "name", ["citeseer", pytest.param("arxiv", marks=pytest.mark.quick), "reddit_tenth", "reddit"]
)
def bench_sample(versus, device, name):
    data = workload(name)
    graph = Graph.from_edge_index(data.edge_index.to(device), len(data.y))
    degree, columns = graph.degree(), graph.edge_index()[0].int()
    offsets = torch.cat([degree.new_zeros(1), degree.cumsum(0)])
    torch.manual_seed(0)
    rows = torch.randperm(graph.num_nodes, device=device)[:2000]

    # The first layer's input needs no gradient, so its Block needs no transpose.
    def ours():
        last = graph.sample_block(rows, 25, seed=0)
        return last, graph.sample_block(last.sources, 10, seed=1, transpose=False)

    def theirs():
        last = sample_block(offsets, columns, rows, 25)
        return last, sample_block(offsets, columns, last[0], 10)

    def agree(blocks, samples):
        assert torch.equal(blocks[0].edge_index()[1], samples[0][1][1])
        for block, (sources, _) in zip(blocks, samples, strict=True):
            assert len(block.sources) == pytest.approx(len(sources), rel=0.03)

    versus("sampling", ours, {"torch": theirs}, agree)
