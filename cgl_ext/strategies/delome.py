from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from cgl_ext.nn.backbone import Backbone
from cgl_ext.ops.cross_entropy import cross_entropy
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.condensation import (
    MOST_MATCHED,
    PropagatedRows,
    SyntheticRows,
    random_weights,
    sample,
    starting_nodes,
)
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task

SGC_HOPS = 2


@dataclass
class DeLoMe(Strategy):
    """Debiased lossless memory replay: learn `budget` synthetic nodes a class, whose gradients
    match those of the real ones. Train on the task's graph and the memory, with `tau` times the log
    of each class's share of those nodes added to its logit."""

    budget: PositiveInt = 10
    tau: NonNegativeFloat = 1.0
    encoders: NonNegativeInt = 50
    feature_lr: PositiveFloat = 0.01

    def before_task(self, model: Backbone, task: Task) -> None:
        memory = self.memory or task.examples[:0]
        counts = (memory + task.examples).labels.bincount().to(task.store.dtype)
        self.adjustment = self.tau * (counts / counts.sum()).log()
        self.replay = self.buffer.replay(task)
        for batch in self.replay:  # Each old task's mean loss counts as much as the present one's.
            batch.weights = 1 / memory.tasks.bincount()[memory.tasks].to(counts.dtype)

    def loss(self, step: Step, task_loss: Tensor) -> Tensor:
        main = step.task.main
        labels, logits = step.select(main.labels), step.logits() + self.adjustment
        mask = None if main.mask is None else step.select(main.mask)
        loss = cross_entropy(logits, labels, logits.new_full(labels.shape, 1 / len(labels)), mask)
        for batch in self.replay:
            loss = loss + batch.loss(step.logits(batch) + self.adjustment)
        return loss

    def after_task(self, model: Backbone, task: Task) -> None:
        new = starting_nodes(self.buffer, task, self.budget)
        real, classes = sample(task, task.examples, MOST_MATCHED), task.examples.labels.unique()
        weights = random_weights(task, self.encoders, max(len(classes), 2))
        for column, label in enumerate(classes):
            if len(chosen := new[new.labels == label]):
                start = PropagatedRows(task, chosen.nodes, SGC_HOPS).dense()
                propagated = PropagatedRows(task, real.nodes[real.labels == label], SGC_HOPS)
                self.buffer.add(chosen, self.condense(propagated, start, column, weights))

    def condense(
        self, real: PropagatedRows, start: Tensor, label: int, weights: list[Tensor]
    ) -> Tensor:
        """Train one class's rows, from `start`, to give SGC the gradient that its `real` nodes give
        it, at each of the `weights`."""
        synthetic = SyntheticRows(start, self.feature_lr)
        for weight in (each.detach().requires_grad_() for each in weights):
            wanted = gradient(real @ weight, label, weight)
            found = gradient(synthetic.rows @ weight, label, weight, create_graph=True)
            synthetic.descend((found - wanted).square().sum())
        return synthetic.rows.detach()


def gradient(logits: Tensor, label: int, weight: Tensor, create_graph: bool = False) -> Tensor:
    """The gradient, for `weight`, of the mean cross-entropy of nodes that all have one label."""
    labels = logits.new_full((len(logits),), label, dtype=torch.int64)
    loss = cross_entropy(logits, labels, logits.new_full(labels.shape, 1 / len(labels)))
    return torch.autograd.grad(loss, weight, create_graph=create_graph)[0]
