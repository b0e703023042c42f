from dataclasses import dataclass

from pydantic import NonNegativeFloat

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.quadratic import Quadratic, squared_gradients
from cgl_ext.strategies.task import Task


@dataclass
class EWC(Quadratic):
    """Elastic weight consolidation: hold each weight near its value after each old task, in
    proportion to the squared gradient of that task's loss there."""

    strength: NonNegativeFloat = 1e4

    def after_task(self, model: Backbone, task: Task) -> None:
        self.add_penalty(squared_gradients(task.loss(), model, self.strength), model)
