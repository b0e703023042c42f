"""The built-in backbones."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cgl_ext._errors import require
from cgl_ext.features import SparseRows
from cgl_ext.nn.backbone import Architecture, Backbone, Outputs, split_hidden
from cgl_ext.nn.conv import Dense, GCNConv, GINConv, Input, Propagated, SAGEConv
from cgl_ext.nn.convolution import product
from cgl_ext.nn.field import Field, View
from cgl_ext.nn.first_layer import FirstLayer, Head, matrix_of
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.first_layer import SparseInputs
from cgl_ext.ops.mlp import DenseInputs

type Conv = GCNConv | SAGEConv | GINConv


class Constants(NamedTuple):
    """A field, with the first layer's input: as it is, or already bound to that layer."""

    field: Field
    x: Input | list[FirstLayer]


def sparse_inputs(field: Field, conv: GCNConv, probed: Tensor | None) -> SparseInputs:
    """The inputs of a convolution that is the first layer."""
    matrix = matrix_of(field.blocks[0], conv.norm, conv.self_loops, field.dtype)
    return SparseInputs(*field.factors([matrix]), probed, rectified=conv.activation is not None)


def every_row(field: Field) -> Tensor:
    """The numbers of all rows of the first layer's output."""
    return torch.arange(len(field.blocks[0].rows), device=field.blocks[0].device)


class Layers(Backbone):
    """A stack of graph layers with ReLU between them."""

    graph_head = True

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.hops, self.dropout = shape.layers - 1, shape.dropout
        widths = [shape.features, *[shape.hidden] * self.hops, shape.classes]
        self.stack: list[Any] = [
            self.layer(widths[i], widths[i + 1], "relu" if i < self.hops else None, shape)
            for i in range(shape.layers)
        ]
        self.layers = nn.ModuleList(self.stack)  # This registers them. A list is quicker to index.

    def layer(self, width: int, out: int, activation: str | None, shape: Architecture) -> Conv:
        raise NotImplementedError

    def bind(self, field: Field) -> list[FirstLayer]:
        """The parts of the first layer that read sparse features."""
        raise NotImplementedError

    def finish_first(self, *parts: Tensor) -> Tensor:
        """The first layer's output, from those of its bound parts."""
        return parts[0]

    def output_layer(self) -> nn.Module:
        return self.stack[-1]

    def first_layers(self, constants: Constants) -> list[FirstLayer]:
        return constants.x if isinstance(constants.x, list) else []

    def constants(self, field: Field) -> Constants:
        if field.trains and field.prefers_sparse():
            return Constants(field, self.bind(field))
        return Constants(field, self._unbound(field))

    def forward(self, constants: Constants) -> Outputs:
        field, x = constants
        if isinstance(x, list):
            h = self.finish_first(*(layer().probed for layer in x))  # type: ignore[arg-type]
        else:
            h = self.stack[0].forward(x, field.blocks[0])
        for layer, block in zip(self.stack[1:], field.blocks[1:], strict=False):
            h = layer.forward(self.dropped(h), block)
        head, probed = split_hidden(field, h)
        logits = None if head is None else self.stack[-1](self.dropped(head), field.head)
        return Outputs(logits, probed)

    def first_layer(self, view: View) -> Tensor:
        field = Field([], [view], 1, False)
        last = [part for part in self.stack[0].modules() if getattr(part, "activation", None)][-1]
        last.activation = None
        try:
            return self.stack[0](self._unbound(field), field.blocks[0])
        finally:
            last.activation = "relu"

    def _unbound(self, field: Field) -> Input:
        if field.prefers_sparse():
            return field.sparse()
        return self.stack[0].propagate(field.dense(), field.blocks[0])


class GCN(Layers):
    """Kipf and Welling's graph convolutional network. With two layers and no dropout both weights
    act on the same rows, so one op applies them, and the hidden layer is never handed out whole."""

    def layer(self, width: int, out: int, activation: str | None, shape: Architecture) -> Conv:
        return GCNConv(width, out, norm=shape.norm, bias=shape.bias, activation=activation)

    def bind(self, field: Field) -> list[FirstLayer]:
        first, last = self.stack[0], self.stack[-1]
        if self._is_perceptron(field):
            return [FirstLayer(sparse_inputs(field, first, field.probed), first, last)]
        return [FirstLayer(sparse_inputs(field, first, every_row(field)), first)]

    def constants(self, field: Field) -> Constants:
        constants = super().constants(field)
        if isinstance(constants.x, Propagated) and self._is_perceptron(field):
            inputs = DenseInputs(constants.x.neighbours, field.probed)
            return Constants(field, [FirstLayer(inputs, *self.stack)])
        return constants

    def head(self, constants: Constants) -> Head | None:
        field, last = constants.field, self.stack[-1]
        if field.head is None or not self._is_perceptron(field):
            return None
        matrix = matrix_of(field.head, last.norm, last.self_loops, field.dtype)
        return Head(replace(matrix, width=field.hidden_rows), last.bias)

    def forward(self, constants: Constants) -> Outputs:
        field, x = constants
        if not (isinstance(x, list) and x[0].second):
            return super().forward(constants)
        out, probed = x[0]()
        assert out is not None
        out = out if len(out) == field.head_rows else out[: field.head_rows]
        return Outputs(self.stack[-1].spread(out, field.head), probed)

    def _is_perceptron(self, field: Field) -> bool:
        return self.hops == 1 and field.head is not None and not (self.dropout and field.trains)


class SAGE(Layers):
    """GraphSAGE with mean aggregation."""

    def layer(self, width: int, out: int, activation: str | None, shape: Architecture) -> Conv:
        return SAGEConv(width, out, bias=shape.bias, activation=activation)

    def bind(self, field: Field) -> list[FirstLayer]:
        first, block, rows = self.stack[0], field.blocks[0], every_row(field)
        own = SparseInputs(field.sparse()[block.own], [], rows, rectified=False)
        neighbours = sparse_inputs(field, first.neighbours, rows)
        return [FirstLayer(own, first.own), FirstLayer(neighbours, first.neighbours)]

    def finish_first(self, *parts: Tensor) -> Tensor:
        return torch.add(*parts).relu_()


class GIN(Layers):
    """The graph isomorphism network, with epsilon fixed at 0."""

    def layer(self, width: int, out: int, activation: str | None, shape: Architecture) -> Conv:
        return GINConv(width, out, hidden=shape.hidden, bias=shape.bias, activation=activation)

    def bind(self, field: Field) -> list[FirstLayer]:
        inner = self.stack[0].inner
        return [FirstLayer(sparse_inputs(field, inner, every_row(field)), inner)]

    def finish_first(self, *parts: Tensor) -> Tensor:
        return self.stack[0].outer.affine(parts[0])

    def output_layer(self) -> nn.Module:
        return self.stack[-1].outer


class SGC(Backbone):
    """A linear classifier on features aggregated `layers` times. Its hidden state is its logits."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        require(not shape.dropout, "sgc has no hidden layer to drop units from: leave dropout at 0")
        self.hops, self.norm = shape.layers, shape.norm
        self.output = Dense(shape.features, shape.classes, shape.bias)

    def output_layer(self) -> nn.Module:
        return self.output

    def constants(self, field: Field) -> Constants:
        # The product is so narrow that a conversion between the forms would never pay.
        if field.inputs[0].features.is_sparse:
            return Constants(field, field.sparse())
        return Constants(field, Propagated(self.propagate(field.dense(), field)))

    def propagate(self, x: Tensor, field: Field) -> Tensor:
        for block in field.blocks:
            x = gcn_aggregate(x, block, norm=self.norm)
        return x

    def forward(self, constants: Constants) -> Outputs:
        field, x = constants
        if isinstance(x, Propagated):
            logits = self.output.affine(x.neighbours)
        else:
            assert isinstance(x, SparseRows)
            logits = self.output.finish(self.propagate(product(x, self.output.weight), field))
        return Outputs(*split_hidden(field, logits))


BACKBONES: dict[str, type[GCN | SGC | SAGE | GIN]] = {
    "gcn": GCN,
    "sgc": SGC,
    "sage": SAGE,
    "gin": GIN,
}
