"""A training step of a first layer on sparse features: gradient, Adam and the next product."""

import numpy as np
import pytest
import torch
from agreement import agree_in_norm
from baselines import sparse_matmul as peers
from workloads import workload

from cgl_ext.features import SparseRows
from cgl_ext.ops.adam import AdamSettings, AdamTensors
from cgl_ext.ops.first_layer import SparseInputs
from cgl_ext.ops.perceptron import Upstream

HIDDEN, SETTINGS = 256, {"lr": 0.005, "weight_decay": 5e-4}
CASES = [
    pytest.param("citeseer", 1500, marks=pytest.mark.quick),
    ("coauthor_cs", 6000),
    ("cora70", 3000),
]


@pytest.mark.parametrize(("name", "nodes"), CASES)
def bench_first_layer(versus, device, name, nodes):
    """Both sides have only the features that occur. Ours also hands out the whole hidden layer."""
    matrix = workload(name).x[:nodes]
    matrix = matrix[:, np.unique(matrix.indices)]
    parts = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
    x = SparseRows(*(torch.from_numpy(part).to(device) for part in parts), matrix.shape[1])
    start = torch.randn(x.width, HIDDEN, device=device) / 100
    upstream = Upstream(None, None, torch.randn(nodes, HIDDEN, device=device))
    inputs = SparseInputs(x, [], torch.arange(nodes, device=device), rectified=False)
    w1 = AdamTensors(start.clone(), torch.zeros_like(start), torch.zeros_like(start))
    hidden, packed = inputs.new_hidden(HIDDEN), inputs.pack(w1)
    settings = AdamSettings(start.new_zeros((), dtype=torch.float64), **SETTINGS)

    def ours():
        settings.count.add_(1)
        inputs.step(hidden, upstream, packed, None, settings)
        return [inputs.forward(hidden, None, None, None).probed]

    weight = start.clone()
    optimizer = torch.optim.Adam([weight], fused=True, **SETTINGS)
    forward, backward = (peers.bag_product(m, device) for m in (matrix, matrix.T.tocsr()))

    def plain():
        weight.grad = backward(upstream.of_probed)
        optimizer.step()
        return [forward(weight)]

    floor = {"bytes": 6 * start.nbytes + 2 * (upstream.of_probed.nbytes + 8 * matrix.nnz)}
    versus("first_layer", ours, {"embedding_bag and fused Adam": plain}, agree_in_norm, floor)
