"""The receptive field of one forward pass: only what the requested outputs depend on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.graph import Block, Graph
from cgl_ext.ops.sparse_matmul import sparse_matmul

# How many multiplications of a dense product cost as much as one of a sparse product. The CPU's
# figure is measured. The GPU's is an estimate from an H100's float32 rate and L2 bandwidth.
SPARSE_COST = {"cpu": 3.0, "cuda": 16.0}
MOST_FILLED = 1 << 28  # Sparse rows stay sparse if they would be more elements than this.


class View(NamedTuple):
    """Distinct nodes of a graph, and where that graph's features are.

    Attributes:
        graph: The graph on which the nodes are seen.
        rows: The nodes.
        features: The store of features.
        source: None if a node's features are the store's row of the same number. Otherwise each
            node's row in the store, or sparse coefficients that mix the store's rows for each node.
    """

    graph: Graph
    rows: Tensor
    features: FeatureStore
    source: Tensor | SparseRows | None = None

    def selection(self) -> Tensor | SparseRows:
        """The part of `source` that belongs to `rows`."""
        return self.rows if self.source is None else self.source[self.rows]


type Cut = Callable[[Graph, Tensor, int], Block]  # It takes the rows and the layer, from the input.


def whole(graph: Graph, rows: Tensor, layer: int) -> Block:
    """All the rows' edges. A transpose is built only if a backward pass asks for it."""
    return graph.block(rows, transpose=False)


class Field:
    """Several views, even of different graphs, as one block-diagonal chain of Blocks.

    A model wants logits for the `outputs` and hidden states for the `probes`. A probe shares rows
    with the first output after those that are kept `apart`.

    Attributes:
        inputs: The views whose features are read. Each starts with the rows of its hidden view.
        blocks: One Block a hop, leading from `inputs` to the last hidden layer.
        hidden_views: The views whose nodes are that layer's rows, `hidden_rows` in all.
        head_rows: How many of those rows, from the first on, feed the logits.
        head: The Block from those rows to the logits, if the output layer aggregates.
        probed: The hidden row of each probe's nodes, all distinct; None without probes.
        trains: Whether gradients will be taken, so that more preparation pays.
    """

    def __init__(
        self,
        outputs: Sequence[View],
        probes: Sequence[View],
        hops: int,
        graph_head: bool,
        cut: Cut = whole,
        apart: int = 0,
        trains: bool = False,
    ) -> None:
        views = list(outputs)
        self.trains, self._sampled = trains, cut is not whole
        self.head: Block | None = None
        if graph_head and views:
            self.head, views = _step_back(views, hops, cut)
        self.head_rows = sum(len(view.rows) for view in views)
        self.probed = _place(probes, views, apart) if probes else None
        self.hidden_views, self.hidden_rows = views, sum(len(view.rows) for view in views)
        self.blocks: list[Block] = []
        for layer in reversed(range(hops)):
            block, views = _step_back(views, layer, cut)
            self.blocks.insert(0, block)
        self.inputs = views

    @property
    def dtype(self) -> torch.dtype:
        return self.inputs[0].features.dtype

    def dense(self) -> Tensor:
        """The features of the field's input nodes."""
        parts = []
        for store, rows in self._selections:
            if isinstance(rows, Tensor):
                parts.append(store.dense(rows))
            else:
                rows, used = rows.compacted()
                parts.append(sparse_matmul(rows, store.dense(used.nonzero()[:, 0])))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def sparse(self) -> SparseRows:
        """The same as sparse rows."""
        if all(isinstance(rows, Tensor) for _, rows in self._selections):
            return SparseRows.concatenate([store.sparse(rows) for store, rows in self._selections])  # type: ignore[arg-type]
        x, (selection,) = self.factors([])
        return selection @ x

    def factors(self, mixes: Sequence[SparseRows]) -> tuple[SparseRows, list[SparseRows]]:
        """`mixes[-1] @ ... @ mixes[0] @ self.sparse()`, as an `x` in which no row of a store comes
        twice, and the matrices that follow it."""
        selection, wanted = self._distinct
        x = SparseRows.concatenate([store.sparse(rows) for store, rows in wanted])
        if not mixes or not all(isinstance(rows, Tensor) for _, rows in self._selections):
            return x, [selection, *mixes]
        columns = selection.columns.index_select(0, mixes[0].columns)
        return x, [replace(mixes[0], columns=columns, width=len(x)), *mixes[1:]]

    def prefers_sparse(self) -> bool:
        """Whether a sparse first layer is cheaper than a dense one on aggregated rows.

        For one pass the stored form decides, since a conversion would cost more than it saves.
        """
        stores = [store for store, _ in self._selections]
        if not self.trains or self._sampled:
            return stores[0].is_sparse
        (selection, wanted), width = self._distinct, stores[0].width
        if stores[0].is_sparse and max(selection.shape) * width > MOST_FILLED:
            return True
        entries = sum(len(rows) * width * store.density for store, rows in wanted)
        entries += len(selection.columns) + sum(block.num_edges for block in self.blocks)
        return SPARSE_COST[stores[0].device.type] * entries < self.hidden_rows * width

    @cached_property
    def _selections(self) -> list[tuple[FeatureStore, Tensor | SparseRows]]:
        """What each view reads. Neighbouring views that read rows of one store are joined."""
        found: list[tuple[FeatureStore, Tensor | SparseRows]] = []
        for view in self.inputs:
            store, rows = view.features, view.selection()
            same = found and found[-1][0] is store and isinstance(rows, Tensor)
            if same and isinstance(earlier := found[-1][1], Tensor):
                found[-1] = store, torch.cat([earlier, rows])  # type: ignore[list-item]
            else:
                found.append((store, rows))
        return found

    @cached_property
    def _distinct(self) -> tuple[SparseRows, list[tuple[FeatureStore, Tensor]]]:
        """The rows that are read of each store, and the matrix that makes the inputs from them."""
        stores = {id(store): store for store, _ in self._selections}
        starts, total = {}, 0
        for key, store in stores.items():
            starts[key], total = total, total + len(store)
        parts = []
        for store, rows in self._selections:
            rows = SparseRows.selecting(rows, self.dtype) if isinstance(rows, Tensor) else rows
            parts.append(replace(rows, columns=rows.columns + starts[id(store)], width=total))
        selection = SparseRows.concatenate(parts)
        used, columns = selection.columns.unique(return_inverse=True)
        cuts = torch.searchsorted(used, used.new_tensor([*starts.values()][1:])).tolist()
        pieces = zip(stores.items(), used.long().tensor_split(cuts), strict=True)
        wanted = [(store, rows - starts[key]) for (key, store), rows in pieces]
        return replace(selection, columns=columns.int(), width=len(used)), wanted


def _step_back(views: list[View], layer: int, cut: Cut) -> tuple[Block, list[View]]:
    """One layer's Block for the views, and the views of its sources."""
    blocks = [cut(view.graph, view.rows, layer) for view in views]
    sources = [view._replace(rows=b.sources) for view, b in zip(views, blocks, strict=True)]
    return blocks[0] if len(blocks) == 1 else Block.stack(blocks), sources


def _place(probes: Sequence[View], views: list[View], host: int) -> Tensor:
    """Where the probes' nodes are among the views' rows. A row of `views[host]` serves one probe
    at most, and views are appended for the other nodes."""
    places, shared = [], views[host] if host < len(views) and len(views[host].rows) else None
    if shared:
        rows, free = shared.rows.sort()
        free += sum(len(view.rows) for view in views[:host])
    for probe in probes:
        place = torch.full_like(probe.rows, -1)
        if shared and shared.graph is probe.graph:
            nearest = torch.searchsorted(rows, probe.rows).clamp_(max=len(rows) - 1)
            found = rows[nearest] == probe.rows
            place = torch.where(found, free[nearest], place)
            free[nearest[found]] = -1
        missing = place < 0
        extra = probe.rows[missing]
        if len(extra) or not views:
            start = sum(len(view.rows) for view in views)
            place[missing] = torch.arange(start, start + len(extra), device=place.device)
            views.append(probe._replace(rows=extra))
        places.append(place)
    return torch.cat(places)
