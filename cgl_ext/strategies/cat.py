from dataclasses import dataclass

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from cgl_ext.nn.backbone import Backbone
from cgl_ext.ops.sparse_matmul import sparse_matmul
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.condensation import (
    MOST_MATCHED,
    PropagatedRows,
    SyntheticRows,
    class_means,
    random_weights,
    sample,
    starting_nodes,
)
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.task import Task


@dataclass
class CaT(Strategy):
    """Condense and train: condense each task into `budget` synthetic nodes a class, which have no
    edges, and train on the memory alone, the present task's nodes included."""

    budget: PositiveInt = 10
    encoders: NonNegativeInt = 50
    encoder_width: PositiveInt = 256
    feature_lr: PositiveFloat = 0.002

    def before_task(self, model: Backbone, task: Task) -> None:
        self.new = starting_nodes(self.buffer, task, self.budget)
        if len(self.new):
            start = PropagatedRows(task, self.new.nodes, hops=1).dense()
            self.buffer.add(self.new, self.condense(task, task.examples, start))
        task.train_on(self.memory or self.new, edges="none", features=self.buffer.rows[0])

    def condense(self, task: Task, real: Examples, start: Tensor) -> Tensor:
        """Train the rows of the new synthetic nodes, from `start`, until each class has the mean
        embedding of its `real` nodes under random graph convolutions."""
        real = sample(task, real[torch.isin(real.labels, self.new.labels)], MOST_MATCHED)
        propagated = PropagatedRows(task, real.nodes, hops=1)
        synthetic = SyntheticRows(start, self.feature_lr)
        of_real, of_new = (class_means(each.labels, start.dtype) for each in (real, self.new))
        for weight in random_weights(task, self.encoders, self.encoder_width):
            wanted = sparse_matmul(of_real, normalize((propagated @ weight).relu_()))
            found = sparse_matmul(of_new, normalize((synthetic.rows @ weight).relu()))
            synthetic.descend((found - wanted).square().sum())
        return synthetic.rows.detach()
