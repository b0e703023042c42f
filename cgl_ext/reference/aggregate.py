"""gcn_aggregate in plain PyTorch."""

import torch
from torch import Tensor

from cgl_ext.graph import Graph


def gcn_aggregate(
    x: Tensor,
    graph: Graph,
    *,
    norm: str = "sym",
    self_loops: bool = True,
    bias: Tensor | None = None,
    activation: str | None = None,
    rows: Tensor | None = None,
) -> Tensor:
    """Compute `cgl_ext.gcn_aggregate` by gathering and adding a message for each edge."""
    source, target = graph.edge_index()
    if self_loops:
        nodes = torch.arange(graph.num_nodes, device=x.device)
        source, target = torch.cat([nodes, source]), torch.cat([nodes, target])
    degree = torch.bincount(target, minlength=graph.num_nodes).to(x.dtype)
    inverse = torch.where(degree > 0, 1 / degree, 0)
    weight = {
        "sym": (inverse[source] * inverse[target]).sqrt(),
        "mean": inverse[target],
        "sum": x.new_ones(len(source)),
    }[norm]
    out = torch.zeros_like(x).index_add(0, target, weight[:, None] * x[source])
    if bias is not None:
        out = out + bias
    if activation == "relu":
        out = out.relu()
    return out if rows is None else out[rows]
