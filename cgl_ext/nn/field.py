"""The receptive field of one forward pass: only what the requested outputs depend on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.graph import Block, Graph


class View(NamedTuple):
    """Distinct nodes of a graph, with where that graph's features are."""

    graph: Graph
    rows: Tensor
    features: FeatureStore
    ids: Tensor | None = None  # each graph node's row in `features`; None: its own id

    def feature_ids(self) -> Tensor:
        return self.rows if self.ids is None else self.ids[self.rows]


Cut = Callable[[Graph, Tensor, int], Block]  # (graph, rows, layer from the input) -> their Block


def whole(graph: Graph, rows: Tensor, layer: int) -> Block:
    """All the rows' edges. A transpose is built only if a backward pass asks for it."""
    return graph.block(rows, transpose=False)


class Field:
    """Several views, even of different graphs, as one block-diagonal chain of Blocks.

    The chain `blocks` leads from `inputs` to the last hidden layer. That layer's first `head_rows`
    rows feed the logits of the `outputs`, through `head` if the output layer aggregates, and its
    rows `probed` are the `probes`.
    """

    def __init__(
        self, outputs: Sequence[View], probes: Sequence[View], hops: int, graph_head: bool, cut: Cut
    ) -> None:
        views = list(outputs)
        self.head: Block | None = None
        if graph_head and views:
            self.head, views = _step_back(views, hops, cut)
        self.head_rows = sum(len(view.rows) for view in views)
        places = [_place(probe, views) for probe in probes]
        self.probed = torch.cat(places) if places else None
        self.hidden_views = views
        self.blocks: list[Block] = []
        for layer in reversed(range(hops)):
            block, views = _step_back(views, layer, cut)
            self.blocks.insert(0, block)
        self.inputs = views  # each starts with the rows of its hidden view

    def dense(self) -> Tensor:
        """The features of the field's input nodes."""
        parts = [view.features.dense(view.feature_ids()) for view in self._merged_inputs()]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def features(self) -> Tensor | SparseRows:
        """The same, in the form whose product with a weight is cheaper."""
        if not all(view.features.is_sparse for view in self.inputs):
            return self.dense()
        parts = [view.features.sparse(view.feature_ids()) for view in self._merged_inputs()]
        return SparseRows.concatenate(parts)

    def _merged_inputs(self) -> list[View]:
        first = self.inputs[0]
        if any(view.features is not first.features for view in self.inputs):
            return self.inputs
        return [first._replace(rows=torch.cat([v.feature_ids() for v in self.inputs]), ids=None)]


def _step_back(views: list[View], layer: int, cut: Cut) -> tuple[Block, list[View]]:
    """One layer's Block for the views, and the views of its sources."""
    blocks = [cut(view.graph, view.rows, layer) for view in views]
    sources = [view._replace(rows=b.sources) for view, b in zip(views, blocks, strict=True)]
    return blocks[0] if len(blocks) == 1 else Block.stack(blocks), sources


def _place(probe: View, views: list[View]) -> Tensor:
    """Where the probe's nodes are among the views' rows. Appends those that the first lacks."""
    place = torch.full_like(probe.rows, -1)
    if views and views[0].graph is probe.graph and len(views[0].rows):
        rows, order = views[0].rows.sort()
        nearest = torch.searchsorted(rows, probe.rows).clamp_(max=len(rows) - 1)
        place = torch.where(rows[nearest] == probe.rows, order[nearest], place)
    missing = place < 0
    extra = probe.rows[missing]
    if len(extra) or not views:
        start = sum(len(view.rows) for view in views)
        place[missing] = torch.arange(start, start + len(extra), device=place.device)
        views.append(probe._replace(rows=extra))
    return place
