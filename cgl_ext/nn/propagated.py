"""PDGNN: a perceptron on propagated features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cgl_ext.features import SparseRows
from cgl_ext.nn.backbone import Architecture, Backbone, Outputs, split_hidden
from cgl_ext.nn.conv import Dense
from cgl_ext.nn.convolution import product
from cgl_ext.nn.field import Field
from cgl_ext.nn.first_layer import FirstLayer, Head, matrix_of
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.first_layer import SparseInputs
from cgl_ext.ops.mlp import DenseInputs
from cgl_ext.ops.perceptron import Inputs

RESTART = 0.05


class Constants(NamedTuple):
    field: Field
    x: SparseRows | FirstLayer


def propagate(x: Tensor, field: Field) -> Tensor:
    """H <- 0.95 ÂH + 0.05 X on each of the field's blocks, from H = X."""
    h = x
    for block in field.blocks:
        # The sources of a single view begin with its rows.
        x = x[: len(block.rows)] if len(field.inputs) == 1 else x.index_select(0, block.own)
        h = gcn_aggregate(h, block).lerp_(x, RESTART)
    return h


def mixes(field: Field) -> list[SparseRows]:
    """The same two steps as matrices. The first passes on the rows of X that the second adds."""
    first, second = field.blocks
    near, far = (matrix_of(block, "sym", True, field.dtype) for block in field.blocks)
    near.values.mul_(1 - RESTART)[near.offsets[:-1]] += RESTART
    passed_on = SparseRows.selecting(first.own[second.own], field.dtype, near.width)
    restart = torch.arange(len(far), device=far.offsets.device) + len(near)
    far.values.mul_(1 - RESTART)
    return [
        SparseRows.concatenate([near, passed_on]),
        far.with_entries(restart, RESTART, len(near) + len(far)),
    ]


class PropagatedMLP(Backbone):
    """A perceptron on features propagated twice. Sparse features are multiplied by the first weight
    before they are propagated, which would fill them in."""

    hops = 2

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.dropout = shape.dropout
        self.first = Dense(shape.features, shape.hidden, shape.bias, "relu")
        self.output = Dense(shape.hidden, shape.classes, shape.bias)

    def output_layer(self) -> nn.Module:
        return self.output

    def constants(self, field: Field) -> Constants:
        sparse = field.prefers_sparse()
        if sparse and not field.trains:
            return Constants(field, field.sparse())
        # Dropout comes between the two products, so it needs every hidden row handed out.
        apart = self.dropout and field.trains
        every = torch.arange(field.hidden_rows, device=field.blocks[0].device)
        probed = every if apart else field.probed
        inputs: Inputs
        if sparse:
            inputs = SparseInputs(*field.factors(mixes(field)), probed)
        else:
            inputs = DenseInputs(propagate(field.dense(), field), probed)
        return Constants(field, FirstLayer(inputs, self.first, None if apart else self.output))

    def first_layers(self, constants: Constants) -> list[FirstLayer]:
        return [constants.x] if isinstance(constants.x, FirstLayer) else []

    def head(self, constants: Constants) -> Head | None:
        field = constants.field
        rows = torch.arange(field.head_rows, device=field.blocks[0].device)
        matrix = SparseRows.selecting(rows, field.dtype, field.hidden_rows)
        return None if self.dropout else Head(matrix, self.output.bias)

    def forward(self, constants: Constants) -> Outputs:
        field, x = constants
        if isinstance(x, SparseRows):
            out, hidden = None, self.first.finish(propagate(product(x, self.first.weight), field))
        else:
            out, hidden = x()  # type: ignore[assignment]
        if out is not None:
            logits = out[: field.head_rows] + (0 if self.output.bias is None else self.output.bias)
            return Outputs(logits if field.head_rows else None, hidden)
        head, probed = split_hidden(field, hidden)
        return Outputs(None if head is None else self.output.affine(self.dropped(head)), probed)
