"""What the training loop needs of a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from cgl_ext.nn.field import Cut, Field, View, whole
from cgl_ext.nn.first_layer import FirstLayer, Head

Weights = dict[str, Tensor]  # The keys are the parameters' names.


@dataclass(frozen=True)
class Architecture:
    """The settings from which a backbone is built."""

    features: int
    classes: int
    hidden: int = 256
    layers: int = 2
    norm: Literal["sym", "mean", "sum"] = "sym"
    bias: bool = True
    dropout: float = 0.0


class Outputs(NamedTuple):
    logits: Tensor | None  # It has a row for each node of the output views.
    hidden: Tensor | None  # The last hidden layer, with a row for each node of the probes.


def padded(tensor: Tensor, width: int, value: float = 0.0) -> Tensor:
    """`tensor` with its last axis extended to `width`."""
    return nn.functional.pad(tensor, (0, width - tensor.shape[-1]), value=value)


def grown(old: Weights, weights: Weights, value: float = 0.0) -> Weights:
    """A tensor shaped like each of `weights`: the old one, padded with `value` if the weight has
    grown, or all `value` if there is none."""

    def fitted(tensor: Tensor | None, weight: Tensor) -> Tensor:
        if tensor is None:
            return torch.full_like(weight, value)
        return tensor if tensor.shape == weight.shape else padded(tensor, weight.shape[-1], value)

    return {name: fitted(old.get(name), weight) for name, weight in weights.items()}


class Backbone(nn.Module):
    """A node classifier whose output layer grows, computed on receptive fields.

    A subclass sets `hops` and writes `output_layer`, `constants` and `forward`. `constants` does
    once for a `Field` whatever needs no weight, and `forward` takes its result at every step.
    """

    hops: int  # The aggregations between the features and the last hidden layer.
    graph_head: bool = False  # Whether the output layer aggregates once more.
    dropout: float = 0.0
    generator: torch.Generator | None = None  # It draws the dropped units while the model trains.

    def output_layer(self) -> nn.Module:
        """The module all of whose parameters have one entry a class on their last axis."""
        raise NotImplementedError

    def constants(self, field: Field) -> Any:
        """The input of `forward` for a field."""
        raise NotImplementedError

    def forward(self, constants: Any) -> Outputs:
        raise NotImplementedError

    def first_layers(self, constants: Any) -> list[FirstLayer]:
        """The parts of `forward` that the loop may fuse with the optimiser's step."""
        return []

    def head(self, constants: Any) -> Head | None:
        """The rest of `forward`, if it is no more than a `Head`."""
        return None

    def field(
        self,
        outputs: Sequence[View],
        probes: Sequence[View] = (),
        cut: Cut = whole,
        apart: int = 0,
        trains: bool = False,
    ) -> Field:
        """The receptive field of the logits of `outputs` and the hidden states of `probes`."""
        return Field(outputs, probes, self.hops, self.graph_head, cut, apart, trains)

    def prepare(self, outputs: Sequence[View], probes: Sequence[View] = ()) -> Any:
        """The constants of that field, for a pass that takes no gradient."""
        return self.constants(self.field(outputs, probes))

    @contextmanager
    def training_with(self, draws: torch.Generator) -> Iterator[None]:
        """Be in training mode, with dropout seeded from `draws`."""
        if self.dropout:
            seed = int(torch.randint(2**62, (), generator=draws))
            self.generator = torch.Generator(next(self.parameters()).device).manual_seed(seed)
        self.train()
        try:
            yield
        finally:
            self.eval().generator = None

    def dropped(self, hidden: Tensor) -> Tensor:
        """`hidden` after dropout, while the model trains."""
        if not (self.dropout and self.training):
            return hidden
        kept = torch.empty_like(hidden).bernoulli_(1 - self.dropout, generator=self.generator)
        return hidden * kept.div_(1 - self.dropout)

    def first_layer(self, view: View) -> Tensor:
        """The first layer's output before its ReLU; the hidden state where it is not exposed."""
        return self(self.prepare([], [view])).hidden

    def weights(self) -> Weights:
        """The trainable parameters."""
        return {name: p for name, p in self.named_parameters() if p.requires_grad}

    def grow(self, classes: int) -> None:
        """Widen the output layer. New classes start at zero."""
        for layer in self.output_layer().modules():
            for name, old in list(layer.named_parameters(recurse=False)):
                new = nn.Parameter(padded(old.detach(), classes), old.requires_grad)
                setattr(layer, name, new)


def split_hidden(field: Field, hidden: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """The rows of the last hidden layer that feed the logits, and those of the probes."""
    probed = None if field.probed is None else hidden.index_select(0, field.probed)
    if not field.head_rows:
        return None, probed
    return hidden if len(hidden) == field.head_rows else hidden[: field.head_rows], probed
