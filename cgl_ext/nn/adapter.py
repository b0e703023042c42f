"""Any `torch.nn.Module` as a backbone."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cgl_ext._errors import require
from cgl_ext.nn.backbone import Architecture, Backbone, Outputs, split_hidden
from cgl_ext.nn.conv import Dense
from cgl_ext.nn.field import Field


class Subgraph(NamedTuple):
    field: Field
    x: Tensor
    edge_index: Tensor
    rows: Tensor  # These are the places in x of the field's hidden rows.


class Adapter(Backbone):
    """Wraps `module(x, edge_index) -> [nodes, width]`, adding a ReLU and the output layer.

    The module runs on the whole graph. If a node's output depends only on nodes within `hops`
    edges (and on their degrees), say so, and it runs on that neighbourhood alone.
    """

    def __init__(self, module: nn.Module, hops: int | None = None) -> None:
        super().__init__()
        require(hops is None or hops >= 0, f"hops must be at least 0, got {hops}")
        self.module = module
        self.local = hops is not None
        # One more hop keeps the degrees of the outermost nodes right.
        self.hops = 0 if hops is None else hops + 1

    def build(self, shape: Architecture) -> Adapter:
        """Add the output layer, after one call that shows the width and builds lazy parameters."""
        for part in self.module.modules():
            # A PyG layer with `cached=True` would go on using the first graph that it saw.
            if getattr(part, "cached", False) is True:
                part.cached = False  # type: ignore[assignment]
                vars(part).update({key: None for key in vars(part) if key.startswith("_cached")})
        self.module.cpu().float().eval()
        self.dropout = shape.dropout
        with torch.no_grad():
            out = self.module(torch.zeros(2, shape.features), torch.tensor([[0, 1], [1, 0]]))
        require(
            isinstance(out, Tensor) and out.dim() == 2 and len(out) == 2,
            "a backbone must map (x, edge_index) to one tensor of shape [nodes, width]",
        )
        self.output = Dense(out.shape[1], shape.classes, shape.bias)
        return self

    def output_layer(self) -> nn.Module:
        return self.output

    def constants(self, field: Field) -> Subgraph:
        xs, edges, rows, start = [], [], [], 0
        for wanted, view in zip(field.hidden_views, field.inputs, strict=True):
            graph, device = view.graph, view.rows.device
            if self.local:
                graph, at = graph.subgraph(view.rows), torch.arange(len(wanted.rows), device=device)
            else:
                view, at = (
                    view._replace(rows=torch.arange(graph.num_nodes, device=device)),
                    view.rows,
                )
            xs.append(Field([view], [], 0, False).dense())
            edges.append(graph.edge_index() + start)
            rows.append(at + start)
            start += graph.num_nodes
        if start == 1 and field.trains:  # Batch norm refuses a single row, so it gets a lone twin.
            xs *= 2
        return Subgraph(field, torch.cat(xs), torch.cat(edges, dim=1), torch.cat(rows))

    def forward(self, constants: Subgraph) -> Outputs:
        hidden = self.module(constants.x, constants.edge_index)
        head, probed = split_hidden(constants.field, hidden.index_select(0, constants.rows).relu())
        return Outputs(None if head is None else self.output.affine(self.dropped(head)), probed)
