"""What the training loop needs of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from cgl_ext.nn.field import Cut, Field, View, whole

Weights = dict[str, Tensor]  # by parameter name


@dataclass(frozen=True)
class Architecture:
    """The settings from which a backbone is built."""

    features: int
    classes: int
    hidden: int = 256
    layers: int = 2
    norm: Literal["sym", "mean", "sum"] = "sym"
    bias: bool = True


class Outputs(NamedTuple):
    logits: Tensor | None  # a row for each node of the output views
    hidden: Tensor | None  # the last hidden layer, a row for each node of the probes


def padded(tensor: Tensor, width: int, value: float = 0.0) -> Tensor:
    """`tensor` with its last axis extended to `width`."""
    return nn.functional.pad(tensor, (0, width - tensor.shape[-1]), value=value)


def grown(old: Weights, weights: Weights, value: float = 0.0) -> Weights:
    """Tensors that were shaped like earlier weights, padded to the shapes of `weights`."""
    return {
        name: old[name] if old[name].shape == w.shape else padded(old[name], w.shape[-1], value)
        for name, w in weights.items()
    }


class Backbone(nn.Module):
    """A node classifier whose output layer grows, computed on receptive fields.

    `prepare` does once whatever needs no weight; `forward` takes its result at every step.
    """

    hops: int  # aggregations between the features and the last hidden layer
    graph_head: bool = False  # whether the output layer aggregates once more

    def output_layer(self) -> nn.Module:
        """The module all of whose parameters have one entry a class on their last axis."""
        raise NotImplementedError

    def constants(self, field: Field) -> Any:
        """The input of `forward` for a field."""
        raise NotImplementedError

    def forward(self, constants: Any) -> Outputs:
        raise NotImplementedError

    def prepare(
        self, outputs: Sequence[View], probes: Sequence[View] = (), sample: Cut = whole
    ) -> Any:
        """The constants for the logits of `outputs` and the hidden states of `probes`."""
        return self.constants(Field(outputs, probes, self.hops, self.graph_head, sample))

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
