"""The labels that a learner has been given. Strategies never see this record."""

from dataclasses import dataclass

import torch
from torch import Tensor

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

    def with_task(self, nodes: Tensor, given: Tensor) -> tuple[Labels, Tensor]:
        """The record after a task, and the column of each of its labels."""
        known = self._known_with(nodes, given)
        present = given.unique()
        classes = torch.cat([self.classes, present[~torch.isin(present, self.classes)]])
        tasks = torch.cat([padded(self.tasks, len(classes)), torch.isin(classes, present)[None]])
        ordered, columns = classes.sort()
        return Labels(known, classes, tasks), columns[torch.searchsorted(ordered, given)]

    def corrected(self, nodes: Tensor, given: Tensor) -> Labels:
        """The record of a learner that has no use for tasks, after any change of labels.

        Its classes are those that some node has now, in ascending order.
        """
        known = self._known_with(nodes, given)
        known = known[: int(torch.nonzero(known >= 0)[-1:].add(1).sum())]
        return Labels(known, known[known >= 0].unique(), self.tasks[:, :0])

    def with_empty_task(self) -> Labels:
        """The same record, with one more in its count of tasks."""
        return Labels(self.known, self.classes, self.tasks.new_zeros(len(self.tasks) + 1, 0))

    def _known_with(self, nodes: Tensor, given: Tensor) -> Tensor:
        size = max(len(self.known), int(nodes.max()) + 1 if len(nodes) else 0)
        return padded(self.known, size, -1).index_put((nodes,), given)
