"""Planetoid folders (Cora, CiteSeer, PubMed): Python 2 pickles, read without running them."""

import pickle
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from cgl_ext._errors import InputError, require
from cgl_ext.data.annotations import masks_of_nodes
from cgl_ext.data.arrays import checked_shape
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.errors import parsing, reading
from cgl_ext.features.validation import checked_csr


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
            raise InputError("the files of features and of labels differ in their number of rows")
        for first, second in (features, one_hot):
            require(
                first.shape[1] == second.shape[1], "the files differ in their number of columns"
            )
        nodes = max(known + tested, listed)
        rows = np.concatenate([np.arange(known), test_nodes])
        stacked = sp.vstack(features, format="coo")
        x = sp.coo_array(
            (stacked.data, (rows[stacked.row], stacked.col)), (nodes, stacked.shape[1])
        )
        marks = sp.vstack(one_hot, format="coo")
        y = np.full(nodes, -1)
        y[rows[marks.row[marks.data > 0]]] = marks.col[marks.data > 0]
        # The published split trains on the first 20 nodes a class and validates on the next 500.
        train, val, _ = np.split(np.arange(known), 20 * marks.shape[1] + np.array([0, 500]))
        split = masks_of_nodes(nodes, train, val, test_nodes)
        return Dataset.of(allx.stem.removeprefix("ind."), x, edges, y, split=split, benchmark=True)


class _Pickled:
    """Stands in for a NumPy or SciPy object, and only keeps what the pickle says about it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _PickledCsr(_Pickled):
    """Its state is a dictionary of attributes."""


def _bytes_as(dtype: _Pickled, data: str | bytes) -> np.ndarray:
    numeric = np.dtype(dtype.state[1] + dtype.arguments[0])  # These are like "<" and "f4".
    require(numeric.kind in "biuf", f"the pickle holds an array of {numeric}, not of numbers")
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, numeric)
    return values.astype(numeric.newbyteorder("="))


def _array(pickled: _Pickled) -> np.ndarray:
    _, shape, dtype, fortran_order, data = pickled.state
    require(not isinstance(data, list), "the pickle holds an array of objects, not of numbers")
    return _bytes_as(dtype, data).reshape(shape, order="F" if fortran_order else "C")


# What a pickle may name, by package and name (the modules between moved with the versions),
# and what it gets instead: no code of NumPy or SciPy sees a state that was not checked.
_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Pickled,
    ("numpy", "_reconstruct"): _Pickled,
    ("numpy", "ndarray"): None,  # It is only ever an argument of _reconstruct.
    ("numpy", "scalar"): lambda dtype, data: _bytes_as(dtype, data).item(),
    ("scipy", "csr_matrix"): _PickledCsr,
    ("collections", "defaultdict"): lambda *_: {},
    ("__builtin__", "list"): None,  # It is only ever an argument of defaultdict.
    ("builtins", "list"): None,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.partition(".")[0], name)
        if key not in _ALLOWED:
            raise InputError(f"the pickle names {module}.{name}; only arrays are loaded")
        return _ALLOWED[key]


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _ArrayUnpickler(file, encoding="latin1").load()
        except InputError:
            raise
        except Exception as error:  # pickle lists no complete set for damaged input.
            raise EOFError(str(error)) from None


def _matrix(path: Path) -> sp.csr_array:
    with parsing(path):
        loaded = _unpickle(path)
        try:
            if not isinstance(loaded, _PickledCsr):
                return sp.csr_array(np.atleast_2d(_array(loaded)))
            data, indices, indptr = (_array(loaded.state[k]) for k in ("data", "indices", "indptr"))
            return checked_csr(data, indices, indptr, checked_shape(loaded.state["_shape"]))
        except AttributeError, LookupError, TypeError:
            raise InputError("the pickle does not hold a matrix") from None


def _edges(path: Path) -> tuple[np.ndarray, int]:
    """The edges of a dictionary of neighbour lists, and the number of nodes that it lists."""
    with parsing(path):
        neighbours = _unpickle(path)
        try:
            counts = list(map(len, neighbours.values()))
            sources = np.repeat(np.fromiter(neighbours, np.int64), counts)
            targets = np.fromiter(chain.from_iterable(neighbours.values()), np.int64)
        except AttributeError, TypeError, OverflowError:
            raise InputError("the pickle does not hold lists of neighbours") from None
        return np.stack([sources, targets]), len(neighbours)


def _test_nodes(path: Path, known: int, tested: int, listed: int) -> np.ndarray:
    with parsing(path):
        nodes = [int(word) for word in path.read_text(encoding="utf-8-sig").split()]
        if len(nodes) != tested or len(set(nodes)) != tested:
            raise InputError(f"expected {tested} different indices, found {len(set(nodes))}")
        end = max(known + tested, listed)
        for node in (min(nodes), max(nodes)) if nodes else ():
            if not known <= node < end:
                raise InputError(f"the index {node} is out of the range {known} to {end - 1}")
        return np.array(nodes, dtype=np.int64)
