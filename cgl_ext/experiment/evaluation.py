"""What is measured on a learner between tasks."""

import numpy as np
import torch

from cgl_ext.data import Arrival, Split
from cgl_ext.experiment.metrics import accuracies
from cgl_ext.learner import Learner
from cgl_ext.ops.mmd import mmd2

_PROBED_NODES = 256


class Evaluation:
    """The validation and test nodes of the tasks so far, all scored in one forward pass."""

    def __init__(self, *, by_task: bool, balanced: bool) -> None:
        self._by_task, self._balanced = by_task, balanced
        self._val: list[tuple[Split, np.ndarray]] = []
        self._test: list[tuple[Split, np.ndarray]] = []

    def add(self, arrival: Arrival) -> None:
        """Include a task from now on."""
        classes = np.asarray(arrival.classes)
        self._val.append((arrival.val, classes))
        self._test.append((arrival.test, classes))

    def rows(self, learner: Learner) -> tuple[list[float], list[float]]:
        """Each task's accuracy on its validation nodes, and on its test nodes."""
        both = self._accuracies(learner, self._val + self._test)
        return both[: len(self._val)], both[len(self._val) :]

    def first_task(self, learner: Learner) -> float:
        """The first task's accuracy on its test nodes."""
        return self._accuracies(learner, self._test[:1])[0]

    def _accuracies(self, learner: Learner, parts: list[tuple[Split, np.ndarray]]) -> list[float]:
        nodes = torch.cat([split.nodes for split, _ in parts])
        labels = torch.cat([split.labels for split, _ in parts]).numpy()
        part = np.repeat(np.arange(len(parts)), [len(split.nodes) for split, _ in parts])
        scores, columns = learner.scores(nodes).cpu().numpy(), learner.classes.cpu().numpy()
        if self._by_task:
            allowed = np.stack([np.isin(columns, classes) for _, classes in parts])
            scores = np.where(allowed[part], scores, -np.inf)
        correct = columns[scores.argmax(axis=1)] == labels
        return accuracies(correct, labels, part, balanced=self._balanced)


class ShiftProbe:
    """How far the hidden states of a seeded sample of old nodes move when the graph grows."""

    def __init__(self, learner: Learner, seed: int) -> None:
        size = min(learner.num_nodes, _PROBED_NODES)
        sample = np.random.default_rng(seed).choice(learner.num_nodes, size, replace=False)
        self._learner, self._nodes = learner, torch.from_numpy(sample)
        self._before = learner.embed(self._nodes)

    def distance(self) -> float:
        """The squared MMD between their states then and now, under SSRM's kernel."""
        return float(mmd2(self._before, self._learner.embed(self._nodes), kernel="laplacian"))
