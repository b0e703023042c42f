"""ER-GNN's ways to choose the nodes to store, which MetaCLGraph shares."""

from typing import Literal

import torch

from cgl_ext.ops.coverage import coverage_select
from cgl_ext.strategies.examples import Examples, lowest_in_class
from cgl_ext.strategies.replay import ReplayBuffer
from cgl_ext.strategies.task import Task

SamplerName = Literal["coverage", "mean", "random"]
Space = Literal["features", "hidden"]


def store(
    buffer: ReplayBuffer,
    task: Task,
    budget: int,
    sampler: SamplerName,
    space: Space = "features",
    radius: float | None = None,
) -> None:
    """Bring the buffer to `budget` examples of each of the task's classes: those with the fewest
    other-class nodes within `radius`, those nearest to their class's mean, or random ones."""

    def choose(examples: Examples) -> Examples:
        nodes, labels = examples.nodes, examples.labels
        if sampler == "random" or budget == 0:
            return examples[lowest_in_class(labels, task.random(len(examples)), budget)]
        read = task.hidden if space == "hidden" else task.features
        if sampler == "coverage":
            sparse = space == "features" and task.store.is_sparse
            points = task.store.sparse(nodes) if sparse else read(nodes)
            return examples[
                coverage_select(points, labels, budget, radius=radius, generator=task.generator)
            ]
        x = read(nodes)
        distances = x.new_empty(len(x))
        for label in labels.unique():
            rows = x[labels == label]
            distances[labels == label] = torch.linalg.vector_norm(rows - rows.mean(0), dim=1)
        return examples[lowest_in_class(labels, distances, budget)]

    buffer.add(buffer.compete(task.examples, choose))
