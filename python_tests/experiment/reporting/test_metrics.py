import pytest

from cgl_ext.experiment.reporting.metrics import (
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
