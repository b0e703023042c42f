"""A data set as a stream of arrivals, one a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from cgl_ext.data.assignment import Assignment, edge_chunks
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.protocol import Protocol
from cgl_ext.data.roles import TEST, TRAIN, VAL
from cgl_ext.features.validation import Matrix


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

    x: Matrix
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
        protocol: The protocol as it applies to this data set, with its `split` decided.
        validated: Whether every task has validation nodes, which a given split may lack.
        notes: What a run should tell its user, such as a class that was left out.
    """

    def __init__(self, dataset: Dataset, protocol: Protocol, seed: int) -> None:
        assignment = Assignment(dataset, protocol, seed)
        task, tasks = assignment.task, assignment.tasks
        self._dataset, self._role, self._x = dataset, assignment.role, dataset.x
        order = np.argsort(task, kind="stable")
        self._starts = np.searchsorted(task[order], np.arange(tasks + 1))
        self._new_ids = np.empty(len(order), np.int32)
        self._new_ids[order] = np.arange(len(order))
        self._edge_task = assignment.edge_tasks()
        self.nodes = torch.from_numpy(order[: self._starts[-1]])
        self.directed = protocol.directed and dataset.directed
        self.protocol, self.notes = assignment.protocol, assignment.notes
        self.validated = assignment.validated
        if self.directed:
            self.notes.append("edges are followed only in the direction that they are listed in")
        if not self.validated:
            self.notes.append("a task has no validation node, so there are no validation figures")
        if dataset.num_features == 0:
            from scipy.sparse import eye_array

            self._x = eye_array(dataset.num_nodes, dtype=np.float32, format="csr")
            self.notes.append("it has no features, so each node gets a one-hot column of its own")

    def __len__(self) -> int:
        return len(self._starts) - 1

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
        if self.protocol.edges == "full":
            new = self.nodes if task == 0 else self.nodes[:0]
        role, y = self._role[members.numpy()], self._dataset.y[members]
        places = (torch.from_numpy(np.flatnonzero(role == r)) for r in (TRAIN, VAL, TEST))
        train, val, test = (Split(start + at, y[at]) for at in places)
        classes = train.labels.unique()
        return Arrival(self._features(new), self._edges(task), classes, train, val, test)

    def _edges(self, task: int) -> Tensor:
        edges = self._dataset.edge_index.numpy()
        pieces = []
        for chunk in edge_chunks(edges):
            chosen = np.flatnonzero(self._edge_task[chunk] == task)
            pieces.append([self._new_ids.take(ends.take(chosen)) for ends in edges[:, chunk]])
        return torch.from_numpy(np.concatenate([edges[:, :0], *pieces], axis=1, dtype=np.int64))

    def _features(self, nodes: Tensor) -> Matrix:
        x = self._x
        rows = x.index_select(0, nodes) if isinstance(x, Tensor) else x[nodes.numpy()]
        return _normalized(rows) if self.protocol.normalize_features else rows


def cut_tasks(dataset: Dataset, protocol: Protocol | None = None, seed: int = 0) -> Stream:
    """Cut `dataset` into tasks, with its nodes renumbered in order of arrival."""
    return Stream(dataset, protocol or Protocol(), seed)


def _normalized(rows: Matrix) -> Matrix:
    """Scale `rows` in place to a sum of absolute values of 1; an empty row stays empty."""
    if isinstance(rows, Tensor):
        sums = torch.linalg.vector_norm(rows, ord=1, dim=1, keepdim=True)
        return rows.div_(sums.masked_fill_(sums == 0, 1))
    totals = abs(rows).sum(axis=1)
    rows.data /= np.repeat(np.where(totals == 0, 1, totals), np.diff(rows.indptr))
    return rows
