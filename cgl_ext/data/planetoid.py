"""Planetoid folders (Cora, CiteSeer, PubMed): Python 2 pickles, read without running them."""

import pickle
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from cgl_ext.data.arrays import checked_csr
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.errors import reading


def read_planetoid(allx: Path) -> Dataset:
    """Read the `ind.NAME.*` files beside `allx`, in PyG's and DGL's order of nodes.

    Nodes that the files skip (15 in CiteSeer) have no features and no label.
    """
    features = [_matrix(allx.with_suffix(part)) for part in (".allx", ".tx")]
    one_hot = [_matrix(allx.with_suffix(part)) for part in (".ally", ".ty")]
    edges, listed = _edges(allx.with_suffix(".graph"))
    known, tested = (part.shape[0] for part in features)
    test_nodes = _test_nodes(allx.with_suffix(".test.index"), known, tested, listed)
    with reading(allx.parent):
        if [part.shape[0] for part in one_hot] != [known, tested]:
            raise ValueError("the files of features and of labels differ in their number of rows")
        nodes = max(known + tested, listed)
        rows = np.concatenate([np.arange(known), test_nodes])
        stacked = sp.vstack(features, format="coo")
        x = sp.coo_array(
            (stacked.data, (rows[stacked.row], stacked.col)), (nodes, stacked.shape[1])
        )
        marks = sp.vstack(one_hot, format="coo")
        y = np.full(nodes, -1)
        y[rows[marks.row[marks.data > 0]]] = marks.col[marks.data > 0]
        return Dataset.of(allx.stem.removeprefix("ind."), x, edges, y)


class _PickledCsr:
    """Receives the attributes of a pickled SciPy matrix, so that they are checked before use."""


def _numeric_dtype(code: str, *_: object) -> np.dtype:
    dtype = np.dtype(code, align=False, copy=True)
    if dtype.kind not in "biuf":
        raise ValueError(f"the pickle holds an array of {dtype}, not of numbers")
    return dtype


# What a pickle may name, by package and name (the modules between moved with the versions),
# and what it gets instead. None of these can reach a file, the network or arbitrary memory.
_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _numeric_dtype,
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct
    ("numpy", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy", "scalar"): lambda dtype, data: np.frombuffer(
        data.encode("latin1") if isinstance(data, str) else data, dtype
    ).item(),
    ("scipy", "csr_matrix"): _PickledCsr,
    ("collections", "defaultdict"): lambda *_: defaultdict(list),
    ("__builtin__", "list"): None,  # only ever an argument of defaultdict
    ("builtins", "list"): None,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.partition(".")[0], name)
        if key not in _ALLOWED:
            raise ValueError(f"the pickle names {module}.{name}; only arrays are loaded")
        return _ALLOWED[key]


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _ArrayUnpickler(file, encoding="latin1").load()
        except ValueError:
            raise
        except Exception as error:  # pickle documents no complete list for damaged input
            raise EOFError(str(error)) from None


def _matrix(path: Path) -> sp.csr_array:
    with reading(path):
        loaded = _unpickle(path)
        if isinstance(loaded, _PickledCsr):
            parts = ("data", "indices", "indptr", "_shape")
            return checked_csr(*(vars(loaded).get(part) for part in parts))
        if isinstance(loaded, np.ndarray) and loaded.ndim == 2:
            return sp.csr_array(loaded)
        raise ValueError("the pickle does not hold a matrix")


def _edges(path: Path) -> tuple[np.ndarray, int]:
    """The edges of a dictionary of neighbour lists, and the number of nodes that it lists."""
    with reading(path):
        neighbours = _unpickle(path)
        try:
            counts = list(map(len, neighbours.values()))
            sources = np.repeat(np.fromiter(neighbours, np.int64), counts)
            targets = np.fromiter(chain.from_iterable(neighbours.values()), np.int64)
        except (AttributeError, TypeError, OverflowError):
            raise ValueError("the pickle does not hold lists of neighbours") from None
        return np.stack([sources, targets]), len(neighbours)


def _test_nodes(path: Path, known: int, tested: int, listed: int) -> np.ndarray:
    with reading(path):
        nodes = [int(word) for word in path.read_text(encoding="utf-8-sig").split()]
        if len(nodes) != tested or len(set(nodes)) != tested:
            raise ValueError(f"expected {tested} different indices, found {len(set(nodes))}")
        end = max(known + tested, listed)
        for node in (min(nodes), max(nodes)) if nodes else ():
            if not known <= node < end:
                raise ValueError(f"the index {node} is out of the range {known} to {end - 1}")
        return np.array(nodes, dtype=np.int64)
