"""The benchmarks' graphs by name, each built once a process.

`corafull` and `arxiv` are real edges and labels with generated features, and the two Reddit shapes
are wholly generated: these four are for timing, and say nothing about accuracy. The others are
real. All but the Reddit shapes need `CGL_DATA_ROOT`.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

from cgl_ext.data import Dataset, generate, load_dataset
from cgl_ext.data.generator import class_features


def in_root(entry: str) -> Path:
    """A path, never a name, so that a benchmark downloads nothing."""
    root = os.environ.get("CGL_DATA_ROOT")
    if not root or not (Path(root) / entry).exists():
        raise FileNotFoundError(f"set CGL_DATA_ROOT to a folder that holds {entry}")
    return Path(root) / entry


def _corafull() -> Dataset:
    """8,710 binary features, 57 to a node (0.65%), a third of them from the class's own words."""
    folder = in_root("corafull_topology")
    edges = np.loadtxt(folder / "edges.tsv.gz", np.int64).T
    y = np.loadtxt(folder / "labels.txt.gz", np.int64)
    rng = np.random.default_rng(0)
    width, nodes = 8710, len(y)
    topics = rng.integers(width, size=(y.max() + 1, 400))
    own = topics[y[:, None], rng.integers(400, size=(nodes, 19))]
    words = np.hstack([own, rng.integers(width, size=(nodes, 38))])
    rows = np.repeat(np.arange(nodes), words.shape[1])
    counts = sp.csr_array((np.ones(words.size), (rows, words.ravel())), shape=(nodes, width))
    return Dataset.of("corafull", counts > 0, edges, y)


def _arxiv() -> Dataset:
    topology = load_dataset(in_root("ogbn_arxiv_topology"))
    x = class_features(topology.y.numpy(), 128, 2.0, np.random.default_rng(0))
    return replace(topology, name="arxiv", x=x)


def _squirrel() -> Dataset:
    arrays = np.load(in_root("squirrel_filtered.npz"))
    x, y = sp.csr_array(arrays["node_features"]), arrays["node_labels"]
    return Dataset.of("squirrel", x, arrays["edges"].T, y)


def _reddit(name: str, nodes: int) -> Dataset:
    """Reddit's mean degree. In a tenth of it the classes are too small for its homophily."""
    shape = generate(nodes, classes=40, features=602, degree=503, skew=1.1, homophily=0.76)
    return replace(shape, name=name)


_BUILDERS: dict[str, Callable[[], Dataset]] = {
    "citeseer": lambda: load_dataset(in_root("citeseer")),
    "coauthor_cs": lambda: load_dataset(in_root("coauthor_cs.npz")),
    "amazon_computers": lambda: load_dataset(in_root("amazon_computers.npz")),
    "cora70": lambda: load_dataset(in_root("cora70.npz")),
    "cora": lambda: load_dataset(in_root("cora")),
    "pubmed": lambda: load_dataset(in_root("pubmed")),
    "squirrel": _squirrel,
    "corafull": _corafull,
    "arxiv": _arxiv,
    "reddit_tenth": partial(_reddit, "reddit_tenth", 22_785),
    "reddit": partial(_reddit, "reddit", 227_853),
}

NAMES = tuple(_BUILDERS)


@cache
def workload(name: str) -> Dataset:
    """The graph called `name`, one of `NAMES`. An undirected edge may be listed only once."""
    return _BUILDERS[name]()


def labelled_part(dataset: Dataset, classes: int | None = None) -> Dataset:
    """The graph among the nodes of the first `classes` classes that are large enough to split."""
    labels, counts = dataset.y[dataset.y >= 0].unique(return_counts=True)
    labels = labels[counts >= 3][:classes]
    kept = torch.isin(dataset.y, labels)
    edges = (kept.cumsum(0) - 1)[dataset.edge_index[:, kept[dataset.edge_index].all(0)]]
    x = dataset.x[np.flatnonzero(kept.numpy())]
    return Dataset.of(dataset.name, x, edges, torch.searchsorted(labels, dataset.y[kept]))
