from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cgl_ext.features import SparseRows
from cgl_ext.nn.backbone import Architecture, Backbone, Outputs, split_hidden
from cgl_ext.nn.conv import Dense, product
from cgl_ext.nn.field import Field, whole
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.mlp import mlp
from cgl_ext.strategies.base import Strategy, tensor_bytes
from cgl_ext.strategies.examples import lowest_in_class
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Batch, Task

RESTART = 0.05
SPARSE_BELOW = 0.2  # the share of non-zeros under which the sparse product is the faster


class Constants(NamedTuple):
    field: Field
    rows: Tensor | SparseRows
    propagated: bool


def propagate(x: Tensor, field: Field) -> Tensor:
    """H <- 0.95 ÂH + 0.05 X on each of the field's blocks, from H = X."""
    h = x
    for block in field.blocks:
        x = x.index_select(0, block.own)
        h = gcn_aggregate(h, block).lerp_(x, RESTART)
    return h


class PropagatedMLP(Backbone):
    """A perceptron on features propagated twice."""

    hops = 2

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.first = Dense(shape.features, shape.hidden, shape.bias, "relu")
        self.output = Dense(shape.hidden, shape.classes, shape.bias)

    def output_layer(self) -> nn.Module:
        return self.output

    def constants(self, field: Field) -> Constants:
        x = field.features()
        # Propagation would fill sparse rows in, so it is left until after their product.
        if isinstance(x, SparseRows):
            return Constants(field, x, propagated=False)
        rows = propagate(x, field) if any(block.num_edges for block in field.blocks) else x
        # Only training takes enough products to repay the conversion.
        if torch.is_grad_enabled() and rows.count_nonzero() < SPARSE_BELOW * rows.numel():
            return Constants(field, SparseRows.of(rows), propagated=True)
        return Constants(field, rows, propagated=True)

    def forward(self, constants: Constants) -> Outputs:
        field, rows, propagated = constants
        if isinstance(rows, Tensor) and field.probed is None:
            logits = mlp(rows, self.first.weight, self.first.bias, self.output.weight)
            return Outputs(self.output.finish(logits), None)
        h = product(rows, self.first.weight)
        head, probed = split_hidden(
            field, self.first.finish(h if propagated else propagate(h, field))
        )
        return Outputs(None if head is None else self.output.affine(head), probed)


@dataclass
class TEM(Strategy):
    """PDGNN with topology-aware embedding memory: store the propagated features of `budget` nodes a
    class, drawn in proportion to degree, and train on them with the task, class-balanced."""

    budget: int = 400

    model_settings = ("hidden", "bias", "dropout")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(1, "budget")

    def build_model(self, shape: Architecture) -> Backbone:
        return PropagatedMLP(shape)

    def before_task(self, model: Backbone, task: Task) -> None:
        self.replay: Batch | None = None
        if memory := self.memory:
            # Propagation leaves a node without edges as it is.
            rows, apart = self.state["rows"], task.store.is_sparse
            self.replay = task.batch(memory, edges="none", features=rows, separate=apart)
            task.share_loss(memory, self.replay)

    def loss(self, step: Step, task_loss: Tensor) -> Tensor:
        return task_loss + step.cross_entropy(self.replay) if self.replay else task_loss

    @torch.no_grad()
    def after_task(self, model: Backbone, task: Task) -> None:
        # The lowest Exp(1) / weight is a weighted draw without replacement. The self loop counts.
        degree = task.graph.degree()[task.examples.nodes] + 1
        keys = -task.random(len(degree)).neg().log1p() / degree
        chosen = task.examples[lowest_in_class(task.examples.labels, keys, self.budget)]
        field = Field([task.view(chosen.nodes)], [], model.hops, False, whole)
        rows = propagate(field.dense(), field)
        self.state["rows"] = torch.cat([self.state.get("rows", rows[:0]), rows])
        self.remember(chosen)

    def stored_bytes(self, row_bytes: int) -> int:
        return tensor_bytes(self.state)
