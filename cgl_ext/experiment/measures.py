"""How well a model's scores fit the labels of several sets of nodes, in per cent."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MEASURES = ("balanced", "plain", "f1", "auc")


@dataclass(frozen=True)
class Scored:
    """The scores of nodes that fall into the parts 0, 1, ..., none of which is empty.

    Attributes:
        scores: Logits `[nodes, len(columns)]`, minus infinity where a class may not be predicted.
        columns: The label of each column.
        labels: Each node's true label, which may be none of `columns`.
        part: Each node's part.
    """

    scores: np.ndarray
    columns: np.ndarray
    labels: np.ndarray
    part: np.ndarray

    def measure(self, kind: str) -> list[float]:
        """One of `MEASURES` for each part. All but `plain` are means over the part's classes."""
        if kind == "auc":
            return [self._auc(self.part == part) for part in range(self.part.max() + 1)]
        return _of_counts(kind, *self._counts)

    def chance(self, kind: str) -> list[float]:
        """The same measure for guesses spread evenly over `columns`."""
        true = self._counts[0]
        if kind == "auc":
            return [50.0] * len(true)
        share = np.isin(self._classes, self.columns) / len(self.columns)
        return _of_counts(kind, true, true * share, true.sum(axis=1, keepdims=True) * share)

    def class_accuracy(self, parts: slice) -> dict[int, float]:
        """For each label in those parts, the share of its nodes that is predicted right."""
        true, right = (counts[parts].sum(axis=0) for counts in self._counts[:2])
        shares = 100 * right[true > 0] / true[true > 0]
        return dict(zip(self._classes[true > 0].tolist(), shares.tolist(), strict=True))

    @cached_property
    def _classes(self) -> np.ndarray:
        return np.union1d(self.columns, self.labels)

    @cached_property
    def _counts(self) -> list[np.ndarray]:
        """By part and class: its nodes, those that are predicted right, and its predictions."""
        shape = self.part.max() + 1, len(self._classes)
        true, predicted = (
            self.part * shape[1] + np.searchsorted(self._classes, labels)
            for labels in (self.labels, self.columns[self.scores.argmax(axis=1)])
        )
        cells = true, true[true == predicted], predicted
        return [np.bincount(cell, minlength=np.prod(shape)).reshape(shape) for cell in cells]

    def _auc(self, nodes: np.ndarray) -> float:
        """The area under the ROC curve of each class's probability against the rest, averaged."""
        scores, labels = self.scores[nodes].astype(np.float64), self.labels[nodes]
        areas = []
        for label in np.unique(labels):
            # Log odds rank nodes as probabilities do, and do not round confident ones into ties.
            own, others = (
                np.logaddexp.reduce(scores[:, chosen], axis=1, initial=-np.inf)
                for chosen in (self.columns == label, self.columns != label)
            )
            odds = own - others
            members, rest = odds[labels == label], np.sort(odds[labels != label])
            beaten = rest.searchsorted(members, "left") + rest.searchsorted(members, "right")
            areas.append(50 * beaten.mean() / len(rest))
        return float(np.mean(areas))


def _of_counts(kind: str, true: np.ndarray, right: np.ndarray, guessed: np.ndarray) -> list[float]:
    if kind == "plain":
        return (100 * right.sum(axis=1) / true.sum(axis=1)).tolist()
    whole = true if kind == "balanced" else (true + guessed) / 2
    each = np.divide(right, whole, out=np.zeros(true.shape), where=true > 0)
    return (100 * each.sum(axis=1) / (true > 0).sum(axis=1)).tolist()
