import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import softmax
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from cgl_ext.experiment.measures import MEASURES, Scored

LABELS = np.array([10**12, 0, 3, 5])  # The last has no column, as if it were not learned yet.


def by_scikit_learn(kind, scores, labels):
    present, predicted = np.unique(labels), LABELS[scores.argmax(axis=1)]
    if kind == "plain":
        return np.mean(predicted == labels)
    if kind == "auc":
        shares = np.pad(softmax(scores, axis=1), [(0, 0), (0, 1)]).round(12)
        return np.mean([roc_auc_score(labels == y, shares[:, y == LABELS]) for y in present])
    score = f1_score if kind == "f1" else recall_score
    return score(labels, predicted, labels=present, average="macro")


@given(seed=st.integers(0, 999), kind=st.sampled_from(MEASURES))
def test_measures_match_scikit_learn(seed, kind):
    rng = np.random.default_rng(seed)
    part, labels = np.arange(60) % 2, LABELS[rng.integers(4, size=60)]
    scores = rng.normal(size=(12, 3))[rng.integers(12, size=60)]  # Repeated rows make ties.
    scores[part == 1, 0] = -np.inf
    expected = [100 * by_scikit_learn(kind, scores[part == p], labels[part == p]) for p in (0, 1)]
    assert Scored(scores, LABELS[:3], labels, part).measure(kind) == pytest.approx(expected)


@pytest.mark.parametrize("kind", MEASURES)
def test_chance_is_what_random_scores_get(kind):
    rng = np.random.default_rng(0)
    labels = rng.choice(LABELS, size=30_000, p=[0.5, 0.3, 0.1, 0.1])
    scored = Scored(rng.normal(size=(30_000, 3)), LABELS[:3], labels, np.zeros(30_000, int))
    assert scored.chance(kind) == pytest.approx(scored.measure(kind), abs=1)
