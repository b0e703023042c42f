"""A whole graph with its features and labels, checked once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext.data.limits import check_shape

type Features = Tensor | sp.csr_array


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """One graph on the CPU. NumPy arrays and other dtypes are converted on the way in.

    Attributes:
        name: What results and messages call it.
        x: `[nodes, features]`, a float32 tensor or a `scipy.sparse.csr_array`.
        edge_index: `[2, edges]` as published, source then target; int64, or int32 if given so.
        y: `[nodes]` int64 labels, -1 where unknown.
        time: `[nodes]` int64 or float64 times of arrival, for the `time` scenario.
        directed: False if each listed edge stands for both of its directions.
        class_names: The text of labels 0, 1, ... where the source had text.
        notes: What its reader wants the user told, such as a column that was not used.
    """

    name: str
    x: Features
    edge_index: Tensor
    y: Tensor
    time: Tensor | None = None
    directed: bool = False
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        x = as_features(self.x)
        nodes = x.shape[0]
        object.__setattr__(self, "x", x)
        object.__setattr__(self, "edge_index", _as_edges(self.edge_index, nodes))
        object.__setattr__(self, "y", _as_labels(self.y, nodes))
        if self.time is not None:
            object.__setattr__(self, "time", _as_times(self.time, nodes))

    @classmethod
    def of(cls, name: str, x: Any, edge_index: Any, y: Any, **optional: Any) -> Dataset:
        """The constructor, typed for arrays of any kind."""
        return cls(name, x, edge_index, y, **optional)

    @property
    def num_nodes(self) -> int:
        """How many nodes there are, labelled or not."""
        return len(self.y)

    @property
    def num_features(self) -> int:
        """The width of `x`."""
        return int(self.x.shape[1])

    @property
    def num_classes(self) -> int:
        """How many different labels occur."""
        return len(self.y[self.y >= 0].unique())

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}, nodes={self.num_nodes}, edges={self.edge_index.shape[1]}, "
            f"features={self.num_features}, classes={self.num_classes})"
        )


def as_features(x: Any) -> Features:
    """Return a matrix of any kind as finite float32 features, sparse if it was sparse."""
    if isinstance(x, Tensor) and x.layout != torch.strided:
        entries = x.detach().cpu().to_sparse_coo().coalesce()
        x = sp.coo_array((_numbers(entries.values(), "x"), entries.indices().numpy()), x.shape)
    sparse = sp.issparse(x)
    if not sparse:
        x = _numbers(x, "the features")
    if x.ndim != 2:
        raise InputError(f"the features must have shape [nodes, features], not {list(x.shape)}")
    check_shape(*x.shape)
    with np.errstate(over="ignore"):
        x = sp.csr_array(x, dtype=np.float32) if sparse else x.astype(np.float32, copy=False)
    values = x.data if sparse else x
    # NaN and infinity both reach an extreme, so no mask of the matrix's size is needed.
    if values.size and not np.isfinite([values.min(), values.max()]).all():
        first = int(np.isfinite(values).argmin())
        row, column = (
            (np.searchsorted(x.indptr, first, side="right") - 1, x.indices[first])
            if sparse
            else divmod(first, x.shape[1])
        )
        raise InputError(
            f"the feature in row {row}, column {column} (counting from 0) is "
            f"{values.flat[first]}; features must be finite float32 numbers"
        )
    if not sparse:
        return _tensor(x)
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def _numbers(values: Any, what: str) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be numbers, not {array.dtype}")
    return array


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _one_a_node(values: Any, nodes: int, what: str) -> np.ndarray:
    array = _numbers(values, what)
    if array.shape not in ((nodes,), (nodes, 1)):
        raise InputError(
            f"{what} have shape {list(array.shape)}; expected one for each of {nodes:,} nodes"
        )
    return array.reshape(nodes)


def _as_edges(edge_index: Any, nodes: int) -> Tensor:
    edges = _numbers(edge_index, "edge_index")
    if edges.ndim != 2 or len(edges) != 2 or (edges.size and edges.dtype.kind not in "iu"):
        raise InputError(
            f"edge_index must be integers of shape [2, edges], not {edges.dtype} "
            f"{list(edges.shape)}"
        )
    for end in (edges.min(), edges.max()) if edges.size else ():
        if not 0 <= end < nodes:
            raise InputError(f"an edge names node {end}, but the nodes are 0 to {nodes - 1}")
    return _tensor(edges if edges.dtype == np.int32 else edges.astype(np.int64, copy=False))


def _as_labels(y: Any, nodes: int) -> Tensor:
    given = _one_a_node(y, nodes, "the labels")
    if given.dtype.kind == "f":  # OGB marks an unknown label with NaN
        given = np.where(np.isnan(given), -1, given)
    with np.errstate(invalid="ignore"):
        labels = given.astype(np.int64, copy=False)
    wrong = (labels != given) | (labels < -1)
    if wrong.any():
        node = wrong.argmax()
        raise InputError(
            f"node {node} has the label {given[node]}; labels are whole numbers from 0, "
            "or -1 where unknown"
        )
    return _tensor(labels)


def _as_times(time: Any, nodes: int) -> Tensor:
    times = _one_a_node(time, nodes, "the times")
    if not np.isfinite(times).all():
        raise InputError(f"node {np.isfinite(times).argmin()} has no time; every node needs one")
    return _tensor(times.astype(np.float64 if times.dtype.kind == "f" else np.int64, copy=False))
