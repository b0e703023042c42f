"""A model's first layer on a field's constant inputs, which the training loop can take over."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cgl_ext.features import SparseRows, offsets_of
from cgl_ext.graph import Block
from cgl_ext.ops.perceptron import Inputs, LayerOutputs, perceptron


@dataclass(eq=False)
class FirstLayer:
    """`inputs` with the modules that hold its weights: the weight and bias of `first`, and
    the weight of `second`. A call reads them anew, so that `functional_call` can swap them."""

    inputs: Inputs
    first: nn.Module
    second: nn.Module | None = None
    known: LayerOutputs | None = None  # The loop sets this for a call whose outputs it has.

    def weights(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return self.first.weight, self.first.bias, self.second and self.second.weight  # type: ignore[return-value]

    def __call__(self) -> LayerOutputs:
        return self.known or perceptron(self.inputs, *self.weights())


class Head(NamedTuple):
    """All that follows a model's only `FirstLayer`: the logits are `matrix @ out + bias`."""

    matrix: SparseRows
    bias: Tensor | None


def matrix_of(block: Block, norm: str, self_loops: bool, dtype: torch.dtype) -> SparseRows:
    """The matrix that `gcn_aggregate` applies for a block. A row starts with its self loop."""
    start, length, columns = block.incoming.start, block.incoming.length, block.incoming.columns
    power = {"sym": -0.5, "mean": -1.0, "sum": 0.0}[norm]

    def scale(degree: Tensor) -> Tensor:
        return (degree.to(dtype) + self_loops).pow_(power).nan_to_num_(posinf=0)

    of_rows = scale(block.row_degree)
    of_edges = of_rows if block.gain is None else of_rows * block.gain.to(dtype)
    values = of_edges.repeat_interleave(length, output_size=len(columns))
    values.index_copy_(0, start, of_rows * self_loops)
    if norm == "sym":
        values *= scale(block.source_degree).index_select(0, columns)
    return SparseRows(offsets_of(length), columns, values, len(block.sources))
