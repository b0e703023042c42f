"""Time and peak memory, besides the data set, of large evolving streams at a few epochs a task."""

from functools import lru_cache, partial

import pytest
from measure import measured
from workloads import workload

import cgl_ext as cgl
from cgl_ext.data import generate

pytestmark = pytest.mark.scale

EPOCHS = 3
ARXIV_SIZES = {"arxiv_size": 169_343, "arxiv_size_times_10": 1_693_430}
CASES = [
    *((graph, strategy, None) for graph in ARXIV_SIZES for strategy in ("ergnn", "analytic")),
    ("reddit", "ergnn", None),
    ("reddit", "ergnn", 2000),
]


@lru_cache(maxsize=1)
def dataset(graph):
    if graph not in ARXIV_SIZES:
        return workload(graph)
    return generate(ARXIV_SIZES[graph], classes=40, features=128, degree=13.7, skew=1.1)


@pytest.mark.parametrize(
    ("graph", "strategy", "batch_size"),
    CASES,
    ids=[
        f"{graph}-{name}-{'mini_batches' if size else 'full_batch'}" for graph, name, size in CASES
    ],
)
def bench_scale(record, device, graph, strategy, batch_size):
    data = dataset(graph)

    settings = {} if strategy == "analytic" else {"epochs": EPOCHS, "batch_size": batch_size}
    run = partial(cgl.run, data, strategy, device=str(device), progress=False, **settings)
    _, seconds, peak = measured(run, device)
    record("scale", seconds, peak_bytes=peak)
