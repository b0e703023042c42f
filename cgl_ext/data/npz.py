"""Data sets as `.npz` files: one file of CSR or of dense arrays, and Reddit's pair."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cgl_ext._errors import InputError, require
from cgl_ext.data.arrays import Npz, read_sparse
from cgl_ext.data.catalog import REDDIT_FILES
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.errors import reading

if TYPE_CHECKING:
    from scipy.sparse import sparray


def read_npz(path: Path) -> Dataset:
    """Read the layout of CoraFull, or that of Platonov et al.'s heterophilous graphs."""
    with reading(path):
        arrays = Npz(path)
        optional: dict[str, Any] = {key: arrays.get(key) for key in ("time", "task", "split")}
        for end in ("mask", "masks"):
            if (train := arrays.get(f"train_{end}")) is not None:
                optional["split"] = train, arrays.get(f"val_{end}"), arrays.get(f"test_{end}")
        if "node_labels" in arrays:
            x, pairs, y = (arrays[key] for key in ("node_features", "edges", "node_labels"))
            require(pairs.shape[1:] == (2,), f'"edges" must be [edges, 2], not {list(pairs.shape)}')
            return Dataset.of(
                path.stem, x, pairs.T, y, edge_time=arrays.get("edge_time"), **optional
            )
        adjacency = arrays.csr("adj_")
        x = arrays["attr_matrix"] if "attr_matrix" in arrays else arrays.csr("attr_")
        edges = _edges(adjacency, x.shape).astype(np.int64)
        return Dataset.of(path.stem, x, edges, arrays["labels"], **optional)


def read_reddit(folder: Path) -> Dataset:
    """Read the two files of DGL's Reddit archive. The edges stay 32-bit: there are 114 million."""
    nodes, graph = (folder / name for name in REDDIT_FILES)
    with reading(nodes):
        arrays = Npz(nodes)
        x, y = arrays["feature"], arrays["label"]
        # DGL marks training, validation and test nodes with the types 1, 2 and 3.
        types = arrays.get("node_types")
        split = None if types is None else [types == part for part in (1, 2, 3)]
    with reading(folder):
        edges = _edges(read_sparse(graph), x.shape)
        return Dataset.of("reddit", x, edges, y, split=split, benchmark=True)


def _edges(adjacency: sparray, features: tuple[int, ...]) -> np.ndarray:
    if adjacency.shape != features[:1] * 2:
        raise InputError(
            f"the adjacency matrix has shape {list(adjacency.shape)}, which does not fit "
            f"features of shape {list(features)}"
        )
    entries = adjacency.tocoo(copy=False)
    if not entries.data.all():
        entries.eliminate_zeros()
    return np.stack([entries.row, entries.col])
