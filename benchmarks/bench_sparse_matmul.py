"""Sparse features times a first layer's weight, forward and backward."""

import pytest
import torch
from agreement import agree_in_norm
from baselines import sparse_matmul as peers
from workloads import workload

from cgl_ext.features import SparseRows
from cgl_ext.ops.sparse_matmul import sparse_matmul

CASES = [
    pytest.param("citeseer", 1100, marks=pytest.mark.quick),
    ("coauthor_cs", 18_333),
    ("corafull", 5000),
]


@pytest.mark.parametrize(("name", "nodes"), CASES)
def bench_sparse_matmul(versus, device, name, nodes):
    matrix = workload(name).x[:nodes]
    offsets, columns, values = (
        torch.from_numpy(part).to(device) for part in (matrix.indptr, matrix.indices, matrix.data)
    )
    rows = SparseRows(offsets.long(), columns.int(), values, matrix.shape[1])
    weight = torch.randn(matrix.shape[1], 256, device=device, requires_grad=True)
    upstream = torch.randn(nodes, 256, device=device)

    def ours():
        out = sparse_matmul(rows, weight)
        return out, *torch.autograd.grad(out, weight, upstream)

    builders = {"torch CSR": peers.csr, "embedding_bag": peers.bags, "dense": peers.dense}
    calls = {peer: build(matrix, weight.detach(), upstream) for peer, build in builders.items()}
    floor = {"bytes": 2 * (weight.nbytes + upstream.nbytes + 8 * matrix.nnz)}
    versus("sparse_matmul", ours, calls, agree_in_norm, floor)
