"""gcn_aggregate in plain PyTorch."""

import torch
from torch import Tensor

from cgl_ext.graph import Graph


def gcn_aggregate(
    x: Tensor,
    graph: Graph | Tensor,
    edge_weight: Tensor | None = None,
    *,
    norm: str = "sym",
    self_loops: bool = True,
    bias: Tensor | None = None,
    activation: str | None = None,
    rows: Tensor | None = None,
) -> Tensor:
    """Compute `cgl_ext.gcn_aggregate` by gathering and adding a message for each edge."""
    source, target = (graph.edge_index() if isinstance(graph, Graph) else graph).long()
    weight = x.new_ones(len(source)) if edge_weight is None else edge_weight
    if self_loops:
        # Each node gets one loop. It weighs 1, or as much as the node's last listed loop.
        nodes, is_loop = torch.arange(len(x), device=x.device), source == target
        last = torch.full_like(nodes, -1)
        last = last.scatter_reduce(0, target[is_loop], is_loop.nonzero()[:, 0], "amax")
        weight = torch.cat([torch.cat([weight, weight.new_ones(1)])[last], weight[~is_loop]])
        source, target = torch.cat([nodes, source[~is_loop]]), torch.cat([nodes, target[~is_loop]])
    degree = weight.new_zeros(len(x)).index_add(0, target, weight)
    inverse = 1 / torch.where(degree == 0, 1, degree)
    if norm == "sym":
        root = inverse.sqrt() * (degree != 0)
        weight = root[source] * weight * root[target]
    elif norm == "mean":
        weight = weight * (inverse * (degree != 0))[target]
    out = x.new_zeros(x.shape).index_add(0, target, weight[:, None] * x[source])
    if bias is not None:
        out = out + bias
    if activation == "relu":
        out = out.relu()
    return out if rows is None else out[rows]
