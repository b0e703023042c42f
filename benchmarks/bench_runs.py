"""Whole runs of 200 epochs a task, beside the same strategy in careful plain PyTorch.

The peer needs hours for the whole grid, so the times are composed (see `timed_runs`) unless
`--full-length` is given. A few runs are always made both ways, to show the error of composing.
"""

from functools import cache, lru_cache, partial
from itertools import product

import pytest
import torch
from agreement import agree_in_norm
from baselines.strategies import plain_strategy
from measure import measured
from timed_runs import EPOCHS, Run, Tasks
from workloads import workload

from cgl_ext.data import generate

STRATEGIES = ["bare", "joint", "ewc", "mas", "twp", "lwf", "gem", "ergnn", "metaclgraph", "tem"]
STRATEGIES += ["ergnn+ssrm"]
GRAPHS = ["citeseer", "coauthor_cs", "corafull", "arxiv", "reddit"]
QUICK = {("citeseer", "isolated", "ergnn"), ("citeseer", "evolving", "ewc")}
GRID = [
    pytest.param(*case, marks=[pytest.mark.quick] * (case in QUICK))
    for case in product(GRAPHS, ["isolated", "evolving"], STRATEGIES)
]
# Not MetaCLGraph: over 200 epochs rounding alone moves its accuracy by 5 points.
BOTH_WAYS = [
    ("citeseer", "isolated", "twp"),
    ("citeseer", "evolving", "ergnn+ssrm"),
    ("arxiv", "isolated", "ergnn"),
]


@lru_cache(maxsize=1)
def prepared(graph, edges, device):
    tasks = Tasks(workload(graph), edges, device)
    return tasks, tasks.dense_features()


@cache
def warm_up(strategy, device):
    """Imports and first calls, which a process pays for once, count for neither side."""
    tasks = Tasks(generate(600, classes=4), "evolving", device)
    run = Run(tasks, strategy, 2)
    run.ours()
    run.peer(tasks.dense_features())


def short_epochs(graph, device):
    return 40 if device.type == "cuda" else 16 if graph == "citeseer" else 6


def accuracy(run, scores):
    """Class-balanced, over the test nodes of the compared tasks."""
    labels = torch.cat([arrival.test.labels for arrival in run.tasks.arrivals[: run.compared]])
    right = (run.classes[scores.argmax(1)] == labels).double()
    return float(100 * (labels.bincount(right) / labels.bincount()).nanmean())


def agree(run, ours, theirs):
    """After a few steps the scores match; hundreds of float32 steps leave only the accuracy."""
    if run.epochs == EPOCHS:
        assert accuracy(run, ours) == pytest.approx(accuracy(run, theirs), abs=3)
    else:
        agree_in_norm([ours], [theirs])


def side_by_side(graph, edges, strategy, epochs, device):
    if (graph, device.type) == ("reddit", "cpu"):
        pytest.skip("the peer runs Reddit's shape on a GPU only")
    warm_up(strategy, device)
    tasks, x = prepared(graph, edges, device)
    run = Run(tasks, strategy, epochs)
    ours, _, peak = measured(run.ours, device)
    figures = {"seconds": ours.seconds, "peak_bytes": peak, "peers": {}}
    captures = device.type == "cuda" and plain_strategy(strategy).capturable
    for name in ["eager", "captured"] if captures else ["eager"]:
        peer = partial(run.peer, x, capture=name == "captured")
        theirs, _, peak = measured(peer, device)
        agree(run, ours.scores, theirs.scores)
        figures["peers"][name] = {"seconds": theirs.seconds, "peak_bytes": peak}
    return figures


@pytest.mark.parametrize(("graph", "edges", "strategy"), GRID)
def bench_run(record, request, device, graph, edges, strategy):
    composed = not request.config.getoption("full_length")
    epochs = short_epochs(graph, device) if composed else EPOCHS
    figures = side_by_side(graph, edges, strategy, epochs, device)
    record("whole run", **figures, cell=[strategy, f"{graph}, {edges}"], composed=composed)


@pytest.mark.parametrize(("graph", "edges", "strategy"), BOTH_WAYS)
def bench_both_ways(record, device, graph, edges, strategy):
    composed, real = (
        side_by_side(graph, edges, strategy, epochs, device)
        for epochs in (short_epochs(graph, device), EPOCHS)
    )
    record("whole run, full length", **real, estimate=composed)
