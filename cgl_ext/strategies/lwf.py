from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task


@dataclass
class LwF(Strategy):
    """Learning without Forgetting: distil the previous model's outputs on the old classes."""

    weight: NonNegativeFloat = 1.0
    temperature: PositiveFloat = 2.0

    def before_task(self, model: Backbone, task: Task) -> None:
        self.old = task.num_old_classes
        if self.old:
            with torch.no_grad():
                self.targets = self.softened(task.logits()).exp().T

    def loss(self, step: Step, task_loss: Tensor) -> Tensor:
        if not self.old:
            return task_loss
        agreement = (step.select(self.targets).T * self.softened(step.logits())).sum(0).mean()
        return task_loss - self.weight * agreement

    def softened(self, logits: Tensor) -> Tensor:
        """Log-probabilities, [old classes, examples]: torch is far quicker along the long axis."""
        return (logits[:, : self.old].T.contiguous() / self.temperature).log_softmax(0)
