"""What EWC, MAS and TWP share: a quadratic pull towards earlier weights."""

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Backbone, Weights, grown
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.objective import Penalty
from cgl_ext.strategies.step import gradients_of
from cgl_ext.strategies.task import Task


def squared_gradients(value: Tensor, model: Backbone, factor: float) -> Weights:
    """`factor` times the square of the gradient of `value`, for each weight."""
    gradients = gradients_of(value, model.weights())
    return {name: (g * factor).mul_(g) for name, g in gradients.items()}


class Quadratic(Strategy):
    """Penalises `sum(importance * (w - anchor) ** 2)`, both kept in the state."""

    @property
    def penalty(self) -> Penalty:
        return Penalty(self.state.get("importance", {}), self.state.get("anchor", {}))

    def before_task(self, model: Backbone, task: Task) -> None:
        if "importance" in self.state:
            self.state |= {
                part: grown(self.state[part], model.weights()) for part in Penalty._fields
            }
            task.objective.penalize(self.penalty)

    @torch.no_grad()
    def add_penalty(self, importance: Weights, model: Backbone) -> None:
        """Add a quadratic around the present weights."""
        first = "importance" not in self.state
        anchor = {name: w.clone() if first else w for name, w in model.weights().items()}
        self.state |= self.penalty.plus(Penalty(importance, anchor))._asdict()
