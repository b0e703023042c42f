"""A step under a quadratic penalty after 200 tasks, beside the same step after 20."""

import statistics
from dataclasses import replace

import pytest
import torch
from timed_runs import Tasks

from cgl_ext import Learner
from cgl_ext.data import generate

TASKS, NODES_A_TASK, TIMED_TASKS = 200, 400, 5


@pytest.mark.parametrize("classes", [400, 40], ids=["new_classes", "returning_classes"])
@pytest.mark.parametrize("strategy", ["ewc", "mas", "twp"])
def bench_step_after_200_tasks(record, device, strategy, classes):
    """New classes widen the output layer tenfold; returning ones leave only the penalty to grow."""
    data = generate(TASKS * NODES_A_TASK, classes=2 * TASKS, features=128)
    tasks = Tasks(data, "isolated", device)
    for at, a in enumerate(tasks.arrivals):
        tasks.arrivals[at] = replace(a, train=a.train._replace(labels=a.train.labels % classes))
    tasks.tested = [torch.arange(1), *[torch.arange(0)] * TASKS]
    learner = Learner(strategy, device=device, capture=device.type == "cuda")
    steps = {20: [], 200: []}
    for index in range(TASKS):
        counted = next((steps[end] for end in steps if 0 < end - index <= TIMED_TASKS), None)
        cost, _ = tasks.timed(learner, index, 2 if counted is None else 200)
        if counted is not None:
            counted.append(cost.step)
    early, late = map(statistics.median, steps.values())
    record("many tasks", late, after_20=early)
