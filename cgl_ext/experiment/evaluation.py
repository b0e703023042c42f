"""What is measured on a learner between tasks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext.data import Arrival, Split, Stream
from cgl_ext.experiment.measures import Scored
from cgl_ext.learner import Learner
from cgl_ext.ops.mmd import mmd2

_PROBED_NODES = 256


class Evaluation:
    """Follows a learner through a stream, and scores it on the held-out nodes of all tasks so far.

    Call `add` when a task's nodes have arrived, then `before_training` (but for the first task),
    and `after_training` once it is learned.
    """

    def __init__(self, learner: Learner, stream: Stream, measure: str = "balanced") -> None:
        self._learner, self._measure = learner, measure
        self._protocol, self._validated, self._tasks = (
            stream.protocol,
            stream.validated,
            len(stream),
        )
        self._parts: list[tuple[Split, np.ndarray]] = []  # Test and validation sets alternate.
        self._stride = 2 if stream.validated else 1
        self._first_task = 0.0
        self._probed: Tensor | None = None
        self._hidden: Tensor | None = None

    def add(self, arrival: Arrival) -> None:
        """Include a task from now on."""
        splits = (arrival.test, arrival.val)[: self._stride]
        self._parts += [(split, arrival.classes.numpy()) for split in splits]

    def before_training(self) -> dict[str, Any]:
        """What the arrival alone did to the first task, and what is known of the new one."""
        shifts, recurs = self._protocol.edges == "evolving", not self._protocol.by_class
        accuracy, mmd, forward = self._first_task, 0.0, 0.0
        if parts := [self._parts[0]] * shifts + [self._parts[-self._stride]] * recurs:
            scored, hidden = self._score(parts, self._probed)
            measured = scored.measure(self._measure)
            if self._hidden is not None and hidden is not None:
                accuracy, mmd = measured[0], float(mmd2(self._hidden, hidden, kernel="laplacian"))
            if recurs:
                forward = measured[-1] - scored.chance(self._measure)[-1]
        shift = {"accuracy": accuracy, "drop": self._first_task - accuracy, "mmd": mmd}
        return {"shift": shift, "forward": forward}

    def after_training(self) -> dict[str, Any]:
        """A row of each matrix, and each class's accuracy on its test nodes."""
        nodes, self._probed = self._learner.num_nodes, None
        if self._protocol.edges == "evolving" and len(self._parts) < self._stride * self._tasks:
            rng = np.random.default_rng(self._learner.seed)
            sample = rng.choice(nodes, min(nodes, _PROBED_NODES), replace=False)
            self._probed = torch.from_numpy(sample)
        scored, self._hidden = self._score(self._parts, self._probed)
        measured, tests = scored.measure(self._measure), slice(None, None, self._stride)
        self._first_task = measured[0]
        rows = {"matrix": measured[tests], "class_accuracy": scored.class_accuracy(tests)}
        return rows | ({"val_matrix": measured[1::2]} if self._validated else {})

    def _score(
        self, parts: list[tuple[Split, np.ndarray]], probed: Tensor | None
    ) -> tuple[Scored, Tensor | None]:
        """The scores of the parts' nodes, and the hidden states of `probed`."""
        nodes = torch.cat([split.nodes for split, _ in parts])
        labels = torch.cat([split.labels for split, _ in parts]).numpy()
        part = np.repeat(np.arange(len(parts)), [len(split.nodes) for split, _ in parts])
        scores = self._learner.scores(nodes).cpu().numpy()
        hidden = None if probed is None else self._learner.embed(probed)
        columns = self._learner.classes.cpu().numpy()
        if self._protocol.scenario == "task":
            allowed = np.stack([(columns[:, None] == classes).any(axis=1) for _, classes in parts])
            scores = np.where(allowed[part], scores, -np.inf)
        return Scored(scores, columns, labels, part), hidden
