from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.nn.backbone import Backbone
from cgl_ext.ops.mmd import mmd2
from cgl_ext.strategies.base import Strategy, tensor_bytes
from cgl_ext.strategies.samplers import choose
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Probe, Task

OWN_BUDGET = 10  # old nodes a class, around a strategy that keeps none
MOST_NEW_NODES = 1000


@dataclass
class SSRM(Strategy):
    """Structural-shift risk mitigation, around any gradient strategy: keep old nodes' hidden states
    on the previous graph close, in MMD, to theirs on today's graph and to the new nodes'."""

    inner: Strategy
    shift_weight: float = 0.5
    task_weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(0, "shift_weight", "task_weight")
        require(
            not self.inner.has_model,
            f"SSRM needs a graph backbone, and {type(self.inner).__name__} brings its own model",
        )

    def before_task(self, model: Backbone, task: Task) -> None:
        self.inner.state = self.state.setdefault("inner", {})
        memory = self.inner.memory or self.memory  # before the inner strategy adds today's nodes
        self.inner.before_task(model, task)
        self.terms: list[tuple[float, Probe]] = []
        if memory is None:
            return
        old_degree = task.previous_graph.degree()
        if self.shift_weight and not torch.equal(
            task.graph.degree()[: len(old_degree)], old_degree
        ):
            self.terms.append((self.shift_weight, task.probe(memory.nodes)))
        if self.task_weight:
            new = task.examples[task.random(len(task.examples)).argsort()[:MOST_NEW_NODES]]
            self.terms.append((self.task_weight, task.probe(new.nodes)))
        if self.terms:
            self.before = task.probe(memory.nodes, previous=True)

    def loss(self, step: Step, task_loss: Tensor) -> Tensor:
        loss = self.inner.loss(step, task_loss)
        for weight, probe in self.terms:
            distance = mmd2(step.hidden(self.before), step.hidden(probe), kernel="laplacian")
            loss = loss.add(distance, alpha=weight)
        return loss

    def update(self, step: Step) -> Tensor:
        return self.inner.take_step(step)

    def after_task(self, model: Backbone, task: Task) -> None:
        self.inner.after_task(model, task)
        if self.inner.memory is None:
            self.remember(choose(task, OWN_BUDGET, "random"))

    def stored_bytes(self, row_bytes: int) -> int:
        self.inner.state = self.state.get("inner", {})
        own = super().stored_bytes(row_bytes) - tensor_bytes(self.inner.state)
        return own + self.inner.stored_bytes(row_bytes)

    def settings(self) -> dict[str, Any]:
        own = {"shift_weight": self.shift_weight, "task_weight": self.task_weight}
        return self.inner.settings() | own

    def fresh(self) -> SSRM:
        return replace(self, inner=self.inner.fresh())

    @property
    def capturable(self) -> bool:  # type: ignore[override]
        return self.inner.capturable
