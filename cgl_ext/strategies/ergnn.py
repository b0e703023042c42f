from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.samplers import SamplerName, Space, choose
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Batch, Task


@dataclass
class ERGNN(Strategy):
    """Experience replay: store `budget` nodes a class and replay them without their edges."""

    budget: int = 10
    sampler: SamplerName = "coverage"
    space: Space = "features"
    radius: float | None = None
    variant: Literal["default", "cglb"] = "default"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(0, "budget", "radius")

    def before_task(self, model: Backbone, task: Task) -> None:
        if self.variant == "cglb":
            self.store(task)
        self.replay: Batch | None = None
        memory = self.memory
        if memory is None or task.index == 0:
            return
        b = len(memory) / (len(memory) + len(task.examples))
        in_turn = self.variant == "cglb" and task.scenario == "task"
        # In turn means loss = b * loss + (1 - b) * replay, once for each old task.
        memory = memory[memory.tasks < task.index] if in_turn else memory
        self.task_weight = b**task.index if in_turn else b
        self.replay = task.batch(memory, edges="none")
        self.replay.weights *= 1 - b
        if in_turn:
            self.replay.weights *= task.index * b ** (task.index - 1 - memory.tasks.double())

    def loss(self, step: Step, task_loss: Tensor) -> Tensor:
        if self.replay is None:
            return task_loss
        return step.cross_entropy(self.replay).add(task_loss, alpha=self.task_weight)

    def after_task(self, model: Backbone, task: Task) -> None:
        if self.variant == "default":
            self.store(task)

    def store(self, task: Task) -> None:
        self.remember(choose(task, self.budget, self.sampler, self.space, self.radius))
