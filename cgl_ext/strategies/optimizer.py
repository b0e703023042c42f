"""Adam for a model that grows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Weights, grown
from cgl_ext.ops.adam import AdamSettings, AdamTensors, adam_step
from cgl_ext.strategies.objective import Penalty


class Adam:
    """`torch.optim.Adam`'s update as one fused pass, on a state that is a plain dict.

    It starts `state` if that is empty. Weights that are new or have grown get zero moments there.
    """

    def __init__(
        self, state: dict[str, Any], weights: Weights, lr: float, weight_decay: float = 0.0
    ) -> None:
        device = next(iter(weights.values())).device
        state.setdefault("count", torch.zeros((), dtype=torch.float64, device=device))
        for moment in ("mean", "square"):
            state[moment] = grown(state.get(moment, {}), weights)
        self.state, self.weights = state, weights
        self.settings = AdamSettings(state["count"], lr, weight_decay)

    def tensors(self, penalty: Penalty | None = None) -> dict[str, AdamTensors]:
        """What a step reads and writes for each weight."""
        importance, anchor = penalty or ({}, {})
        mean, square = self.state["mean"], self.state["square"]
        return {
            name: AdamTensors(
                w.detach(), mean[name], square[name], importance.get(name), anchor.get(name)
            )
            for name, w in self.weights.items()
        }

    def advance(self) -> AdamSettings:
        """Count a step, which `apply` and the fused kernels then take between them."""
        self.settings.count.add_(1)
        return self.settings

    def apply(self, tensors: Sequence[AdamTensors], gradients: Sequence[Tensor]) -> None:
        """Take the step that was counted last, on some of the weights."""
        adam_step(tensors, gradients, self.settings)

    def step(
        self, gradients: Weights, penalty: Penalty | None = None, scale: Tensor | None = None
    ) -> None:
        """Update all weights in place. `scale` is a float64 scalar on the gradients."""
        tensors = self.tensors(penalty)
        adam_step([*tensors.values()], [gradients[name] for name in tensors], self.advance(), scale)
