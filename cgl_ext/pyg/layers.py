"""The four layers. Their arguments mean what they do in `torch_geometric.nn`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter, functional

from cgl_ext._errors import require
from cgl_ext.nn.convolution import product
from cgl_ext.ops.aggregate_edges import NormalisedEdges
from cgl_ext.ops.linear import linear
from cgl_ext.pyg.linear import Linear
from cgl_ext.pyg.passing import Layer, Pair, Size, convolved, is_sparse, nodes_of, spread


class GCNConv(Layer):
    """The graph convolution of Kipf and Welling.

    >>> edge_index = torch.tensor([[0, 1, 1], [1, 0, 2]])
    >>> GCNConv(8, 4)(torch.randn(3, 8), edge_index).shape
    torch.Size([3, 4])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(normalize or not add_self_loops, "add_self_loops=True needs normalize=True")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = Linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights, and forget a cached graph."""
        self.lin.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        # A layer that `accelerate` has made may still hold PyG's normalised edges and weights.
        self._cached_edge_index: NormalisedEdges | Pair | None = None

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Map `[..., nodes, in_channels]` to `[..., nodes, out_channels]`."""
        edges = self._cached_edge_index
        if not self.normalize:
            edges = self.plain_edges((x, None), edge_index, edge_weight)
        elif edges is None:
            options = self.add_self_loops, self.improved, self.cached
            edges = self.gcn_edges(x, edge_index, edge_weight, *options)
            if self.cached:
                self._cached_edge_index = edges
        elif isinstance(edges, tuple):
            listed = self.listed(x, *edges)
            edges = self._cached_edge_index = NormalisedEdges(nodes_of(x), *listed)
        return convolved(x, self.lin, self.bias, edges)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


class SGConv(Layer):
    """The simple graph convolution of Wu et al.: `K` aggregations and one linear map."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int = 1,
        cached: bool = False,
        add_self_loops: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(K >= 0, f"K must not be negative, got {K}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.K, self.cached, self.add_self_loops = K, cached, add_self_loops
        self.lin = Linear(in_channels, out_channels, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights, and forget cached features."""
        self.lin.reset_parameters()
        self._cached_x: Tensor | None = None

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Map `[..., nodes, in_channels]` to `[..., nodes, out_channels]`."""
        if self._cached_x is not None:
            return _affine(self.lin, self._cached_x.detach())
        edges = self.gcn_edges(x, edge_index, edge_weight, self.add_self_loops)
        if not self.cached or self.K == 0:
            return convolved(x, self.lin, self.lin.bias, edges, self.K)
        x = spread(edges, self.K, _dense(x))
        self._cached_x = x.detach()
        return _affine(self.lin, x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, K={self.K})"


class SAGEConv(Layer):
    """GraphSAGE, of Hamilton et al., with the mean or the sum of the neighbours."""

    aggregations = ("mean", "add", "sum")

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: Any = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        sending, own = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        if project:
            require(sending > 0, "project=True needs the number of in_channels, and not -1")
            self.lin = Linear(sending, sending)
        self.lin_l = Linear(sending, out_channels, bias=bias)
        if root_weight:
            self.lin_r = Linear(own, out_channels, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights."""
        for child in self.children():
            _reset(child)

    def forward(self, x: Tensor | Pair, edge_index: Tensor, size: Size = None) -> Tensor:
        """Return a row for each target. `x` may be a pair: the sources' rows and the targets'."""
        first, own = (x, x) if isinstance(x, Tensor) else x
        if self.project:
            first = _affine(self.lin, first).relu()
        edges = self.plain_edges((first, own), edge_index, size=size)
        out = convolved(first, self.lin_l, self.lin_l.bias, edges)
        if self.root_weight and own is not None:
            out = out + _affine(self.lin_r, own)
        return functional.normalize(out, dim=-1) if self.normalize else out

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr})"


class GINConv(Layer):
    """The graph isomorphism layer of Xu et al.: `nn((1 + eps) x + the neighbours' sum)`."""

    aggregations = ("add", "sum", "mean")

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.nn, self.initial_eps = nn, eps
        self.eps: Tensor = (
            Parameter(torch.empty(1)) if train_eps else torch.nn.Buffer(torch.empty(1))
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights for `nn`, and set `eps` back."""
        _reset(self.nn)
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def forward(self, x: Tensor | Pair, edge_index: Tensor, size: Size = None) -> Tensor:
        """Return a row for each target. `x` may be a pair: the sources' rows and the targets'."""
        first, own = (x, x) if isinstance(x, Tensor) else x
        out = spread(self.plain_edges((first, own), edge_index, size=size), 1, _dense(first))
        if own is not None:
            out = torch.addcmul(out, _dense(own), 1 + self.eps)
        return self.nn(out)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


def _dense(x: Tensor) -> Tensor:
    # Compiled by torch 2.11, `to_dense` on a dense tensor loses its gradient.
    return x.to_dense() if is_sparse(x) else x


def _affine(lin: Linear, x: Tensor) -> Tensor:
    if x.dim() != 2:
        return lin(x)
    if not is_sparse(x):
        return linear(x, lin.weight_for(x), lin.bias)
    out = product(x, lin.weight_for(x))
    return out if lin.bias is None else out + lin.bias


def _reset(part: Any) -> None:
    if hasattr(part, "reset_parameters"):
        part.reset_parameters()
    elif isinstance(part, Module):
        for child in part.children():
            _reset(child)
