"""A whole graph with its features and labels, checked once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext._errors import InputError, require
from cgl_ext.data.annotations import Masks, as_masks, as_tasks, as_times, one_each
from cgl_ext.data.limits import check_shape
from cgl_ext.features.validation import Matrix, as_matrix, as_tensor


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
        edge_time: `[edges]` times of arrival, in the unit of `time`.
        task: `[nodes]` tasks for the `given` scenario, from numbers or names; -1 for none.
        split: From the masks `(train, val, test)`, or from one of those words for each node.
        benchmark: True for a published set that the papers split at random, whatever its `split`.
    """

    name: str
    x: Matrix
    edge_index: Tensor
    y: Tensor
    time: Tensor | None = None
    directed: bool = False
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    edge_time: Tensor | None = None
    task: Tensor | None = None
    split: Masks | None = None
    benchmark: bool = False

    def __post_init__(self) -> None:
        x = as_matrix(self.x)
        check_shape(*x.shape)
        nodes = x.shape[0]
        edges = _as_edges(self.edge_index, nodes)
        checked = {
            "x": x.cpu() if isinstance(x, Tensor) else x,
            "edge_index": edges,
            "y": _as_labels(self.y, nodes),
        }
        if self.time is not None:
            checked["time"] = as_times(self.time, nodes, "node")
        if self.edge_time is not None:
            checked["edge_time"] = as_times(self.edge_time, edges.shape[1], "edge")
        if self.task is not None:
            checked["task"] = as_tasks(self.task, nodes)
        if self.split is not None:
            checked["split"] = as_masks(self.split, nodes)
        vars(self).update(checked)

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

    def class_name(self, label: int) -> str:
        """What the source calls a label."""
        return self.class_names[label] if self.class_names else str(label)

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}, nodes={self.num_nodes}, edges={self.edge_index.shape[1]}, "
            f"features={self.num_features}, classes={self.num_classes})"
        )


def _as_edges(edge_index: Any, nodes: int) -> Tensor:
    edges = as_tensor("edge_index", edge_index).cpu()
    whole = not (edges.is_floating_point() or edges.dtype == torch.bool) or edges.numel() == 0
    require(
        whole and edges.dim() == 2 and len(edges) == 2,
        f"edge_index must be integers of shape [2, edges], not {edges.dtype} {list(edges.shape)}",
    )
    edges = (edges if edges.dtype == torch.int32 else edges.long()).contiguous()
    for end in map(int, edges.aminmax()) if edges.numel() else ():
        require(0 <= end < nodes, f"an edge names node {end}, but the nodes are 0 to {nodes - 1}")
    return edges


def _as_labels(y: Any, nodes: int) -> Tensor:
    given = one_each(y, nodes, "the labels")
    if given.dtype.kind == "f":  # OGB marks an unknown label with NaN.
        given = np.where(np.isnan(given), -1, given)
    with np.errstate(invalid="ignore"):
        labels = given.astype(np.int64)
    for node in np.flatnonzero((labels != given) | (labels < -1))[:1]:
        raise InputError(
            f"node {node} has the label {given[node]}; labels are whole numbers from 0, "
            "or -1 where unknown"
        )
    return torch.from_numpy(labels)
