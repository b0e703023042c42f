"""GrowingGraph: appends batches, and hands out a snapshot after each."""

import copy
import threading
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext._torch import eager
from cgl_ext.graph.adjacency import Adjacency
from cgl_ext.graph.checks import Ids, edge_list, node_count, usable_device
from cgl_ext.graph.entries import unpack_entries
from cgl_ext.graph.graph import Graph
from cgl_ext.graph.store import Store

# Two appends at once would claim the same slack. A lock in each object would stop deepcopy.
_CHANGING = threading.Lock()


class GrowingGraph:
    """A graph that gains nodes and edges in batches, while its earlier snapshots stay valid.

    Example:
        >>> growing = GrowingGraph()
        >>> monday = growing.grow(2, [[0], [1]])
        >>> tuesday = growing.grow(1, [[2], [0]])
        >>> monday.degree(), tuesday.degree()
        (tensor([1, 1]), tensor([2, 1, 1]))
    """

    @eager
    def __init__(self, directed: bool = False, device: torch.device | str = "cpu") -> None:
        blank = Store.blank(usable_device(device))
        # The stores hold the incoming edges and, if directed, the outgoing ones. They share one
        # attribute with the snapshot, so that all of them change in a single step.
        self._state = (
            Graph(blank.rows(), blank.rows(), bool(directed)),
            [blank, blank] if directed else [blank],
        )

    @property
    def graph(self) -> Graph:
        """The latest snapshot."""
        return self._state[0]

    @eager
    def grow(self, num_new_nodes: int, edge_index: Ids | None = None) -> Graph:
        """Append a batch and return the graph after it. A call that raises changes nothing.

        Args:
            num_new_nodes: they take the next ids.
            edge_index: `[2, E]` whole-graph ids, source then target, of any two nodes, old or new.
                Edges that are already there, repeats and self loops are dropped.
        """
        with _CHANGING:
            graph, stores = self._state
            num_nodes = node_count(num_new_nodes, "num_new_nodes", graph.num_nodes)
            source, target = edge_list(edge_index, num_nodes, graph.device)
            batches = [stores[0].unseen(source, target, num_nodes, not graph.directed)]
            if graph.directed:
                batches.append(stores[1].unseen(target, source, num_nodes, False))
            return self._append(batches)

    @eager
    def replay(self, entries: Mapping[str, Tensor]) -> Graph:
        """Append what `Graph.entries_since` returned; raise ValueError if it does not fit."""
        with _CHANGING:
            return self._append(unpack_entries(entries, self._state[1]))

    @eager
    def rewind(self, earlier: Graph) -> None:
        """Undo every append after the snapshot `earlier`. Later snapshots still stay valid."""
        with _CHANGING:
            graph, stores = self._state
            if not graph.follows(earlier) or earlier.device != graph.device:
                raise InputError(f"cannot rewind to {earlier}: {graph} did not grow from it")
            sides = (earlier.incoming, earlier.outgoing)
            cut = [store.cut(side.length) for store, side in zip(stores, sides, strict=False)]
            self._state = earlier, cut

    def _append(self, batches: Sequence[Adjacency]) -> Graph:
        before, stores = self._state
        stores = [store.appended(batch) for store, batch in zip(stores, batches, strict=True)]
        lineage, depth = before.lineage, before.depth + 1
        if len(lineage) > depth:  # After a rewind, the undone snapshots keep the old list.
            lineage = lineage[:depth]
        lineage.append(object())
        graph = Graph(stores[0].rows(), stores[-1].rows(), before.directed, lineage, depth)
        self._state = graph, stores
        return graph

    def __copy__(self) -> GrowingGraph:
        return copy.deepcopy(self)  # Two owners of one pool would overwrite each other's rows.

    def __repr__(self) -> str:
        return f"Growing{self.graph}"
