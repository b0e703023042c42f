"""A new strategy: dark experience replay (Buzzega et al., 2020), with the stored nodes' edges.

From this folder: cgl run --strategy own_strategy:DarkReplay,own_strategy:DarkReplay+ssrm,bare
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cgl_ext import Step, Strategy, Task
from cgl_ext.nn import Backbone


@dataclass
class DarkReplay(Strategy):
    """Replay `budget` nodes a task, against both their labels and the logits they had then."""

    budget: int = 20
    weight: float = 0.1

    def before_task(self, model: Backbone, task: Task) -> None:
        self.replay = task.batch(self.memory) if self.memory else None

    def loss(self, step: Step, task_loss: Tensor) -> Tensor:
        if self.replay is None:
            return task_loss
        then = self.state["logits"]
        parts = zip(step.logits(self.replay).split([len(old) for old in then]), then, strict=True)
        drift = sum((now[:, : old.shape[1]] - old).square().mean() for now, old in parts)
        return task_loss + step.cross_entropy(self.replay) + self.weight * drift

    @torch.no_grad()
    def after_task(self, model: Backbone, task: Task) -> None:
        chosen = task.random(len(task.examples)).argsort()[: self.budget]
        self.remember(task.examples[chosen])
        self.state.setdefault("logits", []).append(task.logits()[chosen])
