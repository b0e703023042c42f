"""A data set as a stream of arrivals, one a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.data.dataset import Dataset, Features
from cgl_ext.data.protocol import Protocol
from cgl_ext.data.schedule import TEST, TRAIN, VAL, edge_chunks, make_schedule


class Split(NamedTuple):
    """Nodes, by their ids in the grown graph, with the data set's labels for them."""

    nodes: Tensor
    labels: Tensor


@dataclass(frozen=True, eq=False)
class Arrival:
    """What one task adds to the graph, and the nodes that it trains and is judged on.

    Attributes:
        x: The features of the new nodes, which take the next ids.
        edge_index: The new edges, int64 `[2, edges]`, in the ids of the grown graph.
        classes: The labels among the training nodes, in rising order.
    """

    x: Features
    edge_index: Tensor
    classes: Tensor
    train: Split
    val: Split
    test: Split


class Stream(Sequence[Arrival]):
    """The arrivals of `cut_tasks`. Each is built when asked for, so the data is held only once.

    Attributes:
        nodes: For each id in the grown graph, that node's position in the data set.
        directed: Whether a learner should follow the direction of the edges.
        notes: What a run should tell its user, such as a class that was left out.
    """

    def __init__(self, dataset: Dataset, protocol: Protocol, seed: int) -> None:
        require(dataset.num_features > 0, f"{dataset.name} has no node features to learn from")
        schedule = make_schedule(dataset, protocol, seed)
        self._dataset, self._protocol, self._schedule = dataset, protocol, schedule
        order = np.argsort(schedule.task, kind="stable")
        self._starts = np.searchsorted(schedule.task[order], np.arange(schedule.tasks + 1))
        self._new_ids = np.empty(len(order), np.int32)
        self._new_ids[order] = np.arange(len(order))
        self._edge_task = self._edge_tasks()
        self.nodes = torch.from_numpy(order[: self._starts[-1]])
        self.directed = protocol.directed and dataset.directed
        self.notes = schedule.notes
        if self.directed:
            self.notes.append("edges are followed only in the direction that they are listed in")

    def __len__(self) -> int:
        return self._schedule.tasks

    @overload
    def __getitem__(self, index: int) -> Arrival: ...
    @overload
    def __getitem__(self, index: slice) -> list[Arrival]: ...
    def __getitem__(self, index: int | slice) -> Arrival | list[Arrival]:
        if isinstance(index, slice):
            return [self[task] for task in range(len(self))[index]]
        task = range(len(self))[index]
        start, end = self._starts[task : task + 2].tolist()
        members = new = self.nodes[start:end]
        if self._protocol.edges == "full":
            new = self.nodes if task == 0 else self.nodes[:0]
        role = self._schedule.role[members.numpy()]
        places = (torch.from_numpy(np.flatnonzero(role == r)) for r in (TRAIN, VAL, TEST))
        train, val, test = (Split(start + at, self._dataset.y[members[at]]) for at in places)
        classes = train.labels.unique()
        return Arrival(self._features(new), self._edges(task), classes, train, val, test)

    def _edge_tasks(self) -> np.ndarray:
        """The task with which each edge arrives, in a byte if it fits; `len(self)` for never."""
        edges, task = self._dataset.edge_index.numpy(), self._schedule.task
        arrives = np.empty(edges.shape[1], task.dtype)
        for chunk in edge_chunks(edges):
            source, target = (task.take(ends) for ends in edges[:, chunk])
            later = np.maximum(source, target, out=arrives[chunk])
            if self._protocol.edges == "isolated":
                later[source != target] = len(self)
            elif self._protocol.edges == "full":
                later[later < len(self)] = 0
        return arrives

    def _edges(self, task: int) -> Tensor:
        edges = self._dataset.edge_index.numpy()
        pieces = []
        for chunk in edge_chunks(edges):
            chosen = np.flatnonzero(self._edge_task[chunk] == task)
            pieces.append([self._new_ids.take(ends.take(chosen)) for ends in edges[:, chunk]])
        return torch.from_numpy(np.concatenate([edges[:, :0], *pieces], axis=1, dtype=np.int64))

    def _features(self, nodes: Tensor) -> Features:
        x = self._dataset.x
        rows = x.index_select(0, nodes) if isinstance(x, Tensor) else x[nodes.numpy()]
        return _normalized(rows) if self._protocol.normalize_features else rows


def cut_tasks(dataset: Dataset, protocol: Protocol | None = None, seed: int = 0) -> Stream:
    """Cut `dataset` into tasks, with its nodes renumbered in order of arrival."""
    return Stream(dataset, protocol or Protocol(), seed)


def _normalized(rows: Tensor | sp.csr_array) -> Features:
    """Scale `rows` in place to a sum of absolute values of 1; an empty row stays empty."""
    if isinstance(rows, Tensor):
        sums = torch.linalg.vector_norm(rows, ord=1, dim=1, keepdim=True)
        return rows.div_(sums.masked_fill_(sums == 0, 1))
    totals = abs(rows).sum(axis=1)
    rows.data /= np.repeat(np.where(totals == 0, 1, totals), np.diff(rows.indptr))
    return rows
