"""How good some predicted probabilities are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

CALIBRATION_BINS = 15


def figures(
    probabilities: np.ndarray, truth: np.ndarray, classes: Sequence[str], batches: np.ndarray
) -> dict[str, Any]:
    """The result of `evaluate`, from each node's probabilities, true class and batch.

    `truth` indexes `classes`. Those beyond the columns of `probabilities` were never learned.
    """
    guess, confidence = probabilities.argmax(1), probabilities.max(1)
    right = guess == truth
    nodes, guessed, hits = (
        np.bincount(a, None, len(classes)) for a in (truth, guess, truth[right])
    )
    present = np.flatnonzero(nodes)
    learned = present[present < probabilities.shape[1]]
    areas = {k: _auc(probabilities[:, k], truth == k) for k in learned if len(present) > 1}
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    sizes, batch_hits = np.bincount(batches), np.bincount(batches, right)
    return {
        "nodes": len(truth),
        "accuracy": _per_cent(right.sum(), len(truth)),
        "balanced_accuracy": _per_cent((hits[present] / nodes[present]).sum(), len(present)),
        "auc": _per_cent(sum(areas.values()), len(areas)),
        "calibration_error": float(abs(np.bincount(bins, confidence - right)).sum() / len(truth)),
        "classes": {
            name: {
                "nodes": int(nodes[k]),
                "accuracy": _per_cent(hits[k], nodes[k]),
                "precision": _per_cent(hits[k], guessed[k]),
                "auc": _per_cent(areas.get(k, 0), k in areas),
            }
            for k, name in enumerate(classes)
        },
        "batches": [
            {
                "batch": int(k),
                "nodes": int(sizes[k]),
                "accuracy": _per_cent(batch_hits[k], sizes[k]),
            }
            for k in np.flatnonzero(sizes)
        ],
    }


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive node outscores a negative one. A tie counts half."""
    ranks = pd.Series(scores).rank().to_numpy()[positive]
    return (ranks.mean() - (len(ranks) + 1) / 2) / (len(scores) - len(ranks))


def _per_cent(part: Any, whole: Any) -> float | None:
    return float(100 * part / whole) if whole else None
