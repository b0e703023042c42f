"""The peer of the whole-run benchmarks takes the same steps as the learner."""

from dataclasses import replace

import pytest
import scipy.sparse as sp
import torch
from agreement import scores_from_the_same_draws
from baselines.strategies import PEERS

from cgl_ext.data import generate

SETTINGS = {
    "gem": {"memories": 6},
    "tem": {"budget": 5},
    "ergnn+ssrm": {"budget": 3, "shift_weight": 2.0, "task_weight": 1.0},
}


@pytest.mark.parametrize(("edges", "sparse"), [("evolving", True), ("isolated", False)])
@pytest.mark.parametrize("strategy", PEERS)
def test_the_peer_takes_the_same_steps(strategy, edges, sparse):
    dataset = generate(150, classes=6, features=400 if sparse else 20, degree=4)
    if sparse:
        dataset = replace(dataset, x=sp.csr_array(dataset.x * (torch.rand(150, 400) < 0.02)))
    training = {"epochs": 4, "hidden": 12, "lr": 0.02, "dtype": "float64", "device": "cpu"}
    settings = SETTINGS.get(strategy, {})
    ours, theirs = scores_from_the_same_draws(dataset, edges, strategy, settings, **training)
    # Two peers round further than float64: MetaCLGraph's clipping factor is a float32, and SSRM's
    # distances come from products, which leave coinciding rows about 1e-8 apart.
    tolerance = 1e-6 if strategy in ("metaclgraph", "ergnn+ssrm") else 2e-8
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
