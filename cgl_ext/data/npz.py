"""Data sets published as `.npz` files: the CSR layout of CoraFull, and Reddit's pair."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from cgl_ext._errors import InputError
from cgl_ext.data.arrays import Npz, read_sparse
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.errors import reading

REDDIT_FILES = ("reddit_data.npz", "reddit_graph.npz")


def read_csr_npz(path: Path) -> Dataset:
    """Read `adj_*`, `attr_*` and `labels`, and no other key."""
    with reading(path):
        arrays = Npz(path)
        adjacency = arrays.csr("adj_")
        x = arrays["attr_matrix"] if "attr_matrix" in arrays else arrays.csr("attr_")
        edges = _edges(adjacency, x.shape).astype(np.int64)
        return Dataset.of(path.stem, x, edges, arrays["labels"])


def read_reddit(folder: Path) -> Dataset:
    """Read the two files of DGL's Reddit archive. The edges stay 32-bit: there are 114 million."""
    nodes, graph = (folder / name for name in REDDIT_FILES)
    with reading(nodes):
        arrays = Npz(nodes)
        x, y = arrays["feature"], arrays["label"]
    with reading(folder):
        return Dataset.of("reddit", x, _edges(read_sparse(graph), x.shape), y)


def _edges(adjacency: sp.sparray, features: tuple[int, ...]) -> np.ndarray:
    if adjacency.shape != features[:1] * 2:
        raise InputError(
            f"the adjacency matrix has shape {list(adjacency.shape)}, which does not fit "
            f"features of shape {list(features)}"
        )
    entries = adjacency.tocoo(copy=False)
    if not entries.data.all():
        entries.eliminate_zeros()
    return np.stack([entries.row, entries.col])
