"""The built-in backbones."""

from typing import NamedTuple

from torch import Tensor, nn

from cgl_ext.nn.backbone import Architecture, Backbone, Outputs, split_hidden
from cgl_ext.nn.conv import Dense, GCNConv, GINConv, Input, Propagated, SAGEConv, product
from cgl_ext.nn.field import Field, View, whole
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.mlp import mlp

Conv = GCNConv | SAGEConv | GINConv


class Constants(NamedTuple):
    field: Field
    x: Input
    probed_x: Tensor | None = None


class Layers(Backbone):
    """A stack of graph layers with ReLU between them."""

    graph_head = True

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.hops = shape.layers - 1
        widths = [shape.features, *[shape.hidden] * self.hops, shape.classes]
        self.stack = [
            self.layer(widths[i], widths[i + 1], "relu" if i < self.hops else None, shape)
            for i in range(shape.layers)
        ]
        self.layers = nn.ModuleList(self.stack)  # registers them; the list is quicker to index

    def layer(self, width: int, out: int, activation: str | None, shape: Architecture) -> Conv:
        raise NotImplementedError

    def output_layer(self) -> nn.Module:
        return self.stack[-1]

    def constants(self, field: Field) -> Constants:
        x = field.features()
        if isinstance(x, Tensor):
            return Constants(field, self.stack[0].propagate(x, field.blocks[0]))
        return Constants(field, x)

    def forward(self, constants: Constants) -> Outputs:
        field, h = constants.field, constants.x
        for layer, block in zip(self.stack, field.blocks, strict=False):
            h = layer.forward(h, block)
        assert isinstance(h, Tensor)
        head, probed = split_hidden(field, h)
        return Outputs(None if head is None else self.stack[-1](head, field.head), probed)

    def first_layer(self, view: View) -> Tensor:
        field = Field([], [view], 1, False, whole)
        last = [part for part in self.stack[0].modules() if getattr(part, "activation", None)][-1]
        last.activation = None  # type: ignore[assignment]
        try:
            return self.stack[0](self.constants(field).x, field.blocks[0])
        finally:
            last.activation = "relu"  # type: ignore[assignment]


class GCN(Layers):
    """Kipf and Welling's graph convolutional network."""

    def layer(self, width: int, out: int, activation: str | None, shape: Architecture) -> Conv:
        return GCNConv(width, out, norm=shape.norm, bias=shape.bias, activation=activation)

    def constants(self, field: Field) -> Constants:
        constants = super().constants(field)
        if self.hops == 1 and isinstance(constants.x, Propagated) and field.probed is not None:
            return constants._replace(probed_x=constants.x.neighbours[field.probed])
        return constants

    def forward(self, constants: Constants) -> Outputs:
        field, x, probed_x = constants
        if self.hops > 1 or not isinstance(x, Propagated):
            return super().forward(constants)
        # Both weights act on the same rows, so the hidden layer need never be stored whole.
        first, last = self.stack
        assert isinstance(first, GCNConv) and isinstance(last, GCNConv)
        logits = None
        if field.head is not None:
            rows = x.neighbours[: field.head_rows]
            logits = last.spread(mlp(rows, first.weight, first.bias, last.weight), field.head)
        return Outputs(logits, None if probed_x is None else first.affine(probed_x))


class SAGE(Layers):
    """GraphSAGE with mean aggregation."""

    def layer(self, width: int, out: int, activation: str | None, shape: Architecture) -> Conv:
        return SAGEConv(width, out, bias=shape.bias, activation=activation)


class GIN(Layers):
    """The graph isomorphism network, with epsilon fixed at 0."""

    def layer(self, width: int, out: int, activation: str | None, shape: Architecture) -> Conv:
        return GINConv(width, out, hidden=shape.hidden, bias=shape.bias, activation=activation)

    def output_layer(self) -> nn.Module:
        return self.stack[-1].get_submodule("outer")


class SGC(Backbone):
    """A linear classifier on features aggregated `layers` times. Its hidden state is its logits."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.hops, self.norm = shape.layers, shape.norm
        self.output = Dense(shape.features, shape.classes, shape.bias)

    def output_layer(self) -> nn.Module:
        return self.output

    def constants(self, field: Field) -> Constants:
        x = field.features()
        return Constants(
            field, Propagated(self.propagate(x, field)) if isinstance(x, Tensor) else x
        )

    def propagate(self, x: Tensor, field: Field) -> Tensor:
        for block in field.blocks:
            x = gcn_aggregate(x, block, norm=self.norm)
        return x

    def forward(self, constants: Constants) -> Outputs:
        field, x, _ = constants
        if isinstance(x, Propagated):
            logits = self.output.affine(x.neighbours)
        else:
            logits = self.output.finish(self.propagate(product(x, self.output.weight), field))
        return Outputs(*split_hidden(field, logits))


BACKBONES: dict[str, type[GCN | SGC | SAGE | GIN]] = {
    "gcn": GCN,
    "sgc": SGC,
    "sage": SAGE,
    "gin": GIN,
}
