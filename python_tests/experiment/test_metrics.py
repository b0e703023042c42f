import numpy as np
import pytest
from hypothesis import given, strategies as st

from cgl_ext.experiment.metrics import (
    accuracies,
    final_metrics,
    forgetting_sequence,
    mean_and_spread,
    performance_sequence,
)


def test_metrics_of_a_matrix():
    matrix = [[90], [50, 80], [30, 70, 95]]
    assert performance_sequence(matrix) == [90, 65, 65]
    assert forgetting_sequence(matrix) == [0, -40, -35]
    assert final_metrics(matrix) == pytest.approx({"ap": 65, "af": -35, "faf": -70 / 3})


def test_one_task_forgets_nothing():
    assert final_metrics([[70]]) == {"ap": 70, "af": 0, "faf": 0}


def test_spread_is_the_sample_deviation():
    assert mean_and_spread([1, 3, 5]) == (3, 2)
    assert mean_and_spread([4]) == (4, 0)


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from([0, 3, 10**12]), st.booleans()), min_size=1), min_size=1
    )
)
def test_accuracies_match_their_definition(tasks):
    rows = [(part, *node) for part, nodes in enumerate(tasks) for node in nodes]
    parts, labels, correct = np.array(rows).T
    plain = [100 * np.mean([right for _, right in nodes]) for nodes in tasks]
    balanced = [
        100 * np.mean([np.mean([r for y, r in nodes if y == c]) for c in dict(nodes)])
        for nodes in tasks
    ]
    assert accuracies(correct, labels, parts, balanced=False) == pytest.approx(plain)
    assert accuracies(correct, labels, parts, balanced=True) == pytest.approx(balanced)
