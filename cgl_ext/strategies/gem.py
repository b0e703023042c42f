from dataclasses import dataclass

from cgl_ext.nn.backbone import Backbone, Weights
from cgl_ext.ops.projection import project_gradients
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.examples import ranks_in_class
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task

RIDGE = 1e-3


@dataclass
class GEM(Strategy):
    """Gradient episodic memory: project a gradient that would raise the loss on an old task's
    stored nodes, which are seen with their edges."""

    margin: float = 0.5
    memories: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(0, "margin")
        self.at_least(1, "memories")

    def before_task(self, model: Backbone, task: Task) -> None:
        memory = self.memory or task.examples[:0]
        self.old = [task.batch(memory[memory.tasks == t], separate=True) for t in range(task.index)]

    def adjust_gradients(self, step: Step, gradients: Weights) -> None:
        if self.old:
            old = [list(step.gradients(step.cross_entropy(batch)).values()) for batch in self.old]
            project_gradients(list(gradients.values()), old, self.margin, RIDGE)

    def after_task(self, model: Backbone, task: Task) -> None:
        keys = task.random(len(task.examples))
        in_turn = (ranks_in_class(task.examples.labels, keys) + keys).argsort()
        self.remember(task.examples[in_turn[: self.memories]])
