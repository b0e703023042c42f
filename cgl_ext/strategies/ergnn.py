from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.samplers import SamplerName, Space, store
from cgl_ext.strategies.task import Task


@dataclass
class ERGNN(Strategy):
    """Experience replay: store `budget` nodes a class and replay them without their edges."""

    budget: NonNegativeInt = 10
    sampler: SamplerName = "coverage"
    space: Space = "features"
    radius: NonNegativeFloat | None = None
    variant: Literal["default", "cglb"] = "default"

    def before_task(self, model: Backbone, task: Task) -> None:
        if self.variant == "cglb":
            self.store(task)
        memory = self.memory
        if memory is None or task.index == 0:
            return
        b = len(memory) / (len(memory) + len(task.examples))
        in_turn = self.variant == "cglb" and task.scenario == "task"
        # In turn means loss = b * loss + (1 - b) * replay, once for each old task.
        memory = memory[memory.tasks < task.index] if in_turn else memory
        if not len(memory):
            return
        tasks, turn = memory.tasks.unique(return_inverse=True)
        task.main.weights *= b ** len(tasks) if in_turn else b
        replay = task.batch(memory, edges="none")
        replay.weights *= 1 - b
        if in_turn:
            replay.weights *= len(tasks) * b ** (len(tasks) - 1 - turn.double())
        task.add_loss("replay", replay)

    def after_task(self, model: Backbone, task: Task) -> None:
        if self.variant == "default":
            self.store(task)

    def store(self, task: Task) -> None:
        store(self.buffer, task, self.budget, self.sampler, self.space, self.radius)
