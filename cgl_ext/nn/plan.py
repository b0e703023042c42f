"""What the steps of one task evaluate, and the forward passes that are prepared for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Backbone, Outputs, Weights
from cgl_ext.nn.field import Cut, View, whole
from cgl_ext.ops.cross_entropy import cross_entropy


@dataclass(eq=False)
class Probe:
    """Nodes whose hidden states steps may ask for."""

    view: View


@dataclass(eq=False)
class Targets:
    """Labelled nodes whose logits and loss steps may ask for."""

    view: View
    labels: Tensor
    weights: Tensor  # The weight of each node in the loss.
    mask: Tensor | None  # In the task scenario, [nodes, classes]: each node's own task's classes.

    def loss(self, logits: Tensor, weights: Tensor | None = None) -> Tensor:
        """The weighted sum of the nodes' cross-entropies."""
        weights = self.weights if weights is None else weights
        return cross_entropy(logits, self.labels, weights, self.mask)


type Part = Targets | Probe


class Pass:
    """One forward pass for several parts, prepared once. The first `apart` of the targets share no
    hidden row with a probe, so that each one's gradient can be told from the rest."""

    def __init__(
        self, model: Backbone, parts: Sequence[Part], cut: Cut = whole, apart: int = 0
    ) -> None:
        self.model = model
        self.targets = [part for part in parts if isinstance(part, Targets)]
        self.probes = [part for part in parts if isinstance(part, Probe)]
        views = [part.view for part in self.targets], [part.view for part in self.probes]
        self.field = model.field(*views, cut=cut, apart=apart, trains=True)
        self.constants = model.constants(self.field)

    def run(self, weights: Weights | None = None) -> dict[Any, Tensor]:
        """The logits of each of the targets, and the hidden states of each probe and of the tuple
        of all probes. They are at other `weights` than the model's own if those are given."""
        outputs: Outputs
        if weights is None:
            outputs = self.model(self.constants)
        else:
            outputs = torch.func.functional_call(self.model, weights, (self.constants,))
        found: dict[Any, Any] = {tuple(self.probes): outputs.hidden}
        return found | _split(self.targets, outputs.logits) | _split(self.probes, outputs.hidden)


def _split(parts: Sequence[Part], rows: Tensor | None) -> dict[Part, Tensor]:
    if rows is None or len(parts) == 1:
        return {} if rows is None else {parts[0]: rows}
    return dict(zip(parts, rows.split([len(part.view.rows) for part in parts]), strict=True))


class ForwardPlan:
    """The parts that a strategy has declared. Those declared before the first step share one pass,
    unless they are `separate`; any other part has a pass of its own."""

    def __init__(self, model: Backbone) -> None:
        self.model = model
        self.shared: list[Part] = []
        self.separate: list[Part] = []
        self.started = False
        self._passes: dict[Part, Pass] = {}

    def add(self, part: Part, separate: bool = False) -> None:
        """Declare a part."""
        if not separate:
            self.share([*self.shared, part])
        elif not self.started:
            self.separate.append(part)

    def share(self, parts: Sequence[Part]) -> None:
        """Make `parts` the shared ones, unless the steps have started."""
        if not self.started:
            self.shared, self._passes = list(parts), {}

    def pass_of(self, part: Part) -> Pass:
        """The pass that computes `part`, which is prepared when it is first asked for."""
        if part not in self._passes:
            parts = self.shared if part in self.shared else [part]
            self._passes |= dict.fromkeys(parts, Pass(self.model, parts))
        return self._passes[part]
