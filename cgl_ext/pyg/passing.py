"""The part of PyG's `MessagePassing` that our layers need: its options, and its kinds of input."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.graph.edge_list import checked_edge_index
from cgl_ext.nn.convolution import convolve, sparse_entries
from cgl_ext.ops.aggregate_edges import NormalisedEdges
from cgl_ext.ops.aggregate_kernels import check_features, checked_bias
from cgl_ext.pyg.linear import Linear

type Pair = tuple[Tensor, Tensor | None]
type Size = tuple[int | None, int | None] | None

_FLOWS = ("source_to_target", "target_to_source")


class Layer(nn.Module):
    """A layer that sums or averages its neighbours. An option that it lacks is an error."""

    aggregations: ClassVar[tuple[str, ...]] = ("add", "sum")

    def __init__(
        self,
        aggr: Any = "add",
        *,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        super().__init__()
        if flow not in _FLOWS:
            raise unknown("flow", flow, _FLOWS)
        lacking = {
            f"aggr={aggr!r}, only {self.aggregations}": aggr not in self.aggregations,
            "aggr_kwargs": bool(aggr_kwargs),
            f"node_dim={node_dim}": node_dim != -2,
            f"decomposed_layers={decomposed_layers}": decomposed_layers != 1,
        }
        for option, asked in lacking.items():
            require(not asked, f"our {type(self).__name__} has no {option}: use PyG's for that")
        self.aggr, self.flow, self.node_dim = aggr, flow, node_dim

    def listed(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the edges from source to target and their weights, from any form of input."""
        if not isinstance(x, Tensor):
            raise TypeError(
                f"x must be one tensor in {type(self).__name__}, got {type(x).__name__}"
            )
        if x.dim() < 2:
            raise InputError(f"x must have shape [nodes, channels], got {list(x.shape)}")
        if hasattr(edge_index, "to_torch_sparse_csr_tensor"):
            raise TypeError(
                "torch_sparse's SparseTensor is not supported: "
                "pass adj_t.to_torch_sparse_csr_tensor(), or an edge_index"
            )
        if not is_sparse(edge_index):
            edge_index = checked_edge_index(edge_index)
            return edge_index if self.flow == _FLOWS[0] else edge_index.flip(0), edge_weight
        require(self.flow == _FLOWS[0], "a sparse adjacency needs flow='source_to_target'")
        require(edge_weight is None, "a sparse adjacency has its own values: drop edge_weight")
        require(
            edge_index.shape[-1] == x.shape[-2],
            f"the adjacency has {edge_index.shape[-1]} columns, but x has {x.shape[-2]} rows",
        )
        return sparse_entries(edge_index)

    def plain_edges(
        self, x: Pair, edge_index: Tensor, edge_weight: Tensor | None = None, size: Size = None
    ) -> NormalisedEdges:
        """Return the edges for a sum or a mean, without added loops. They may be bipartite."""
        listed, weight = self.listed(x[0], edge_index, edge_weight)
        # PyG's EdgeIndex knows its own size, which overrules the argument.
        if hasattr(edge_index, "sparse_size"):
            size = edge_index.sparse_size()
        targets = edge_index.shape[0] if is_sparse(edge_index) else None
        counts = [x[0].shape[-2], targets if x[1] is None else x[1].shape[-2]]
        for end, claimed in ((1, targets), *enumerate(size or ())):
            if counts[end] is None:
                counts[end] = claimed
            elif claimed is not None and claimed != counts[end]:
                side = ("source", "target")[end]
                raise InputError(f"x has {counts[end]} {side} nodes, but the graph has {claimed}")
        if self.flow != _FLOWS[0] and counts[1] not in (None, counts[0]):
            raise InputError("a bipartite graph needs flow='source_to_target': flip its edge_index")
        norm = "mean" if self.aggr == "mean" else "sum"
        if weight is not None and norm == "mean":
            # PyG divides a weighted sum by the number of its terms, and not by their weights.
            rows = listed[1]
            terms = rows.new_zeros(edge_index.shape[0]).index_add_(0, rows, torch.ones_like(rows))
            weight, norm = weight / terms[rows], "sum"
        return NormalisedEdges(nodes_of(x[0]), listed, weight, norm=norm, num_targets=counts[1])

    def gcn_edges(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None,
        self_loops: bool,
        improved: bool = False,
        keep: bool = False,
    ) -> NormalisedEdges:
        """Return the edges as PyG's `gcn_norm` leaves them. To `keep` them, the ids are copied."""
        listed, weight = self.listed(x, edge_index, edge_weight)
        nodes, loop_weight = x.shape[-2], 2.0 if improved else 1.0
        if weight is not None and is_sparse(edge_index):
            require(
                edge_index.shape[0] == nodes,
                f"only a square adjacency can be normalised, got {list(edge_index.shape)}",
            )
            # Here PyG adds its loops to the diagonal, where an edge_index keeps the listed ones.
            if self_loops:
                loops = torch.arange(nodes, device=listed.device).expand(2, -1)
                listed, self_loops = torch.cat([listed, loops], dim=1), False
                weight = torch.cat([weight, weight.new_full((nodes,), loop_weight)])
        elif self_loops and isinstance(weight, Tensor) and weight.requires_grad:
            weight = _share_loop_gradients(listed, weight, nodes)
        return NormalisedEdges(
            nodes_of(x),
            listed.clone() if keep else listed,
            weight,
            norm="sym",
            self_loops=self_loops,
            loop_weight=loop_weight,
        )


def is_sparse(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.layout != torch.strided


def nodes_of(x: Tensor) -> Tensor:
    """Return a matrix with the nodes, the type and the device of an `x` that may be a batch."""
    if not x.is_floating_point():
        raise TypeError(f"x must hold floating-point numbers, got {x.dtype}")
    return x if x.dim() == 2 else x.new_empty(x.shape[-2], 0)


def spread(
    edges: NormalisedEdges, hops: int, x: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Aggregate `x`, which is `[..., nodes, channels]`, `hops` times, and then add `bias`."""
    if x.dim() > 2:
        # The columns are independent, so the leading dimensions become more of them.
        by_node = x.movedim(-2, 0)
        out = spread(edges, hops, by_node.flatten(1)).unflatten(1, by_node.shape[1:]).movedim(0, -2)
        return out if bias is None else out + bias
    check_features(x)
    if hops == 0:
        return x if bias is None else x + bias
    for _ in range(hops - 1):
        x = edges.aggregate(x)
    return edges.aggregate(x, None if bias is None else checked_bias(bias, x), relu)


def convolved(
    x: Tensor, lin: Linear, bias: Tensor | None, edges: NormalisedEdges, hops: int = 1
) -> Tensor:
    """Return `S^hops x lin.weight.T + bias`, for S the matrix of `edges`."""
    weight, listed = lin.weight_for(x), edges.edges
    if x.dim() > 2:
        return spread(edges, hops, x @ weight, bias)
    square = listed.num_targets == listed.num_sources
    shape = None if square else (listed.num_targets, listed.edge_index.shape[1])
    return convolve(x, weight, bias, partial(spread, edges, hops), shape=shape)


def _share_loop_gradients(edge_index: Tensor, weight: Tensor, nodes: int) -> Tensor:
    """Of a node's listed self loops only the last counts, yet PyG gives its gradient to them all.

    This does the same by adding zeros, whose sum does not depend on their order.
    """
    if weight.shape[:1] != edge_index.shape[1:]:
        return weight  # NormalisedEdges will name the mistake.
    source, target = edge_index
    is_loop = source == target
    if is_loop.is_cpu and not torch.compiler.is_compiling() and not is_loop.any():
        return weight
    weight = weight.flatten()
    zeros = torch.where(is_loop, weight - weight.detach(), 0)
    of_node = zeros.new_zeros(nodes).index_add(0, target, zeros)
    return torch.where(is_loop, weight.detach() + of_node.index_select(0, target), weight)
