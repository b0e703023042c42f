from dataclasses import dataclass, replace
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor

from cgl_ext._memory import check_fits
from cgl_ext.features import SparseRows
from cgl_ext.nn.backbone import Architecture, Backbone
from cgl_ext.nn.propagated import PropagatedMLP, mixes, propagate
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.examples import Examples, lowest_in_class
from cgl_ext.strategies.task import Task


@dataclass
class TEM(Strategy):
    """PDGNN with topology-aware embedding memory: store the propagated features of `budget` nodes a
    class, drawn in proportion to degree, and train on them with the task, class-balanced."""

    budget: PositiveInt = 400

    model_settings = ("hidden", "bias", "dropout")

    def build_model(self, shape: Architecture) -> Backbone:
        return PropagatedMLP(shape)

    def before_task(self, model: Backbone, task: Task) -> None:
        if memory := self.memory:
            # Propagation leaves a node without edges as it is.
            batches = self.buffer.replay(task, edges="none")
            task.share_loss(memory, *batches)
            for number, batch in enumerate(batches):
                task.add_loss(f"replay {number}", batch)

    @torch.no_grad()
    def after_task(self, model: Backbone, task: Task) -> None:
        chosen = self.buffer.compete(task.examples, partial(self.draw, task))
        if len(chosen):
            self.buffer.add(chosen, self.propagated(model, task, chosen.nodes))

    def draw(self, task: Task, examples: Examples) -> Examples:
        # The lowest Exp(1) / weight is a weighted draw without replacement. The self loop counts.
        degree = task.graph.degree()[examples.nodes] + 1
        keys = -task.random(len(degree)).neg().log1p() / degree
        return examples[lowest_in_class(examples.labels, keys, self.budget)]

    def propagated(self, model: Backbone, task: Task, nodes: Tensor) -> Tensor | SparseRows:
        """The nodes' propagated rows. Propagation would fill sparse rows in, so those are kept as
        the coefficients with which it mixes the features of the nodes within two hops, unless there
        are more such paths than a dense row has elements."""
        field, store = model.field([task.view(nodes)]), task.store
        near, far = field.blocks
        paths = int(near.incoming.length[far.incoming.columns].sum())
        if not ("mixtures" in self.state or (store.is_sparse and paths < len(nodes) * store.width)):
            rows = len(nodes) + len(self.buffer)
            size = 2 * rows * store.width * store.dtype.itemsize
            check_fits(size, f"tem's {rows:,} stored rows", "lower its budget")
            return propagate(field.dense(), field)
        check_fits(64 * paths, f"the {paths:,} paths to tem's stored nodes", "lower its budget")
        first, second = mixes(field)
        mixture = second @ first
        columns = field.inputs[0].rows[mixture.columns].int()
        return replace(mixture, columns=columns, width=len(task.store))
