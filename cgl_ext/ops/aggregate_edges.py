"""An `edge_index` and its weights, normalised and ready to aggregate over."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cgl_ext._errors import InputError
from cgl_ext.graph import EdgeList
from cgl_ext.ops.aggregate_autograd import edge_products, multiply
from cgl_ext.ops.aggregate_kernels import NORMS, RELU, SELF_LOOPS, SUM_TYPES


class NormalisedEdges:
    """The matrix that `gcn_aggregate` applies for an `edge_index`.

    Without weights, the kernel derives each entry from degrees. With them, the entries are computed
    here out of differentiable products, none of which adds floating-point numbers atomically.

    Args:
        x: has a row for each source, and gives the device and the type of the sums.
        num_targets: the rows of the result, if the graph is bipartite.
        loop_weight: the weight of an added self loop, if the edges have weights.
    """

    def __init__(
        self,
        x: Tensor,
        edge_index: Tensor,
        weight: Tensor | None = None,
        *,
        norm: str = "sum",
        self_loops: bool = False,
        num_targets: int | None = None,
        loop_weight: float = 1.0,
    ) -> None:
        if isinstance(edge_index, Tensor) and edge_index.device != x.device:
            raise InputError(
                f"x is on {x.device} and edge_index on {edge_index.device}: move one with .to"
            )
        sources = x.shape[0]
        targets = sources if num_targets is None else num_targets
        self.edges = EdgeList(edge_index, sources, targets, self_loops, weight is not None)
        self.mode = SELF_LOOPS if self_loops else 0
        self.values: Tensor | None = None
        if weight is None:
            self.mode += NORMS[norm]
            return
        values = _checked_weight(weight, edge_index).to(SUM_TYPES[x.dtype])
        if self_loops:
            padded = pad(values, (0, targets), value=loop_weight)
            values = torch.cat([values, padded.index_select(0, self.edges.last_loop)])
        self.values = values if norm == "sum" else self._normalised(values, norm)

    def aggregate(self, x: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
        """Return `relu?(matrix @ x + bias)`, for an `x` and a `bias` that have been checked."""
        if x.shape[0] != self.edges.num_sources:
            raise InputError(
                f"x has {x.shape[0]} rows, but the edges are those of a graph of "
                f"{self.edges.num_sources} nodes"
            )
        values = self.values
        if values is not None and values.dtype != SUM_TYPES[x.dtype]:
            values = values.to(SUM_TYPES[x.dtype])
        return multiply(x, bias, values, self.edges, self.mode + (RELU if relu else 0))

    def _normalised(self, values: Tensor, norm: str) -> Tensor:
        ones = torch.ones(self.edges.num_sources, 1, dtype=values.dtype, device=values.device)
        degree = multiply(ones, None, values, self.edges, self.mode)
        # An infinite degree gives a scale of 0, and a gradient of 0 where a degree of 0 gives NaN.
        degree = degree.masked_fill(degree == 0, torch.inf)
        if norm == "mean":
            return values * edge_products(degree.reciprocal(), ones, self.edges, self.mode)
        scale = degree.rsqrt()
        return values * edge_products(scale, scale, self.edges, self.mode)


def _checked_weight(weight: Tensor, edge_index: Tensor) -> Tensor:
    if not isinstance(weight, Tensor) or weight.layout != torch.strided or weight.is_complex():
        got = f"{weight.dtype}, {weight.layout}" if isinstance(weight, Tensor) else type(weight)
        raise TypeError(f"edge_weight must be a dense tensor of real numbers, got {got}")
    count = edge_index.shape[1]
    if weight.shape not in ((count,), (count, 1)):
        raise InputError(
            f"edge_weight must have shape [{count}], a weight for each edge, "
            f"got {list(weight.shape)}"
        )
    if weight.device != edge_index.device:
        raise InputError(
            f"edge_index is on {edge_index.device} and edge_weight on {weight.device}: "
            "move one with .to"
        )
    return weight if weight.dim() == 1 else weight[:, 0]
