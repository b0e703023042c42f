"""ER-GNN's ways to choose the nodes to store, which MetaCLGraph shares."""

from typing import Literal

import torch

from cgl_ext.ops.coverage import coverage_select
from cgl_ext.strategies.examples import Examples, lowest_in_class
from cgl_ext.strategies.task import Task

SamplerName = Literal["coverage", "mean", "random"]
Space = Literal["features", "hidden"]


def choose(
    task: Task,
    budget: int,
    sampler: SamplerName,
    space: Space = "features",
    radius: float | None = None,
) -> Examples:
    """`budget` of the task's examples a class: those with the fewest other-class nodes within
    `radius`, those nearest to their class's mean, or random ones."""
    examples, labels = task.examples, task.examples.labels
    if sampler == "random" or budget == 0:
        return examples[lowest_in_class(labels, task.random(len(examples)), budget)]
    x = task.hidden(examples.nodes) if space == "hidden" else task.features(examples.nodes)
    if sampler == "coverage":
        return examples[coverage_select(x, labels, budget, radius=radius, generator=task.generator)]
    distances = x.new_empty(len(x))
    for label in labels.unique():
        rows = x[labels == label]
        distances[labels == label] = torch.linalg.vector_norm(rows - rows.mean(0), dim=1)
    return examples[lowest_in_class(labels, distances, budget)]
