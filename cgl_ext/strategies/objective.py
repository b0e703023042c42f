"""What a task's steps minimise: a sum to which any number of strategies can add."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Weights
from cgl_ext.nn.plan import Targets

type Term = Targets | Callable[[Any], Tensor]  # A batch's cross-entropy, or a function of the step.


class Penalty(NamedTuple):
    """`sum(importance * (w - anchor) ** 2)` over the weights that it names."""

    importance: Weights
    anchor: Weights

    @torch.no_grad()
    def plus(self, other: Penalty) -> Penalty:
        """A sum of quadratics is one quadratic around their importance-weighted mean, up to a
        constant. So a step costs the same however many penalties there are."""
        total = Penalty(other.importance | self.importance, other.anchor | self.anchor)
        for name in self.importance.keys() & other.importance.keys():
            total.importance[name] = self.importance[name] + other.importance[name]
            share = (other.importance[name] / total.importance[name]).nan_to_num_(0)
            total.anchor[name] = torch.lerp(self.anchor[name], other.anchor[name], share, out=share)
        return total


@dataclass(eq=False)
class Objective:
    """The cross-entropy of `main`, plus each of the `terms`, plus the `penalty`."""

    main: Targets
    terms: dict[str, Term] = field(default_factory=dict)
    penalty: Penalty = field(default_factory=lambda: Penalty({}, {}))
    tensors: Weights = field(default_factory=dict)  # The strategy's own trainable tensors.

    def penalize(self, penalty: Penalty) -> None:
        """Add a penalty, whose tensors must not change from now on."""
        self.penalty = self.penalty.plus(penalty)
