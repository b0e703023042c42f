"""The figures that follow from a matrix of accuracies, all in per cent.

A matrix is ragged: `matrix[i][j]`, for j <= i, is the accuracy on task j after learning task i.
"""

import statistics
from collections.abc import Sequence

Matrix = Sequence[Sequence[float]]


def performance_sequence(matrix: Matrix) -> list[float]:
    """APS: after each task, the mean accuracy on the tasks so far."""
    return [statistics.fmean(row) for row in matrix]


def forgetting_sequence(matrix: Matrix) -> list[float]:
    """AFS: after each task, the mean change on the earlier tasks since each was learned."""
    return [
        sum(row[j] - matrix[j][j] for j in range(i)) / max(i, 1) for i, row in enumerate(matrix)
    ]


def final_metrics(matrix: Matrix) -> dict[str, float]:
    """AP and AF, and FAF, which counts the last task's zero in its mean."""
    tasks, af = len(matrix), forgetting_sequence(matrix)[-1]
    return {"ap": performance_sequence(matrix)[-1], "af": af, "faf": af * (tasks - 1) / tasks}


def mean_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """The mean and the sample standard deviation, which is 0 for one value."""
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else 0.0
