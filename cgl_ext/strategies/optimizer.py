"""Adam for a model that grows."""

from typing import Any

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Weights, grown
from cgl_ext.ops.adam import adam_step


class Adam:
    """`torch.optim.Adam`'s update as one fused pass a weight, on a state that is a plain dict.

    It starts `state` if that is empty, and gives weights that have grown zero moments there.
    """

    def __init__(
        self, state: dict[str, Any], weights: Weights, lr: float, weight_decay: float = 0.0
    ) -> None:
        if not state:
            device = next(iter(weights.values())).device
            state["count"] = torch.zeros((), dtype=torch.float64, device=device)
            for moment in ("mean", "square"):
                state[moment] = {name: torch.zeros_like(w) for name, w in weights.items()}
        for moment in ("mean", "square"):
            state[moment] = grown(state[moment], weights)
        self.state, self.weights, self.lr, self.weight_decay = state, weights, lr, weight_decay

    def step(
        self,
        gradients: Weights,
        penalty: tuple[Weights, Weights] | None = None,
        scale: Tensor | None = None,
    ) -> None:
        """Update the weights in place. `penalty` is the importance and anchor of a quadratic, and
        `scale` a float64 scalar that multiplies the gradients."""
        count = self.state["count"].add_(1)
        importance, anchor = penalty or ({}, {})
        for name, weight in self.weights.items():
            adam_step(
                weight,
                gradients[name],
                self.state["mean"][name],
                self.state["square"][name],
                count,
                lr=self.lr,
                weight_decay=self.weight_decay,
                importance=importance.get(name),
                anchor=anchor.get(name),
                scale=scale,
            )
