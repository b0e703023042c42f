from dataclasses import dataclass

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from cgl_ext.nn.backbone import Backbone
from cgl_ext.ops.projection import gem_coefficients
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.examples import ranks_in_class
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task

RIDGE = 1e-3


@dataclass
class GEM(Strategy):
    """Gradient episodic memory: project a gradient that would raise the loss on an old task's
    stored nodes, which are seen with their edges. Past `most_tasks`, a random one makes room."""

    margin: NonNegativeFloat = 0.5
    memories: PositiveInt = 100
    most_tasks: PositiveInt = 40

    def before_task(self, model: Backbone, task: Task) -> None:
        memory = self.memory or task.examples[:0]
        tasks = memory.tasks.unique()
        self.old = [task.batch(memory[memory.tasks == t], separate=True) for t in tasks]

    def update(self, step: Step) -> Tensor:
        return step.minimize_with(self.old, self.project) if self.old else step.minimize()

    def project(self, gram: Tensor) -> Tensor:
        return gem_coefficients(gram[:-1, :-1], gram[-1, :-1], self.margin, RIDGE)

    def after_task(self, model: Backbone, task: Task) -> None:
        keys = task.random(len(task.examples))
        in_turn = (ranks_in_class(task.examples.labels, keys) + keys).argsort()
        if (memory := self.memory) and len(self.old) >= self.most_tasks:
            tasks = memory.tasks.unique()
            kept = tasks[task.random(len(tasks)).argsort()[: self.most_tasks - 1]]
            self.buffer.keep((memory.tasks[:, None] == kept).any(1))
        self.remember(task.examples[in_turn[: self.memories]])
