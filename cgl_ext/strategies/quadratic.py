"""What EWC, MAS and TWP share: a quadratic pull towards earlier weights."""

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Backbone, Weights, grown
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.step import gradients_of
from cgl_ext.strategies.task import Task


def squared_gradients(value: Tensor, model: Backbone) -> Weights:
    return {name: g.square() for name, g in gradients_of(value, model.weights()).items()}


class Quadratic(Strategy):
    """Penalises `sum(importance * (w - anchor) ** 2)`, both kept in the state."""

    def before_task(self, model: Backbone, task: Task) -> None:
        if self.state:
            for part in ("importance", "anchor"):
                self.state[part] = grown(self.state[part], model.weights())
            task.penalize(self.state["importance"], self.state["anchor"])

    @torch.no_grad()
    def add_penalty(self, importance: Weights, model: Backbone) -> None:
        """Add a quadratic around the present weights. A sum of quadratics is one quadratic, around
        their importance-weighted mean, so a step's cost does not grow with the tasks."""
        totals, anchors = (self.state.setdefault(part, {}) for part in ("importance", "anchor"))
        for name, weight in model.weights().items():
            totals[name] = importance[name] + totals.get(name, 0)
            share = torch.where(totals[name] > 0, importance[name] / totals[name], 0)
            anchors[name] = anchors.get(name, weight).lerp(weight, share)
