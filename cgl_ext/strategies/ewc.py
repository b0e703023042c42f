from dataclasses import dataclass

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.quadratic import Quadratic, squared_gradients
from cgl_ext.strategies.task import Task


@dataclass
class EWC(Quadratic):
    """Elastic weight consolidation: hold each weight near its value after each old task, in
    proportion to the squared gradient of that task's loss there."""

    strength: float = 1e4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(0, "strength")

    def after_task(self, model: Backbone, task: Task) -> None:
        fisher = squared_gradients(task.loss(), model)
        self.add_penalty({name: self.strength * f for name, f in fisher.items()}, model)
