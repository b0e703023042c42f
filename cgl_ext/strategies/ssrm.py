from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.nn.backbone import Backbone
from cgl_ext.ops.mmd import mmd2_sum
from cgl_ext.strategies.base import Strategy, tensor_bytes
from cgl_ext.strategies.samplers import store
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task

OWN_BUDGET = 10  # Old nodes a class, around a strategy that keeps none.
MOST_NEW_NODES = 1000
PAPERS_TASK_WEIGHT = 0.1


@dataclass
class SSRM(Strategy):
    """Structural-shift risk mitigation, around any gradient strategy: keep old nodes' hidden states
    on the previous graph close, in MMD, to theirs on today's graph and to the new nodes'.

    Outside the task scenario the second term would pull old classes onto new ones, so by default
    `task_weight` is the paper's there, and 0 elsewhere.
    """

    inner: Strategy
    shift_weight: NonNegativeFloat = 0.5
    task_weight: NonNegativeFloat | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        name = type(self.inner).__name__
        require(
            not self.inner.has_model,
            f"SSRM needs a graph backbone, and {name} brings its own model",
        )
        require(self.inner.takes_steps, f"SSRM adds to the loss of steps, and {name} takes none")

    def parts(self) -> list[Strategy]:
        self.inner.state = self.state.setdefault("inner", {})
        return [*self.inner.parts(), self]

    def before_task(self, model: Backbone, task: Task) -> None:
        self.inner.state = self.state.setdefault("inner", {})
        memory = self.inner.memory or self.memory  # The inner strategy may add today's nodes.
        self.inner.before_task(model, task)
        if memory is None:
            return
        task_weight = self.task_weight
        if task_weight is None:
            task_weight = PAPERS_TASK_WEIGHT if task.scenario == "task" else 0.0
        old_degree = task.previous_graph.degree()
        shifted = not torch.equal(task.graph.degree()[: len(old_degree)], old_degree)
        if not (task_weight or (self.shift_weight and shifted)):
            task.note("SSRM adds nothing where no old node gains an edge and task_weight is 0")
            return
        self.probes, self.weights = [task.probe(memory.nodes, previous=True)], []
        if self.shift_weight and shifted:
            self.probes.append(task.probe(memory.nodes))
            self.weights.append(self.shift_weight)
        if task_weight:
            new = task.examples[task.random(len(task.examples)).argsort()[:MOST_NEW_NODES]]
            self.probes.append(task.probe(new.nodes))
            self.weights.append(task_weight)
        task.add_loss("ssrm", self.distances)

    def distances(self, step: Step) -> Tensor:
        """The weighted sum of the MMDs from the first probe's hidden states to each other's."""
        sizes = [len(probe.view.rows) for probe in self.probes]
        return mmd2_sum(step.hidden(*self.probes), sizes, self.weights, kernel="laplacian")

    def after_task(self, model: Backbone, task: Task) -> None:
        self.inner.after_task(model, task)
        if self.inner.memory is None:
            store(self.buffer, task, OWN_BUDGET, "random")

    def stored_bytes(self, row_bytes: int) -> int:
        self.inner.state = self.state.get("inner", {})
        own = super().stored_bytes(row_bytes) - tensor_bytes(self.inner.state)
        return own + self.inner.stored_bytes(row_bytes)

    def settings(self) -> dict[str, Any]:
        own = {"shift_weight": self.shift_weight, "task_weight": self.task_weight}
        return self.inner.settings() | own

    def fresh(self) -> SSRM:
        return replace(self, inner=self.inner.fresh())
