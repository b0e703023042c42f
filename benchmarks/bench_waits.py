"""What else a user waits for: starting, reading, cutting and predicting."""

import statistics
import subprocess
import sys
from functools import lru_cache

import pytest
import torch
from measure import seconds_of
from workloads import in_root, workload

from cgl_ext import Learner
from cgl_ext.data import Protocol, cut_tasks, load_dataset

TIMED_IMPORT = """
import time, torch
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
IMPORTS = {
    "package": "import cgl_ext",
    "ops": "from cgl_ext import Graph, gcn_aggregate, mmd2, radius_count",
    "learner": "from cgl_ext import Learner",
}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout


@pytest.mark.parametrize("what", IMPORTS)
def bench_import_after_torch(record, what):
    times = [float(python("-c", TIMED_IMPORT.format(IMPORTS[what]))) for _ in range(3)]
    record("start", statistics.median(times))


@pytest.mark.quick
def bench_help(record):
    times = [seconds_of(lambda: python("-m", "cgl_ext", "--help")) for _ in range(3)]
    record("start", statistics.median(times))


@pytest.mark.parametrize("entry", ["citeseer", "coauthor_cs.npz", "ogbn_arxiv_topology"])
def bench_read(versus, entry):
    versus("reading", lambda: load_dataset(in_root(entry)))


@pytest.mark.parametrize("edges", ["isolated", "evolving"])
@pytest.mark.parametrize("graph", ["coauthor_cs", "arxiv", "reddit_tenth"])
def bench_cut(versus, graph, edges):
    dataset = workload(graph)
    versus("cutting", lambda: list(cut_tasks(dataset, Protocol(edges=edges))))


@lru_cache(maxsize=1)
def trained(graph, strategy, device):
    learner = Learner(strategy, device=device, **({"epochs": 1} if strategy == "bare" else {}))
    for arrival in cut_tasks(workload(graph)):
        learner.learn(arrival.x, arrival.edge_index, labels=arrival.train, ids="global")
    return learner


@pytest.mark.parametrize("nodes", [1, 10, 1000])
@pytest.mark.parametrize("strategy", ["bare", "analytic"])
@pytest.mark.parametrize("graph", ["coauthor_cs", "arxiv"])
def bench_predict(versus, device, graph, strategy, nodes):
    learner = trained(graph, strategy, device)
    generator = torch.Generator().manual_seed(0)  # other nodes at each call
    shape = learner.num_nodes, (nodes,)
    versus("prediction", lambda: learner.predict(torch.randint(*shape, generator=generator)))
