"""What is measured on a learner between tasks."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cgl_ext.data import Arrival, Stream
from cgl_ext.experiment.measures import Scored
from cgl_ext.learner import Learner
from cgl_ext.nn.backbone import Outputs
from cgl_ext.ops.mmd import mmd2

_PROBED_NODES = 256


class _Part(NamedTuple):
    """A task's test or validation nodes, with the classes that the task trained."""

    nodes: Tensor
    labels: np.ndarray
    classes: np.ndarray


class Evaluation:
    """Follows a learner through a stream, and scores it on the held-out nodes of all tasks so far.

    Call `add` when a task's nodes have arrived, then `before_training` (but for the first task),
    and `after_training` once it is learned.
    """

    def __init__(self, learner: Learner, stream: Stream, measure: str) -> None:
        self._learner, self._stream, self._measure = learner, stream, measure
        self._tasks: list[list[_Part]] = []  # Each has its test nodes, then any for validation.
        self._first_task = 0.0
        self._probed: Tensor | None = None
        self._hidden: Tensor | None = None
        self._passes: dict[tuple[int, int], Callable[[], Outputs]] = {}
        self._passes_of: object = None

    def add(self, arrival: Arrival) -> None:
        """Include a task from now on."""
        splits = (arrival.test, arrival.val) if self._stream.validated else (arrival.test,)
        classes = arrival.classes.numpy()
        self._tasks.append([_Part(nodes, labels.numpy(), classes) for nodes, labels in splits])

    def before_training(self) -> dict[str, Any]:
        """What the arrival alone did to the first task, and what is known of the new one."""
        shifts, recurs = self._probed is not None, not self._stream.protocol.by_class
        accuracy, mmd, forward = self._first_task, 0.0, 0.0
        if parts := [self._tasks[0][0]] * shifts + [self._tasks[-1][0]] * recurs:
            logits, hidden = self._prepare(parts)()[:2]
            scored = self._scored(parts, [logits])
            measured = scored.measure(self._measure)
            if self._hidden is not None and hidden is not None:
                accuracy, mmd = measured[0], float(mmd2(self._hidden, hidden, kernel="laplacian"))
            if recurs:
                forward = measured[-1] - scored.chance(self._measure)[-1]
        shift = {"accuracy": accuracy, "drop": self._first_task - accuracy, "mmd": mmd}
        return {"shift": shift, "forward": forward}

    def after_training(self) -> dict[str, Any]:
        """A row of each matrix, and each class's accuracy on its test nodes."""
        learner, edges = self._learner, self._stream.protocol.edges
        parts = [*chain(*self._tasks)]
        self._probed = None
        if edges == "evolving" and len(self._tasks) < len(self._stream):
            # The same pass gives the hidden states that the next arrival will shift.
            size, rng = min(learner.num_nodes, _PROBED_NODES), np.random.default_rng(learner.seed)
            self._probed = torch.from_numpy(np.sort(rng.choice(learner.num_nodes, size, False)))
        built_in = isinstance(learner.backbone, str)
        passes = self._kept_passes() if edges == "isolated" and built_in else [self._prepare(parts)]
        outputs = [forward() for forward in passes]
        self._hidden = outputs[0].hidden
        scored = self._scored(parts, [output.logits for output in outputs])
        measured, tests = scored.measure(self._measure), slice(None, None, len(self._tasks[0]))
        self._first_task = measured[0]
        rows = {"matrix": measured[tests], "class_accuracy": scored.class_accuracy(tests)}
        return rows | ({"val_matrix": measured[1::2]} if self._stream.validated else {})

    def _kept_passes(self) -> list[Callable[[], Outputs]]:
        """With isolated edges a task's graph never changes, so its pass is prepared only rarely.

        Tasks are grouped by the binary digits of their count: 11 make groups of 8, 2 and 1. A new
        task then costs one preparation, and an evaluation a few passes.
        """
        # A strategy may start a new model.
        kept = self._passes if self._passes_of is self._learner.model else {}
        count = len(self._tasks)
        bounds = sorted({count >> digit << digit for digit in range(count.bit_length() + 1)})
        self._passes = {group: kept[group] for group in pairwise(bounds) if group in kept}
        self._passes_of = self._learner.model
        for start, stop in pairwise(bounds):
            if (start, stop) not in self._passes:
                self._passes[start, stop] = self._prepare([*chain(*self._tasks[start:stop])])
        return [*self._passes.values()]

    def _prepare(self, parts: Sequence[_Part]) -> Callable[[], Outputs]:
        return self._learner.prepare(torch.cat([part.nodes for part in parts]), self._probed)

    def _scored(self, parts: Sequence[_Part], logits: list[Any]) -> Scored:
        scores, columns = torch.cat(logits).cpu().numpy(), self._learner.classes.cpu().numpy()
        labels = np.concatenate([part.labels for part in parts])
        owner = np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
        if self._stream.protocol.scenario == "task":
            allowed = np.stack([(columns[:, None] == part.classes).any(axis=1) for part in parts])
            scores = np.where(allowed[owner], scores, -np.inf)
        return Scored(scores, columns, labels, owner)
