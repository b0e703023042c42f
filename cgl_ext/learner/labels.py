"""The labels that a learner has been given. Strategies never see this record."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cgl_ext._errors import InputError, require
from cgl_ext.learner.inputs import as_integers, as_nodes
from cgl_ext.nn.backbone import padded


@dataclass(frozen=True)
class Labels:
    known: Tensor  # each node's label or -1, up to the last labelled node
    classes: Tensor  # the label of each column of the output layer
    tasks: Tensor  # bool [tasks, classes]: the classes that each task had

    @staticmethod
    def none(device: torch.device) -> Labels:
        empty = torch.empty(0, dtype=torch.int64, device=device)
        return Labels(empty, empty, empty.bool().view(0, 0))

    def state_dict(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def news(
        self, y: Any, labels: tuple[Any, Any] | None, old: int, new: int
    ) -> tuple[Tensor, Tensor]:
        """The nodes, in order, to which a batch gives their first label, and those labels."""
        device = self.known.device
        nodes = given = self.known[:0]
        if y is not None:
            given = as_integers("y", y, device)
            require(len(given) == new, f"y has {len(given)} labels for {new} new nodes")
            nodes = torch.arange(old, old + new, device=device)
        if labels is not None:
            pair = isinstance(labels, tuple | list) and len(labels) == 2
            require(pair, "labels must be a pair, (nodes, their labels)")
            late = as_nodes(labels[0], old + new, device), as_integers("labels", labels[1], device)
            require(len(late[0]) == len(late[1]), f"{len(late[1])} labels for {len(late[0])} nodes")
            nodes, given = torch.cat([nodes, late[0]]), torch.cat([given, late[1]])
        for bad in given[given < -1][:1].tolist():
            raise InputError(f"a label must be at least 0, or -1 for unknown, got {bad}")
        nodes, order = nodes[given >= 0].sort(stable=True)
        given = given[given >= 0][order]
        if len(nodes) == 0:
            return nodes, given

        earlier = padded(self.known, old + new, -1)[nodes]
        earlier[1:] = torch.where(nodes[1:] == nodes[:-1], given[:-1], earlier[1:])
        for at in ((earlier >= 0) & (earlier != given)).nonzero()[:1, 0].tolist():
            raise InputError(
                f"node {int(nodes[at])} is labelled {int(earlier[at])} already, "
                f"and cannot be relabelled {int(given[at])}"
            )
        return nodes[earlier < 0], given[earlier < 0]

    def with_task(self, nodes: Tensor, given: Tensor) -> tuple[Labels, Tensor]:
        """The record after a task, and the column of each of its labels."""
        known = padded(self.known, max(len(self.known), int(nodes.max()) + 1), -1)
        known = known.index_put((nodes,), given)
        present = given.unique()
        classes = torch.cat([self.classes, present[~torch.isin(present, self.classes)]])
        tasks = torch.cat([padded(self.tasks, len(classes)), torch.isin(classes, present)[None]])
        ordered, columns = classes.sort()
        return Labels(known, classes, tasks), columns[torch.searchsorted(ordered, given)]

    def restrict(self, scores: Tensor, classes: Any) -> Tensor:
        """`scores` with minus infinity in the columns of other labels than `classes`."""
        if classes is None:
            return scores
        classes = as_integers("classes", classes, scores.device)
        require(len(classes) > 0, "classes is empty")
        for bad in classes[~torch.isin(classes, self.classes)][:1].tolist():
            raise InputError(f"class {bad} has not been learned")
        return scores.masked_fill(~torch.isin(self.classes, classes), -torch.inf)
