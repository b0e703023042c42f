"""Graph layers. Each takes a `Graph`, or a `Block` and the rows of its sources."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cgl_ext._errors import require
from cgl_ext.features import SparseRows
from cgl_ext.graph import Block, Graph
from cgl_ext.nn.convolution import convolve, product
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.linear import linear


class Propagated(NamedTuple):
    """Constant input that a layer has aggregated ahead of time, one row an output."""

    neighbours: Tensor
    own: Tensor | None = None


Input = Tensor | SparseRows | Propagated


class Dense(nn.Module):
    """`activation(x @ weight + bias)`. The last axis of every parameter is the output's."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, activation: str | None = None
    ) -> None:
        super().__init__()
        require(activation in (None, "relu"), f"activation is None or 'relu', got {activation!r}")
        bound = max(in_features, 1) ** -0.5  # as torch.nn.Linear
        self.weight = nn.Parameter(torch.empty(in_features, out_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None
        self.activation = activation

    def affine(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, relu=self.activation is not None)

    def finish(self, out: Tensor) -> Tensor:
        """Bias and activation, in place on a fresh product."""
        if self.bias is not None:
            out = out.add_(self.bias)
        return out.relu_() if self.activation else out

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, {self.weight.shape[1]}, activation={self.activation}"


class GCNConv(Dense):
    """A graph convolution, `activation(S x weight + bias)`, with S as in `gcn_aggregate`.

    It aggregates on the narrower side of `weight`, which is [in_features, out_features].

    >>> graph = Graph.from_edge_index(torch.tensor([[0, 1], [1, 2]]), 3)
    >>> GCNConv(8, 4, activation="relu")(torch.randn(3, 8), graph).shape
    torch.Size([3, 4])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        norm: str = "sym",
        self_loops: bool = True,
        bias: bool = True,
        activation: str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, activation)
        self.norm, self.self_loops = norm, self_loops

    def propagate(self, x: Tensor, graph: Graph | Block) -> Propagated:
        """The part of `forward` that needs no weight; pass it to `forward` in place of `x`."""
        return Propagated(gcn_aggregate(x, graph, norm=self.norm, self_loops=self.self_loops))

    def spread(self, projected: Tensor, graph: Graph | Block) -> Tensor:
        """The part of `forward` that follows `x @ weight`."""
        return self._aggregate(graph, projected, self.bias, self.activation is not None)

    def forward(self, x: Input, graph: Graph | Block) -> Tensor:
        if isinstance(x, Propagated):
            return self.affine(x.neighbours)
        spread = partial(self._aggregate, graph)
        return convolve(x, self.weight, self.bias, spread, self.activation is not None)

    def _aggregate(
        self, graph: Graph | Block, x: Tensor, bias: Tensor | None, relu: bool
    ) -> Tensor:
        activation = "relu" if relu else None
        return gcn_aggregate(
            x, graph, norm=self.norm, self_loops=self.self_loops, bias=bias, activation=activation
        )


class SAGEConv(nn.Module):
    """GraphSAGE with the mean: one weight for a node, and one for its neighbours' mean."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        activation: str | None = None,
    ) -> None:
        super().__init__()
        self.own = Dense(in_features, out_features, bias, activation)
        self.neighbours = GCNConv(
            in_features, out_features, norm="mean", self_loops=False, bias=False
        )

    def propagate(self, x: Tensor, graph: Graph | Block) -> Propagated:
        return self.neighbours.propagate(x, graph)._replace(own=_own_rows(x, graph))

    def forward(self, x: Input, graph: Graph | Block) -> Tensor:
        neighbours = self.neighbours(x, graph)
        if isinstance(x, Propagated):
            assert x.own is not None
            own = linear(x.own, self.own.weight)
        else:
            own = _own_rows(product(x, self.own.weight), graph)
        return self.own.finish(own + neighbours)


class GINConv(nn.Module):
    """GIN-0: a two-layer perceptron on the sum of a node and its neighbours."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        hidden: int | None = None,
        bias: bool = True,
        activation: str | None = None,
    ) -> None:
        super().__init__()
        hidden = hidden or out_features
        self.inner = GCNConv(in_features, hidden, norm="sum", bias=bias, activation="relu")
        self.outer = Dense(hidden, out_features, bias, activation)

    def propagate(self, x: Tensor, graph: Graph | Block) -> Propagated:
        return self.inner.propagate(x, graph)

    def forward(self, x: Input, graph: Graph | Block) -> Tensor:
        return self.outer.affine(self.inner(x, graph))


def _own_rows(x: Tensor, graph: Graph | Block) -> Tensor:
    return x.index_select(0, graph.own) if isinstance(graph, Block) else x
