"""Graph: an immutable simple graph, or one snapshot of a growing one."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError
from cgl_ext._torch import eager
from cgl_ext.graph.adjacency import Adjacency, sort_edges
from cgl_ext.graph.block import Block, number_sources
from cgl_ext.graph.checks import (
    MAX_NODES,
    Ids,
    edge_list,
    integer,
    node_count,
    node_list,
    usable_device,
)
from cgl_ext.graph.entries import pack_entries
from cgl_ext.graph.matrix import Matrix


@dataclass(eq=False, repr=False)
class Graph:
    """An immutable graph without repeated edges or self loops.

    Make one with `Graph.from_edge_index` or `GrowingGraph.grow`.
    """

    # Row i of `incoming` has the sources of the edges that end at i. `outgoing` is its transpose,
    # and is the same object if the graph is undirected.
    incoming: Adjacency
    outgoing: Adjacency
    directed: bool
    # There is a token for each snapshot of the GrowingGraph that made this one, number `depth`.
    lineage: list[object] = field(default_factory=lambda: [object()])
    depth: int = 0
    num_edges: int = field(init=False)  # An undirected edge counts twice.
    hub_length: int = field(init=False)

    def __post_init__(self) -> None:
        self.num_edges = int(self.incoming.length.sum())
        mean_degree = self.num_edges // max(self.num_nodes, 1)
        self.hub_length = _C.hub_length(self.incoming.length, mean_degree)
        incoming = self.incoming = self.incoming.with_chunks(self.hub_length)
        self.outgoing = self.outgoing.with_chunks(self.hub_length) if self.directed else incoming

    @classmethod
    @eager
    def from_edge_index(cls, edge_index: Ids, num_nodes: int, directed: bool = False) -> Graph:
        """Build a graph on the device of `edge_index`.

        Args:
            edge_index: `[2, E]` node ids, source then target. Repeats count once and self loops
                are dropped. An undirected edge may be given in either direction or in both.
            num_nodes: at most 2^31 - 1.
            directed: whether an edge carries messages from its source to its target only.

        Example:
            >>> Graph.from_edge_index([[0, 1], [1, 2]], 3).degree()
            tensor([1, 2, 1])
        """
        num_nodes = node_count(num_nodes, "num_nodes")
        source, target = edge_list(edge_index, num_nodes)
        incoming = sort_edges(source, target, num_nodes, not directed).packed()
        outgoing = sort_edges(target, source, num_nodes, False).packed() if directed else incoming
        return cls(incoming, outgoing, bool(directed))

    @property
    def num_nodes(self) -> int:
        """The number of nodes; their ids run from 0."""
        return self.incoming.length.shape[0]

    @property
    def device(self) -> torch.device:
        """Where the graph lives."""
        return self.incoming.length.device

    def degree(self) -> Tensor:
        """Return the int64 in-degree of each node, without a self loop."""
        return self.incoming.length.long()

    @eager
    def edge_index(self) -> Tensor:
        """Return int64 `[2, num_edges]`, by target; an undirected edge is in both directions."""
        return self.incoming.edge_index()

    @eager
    def to(self, device: torch.device | str) -> Graph:
        """Return this graph on `device`, with each row in the same order."""
        device = usable_device(device)
        if device == self.device:
            return self
        incoming = self.incoming.to(device)
        outgoing = self.outgoing.to(device) if self.directed else incoming
        return Graph(incoming, outgoing, self.directed, self.lineage, self.depth)

    @eager
    def subgraph(self, nodes: Ids) -> Graph:
        """Return the graph induced by `nodes`, in which a node's id is its position in `nodes`."""
        ids = node_list(nodes, self.num_nodes, self.device, "nodes")
        position = torch.full((self.num_nodes,), -1, dtype=torch.int32, device=self.device)
        order = torch.arange(len(ids), dtype=torch.int32, device=self.device)
        position.index_copy_(0, ids, order)
        repeated = ids[position[ids] != order]
        if len(repeated):
            raise InputError(f"nodes lists node {int(repeated[0])} more than once")
        rows = self.incoming.select(ids).packed()
        source = position.index_select(0, rows.columns)
        target = order.repeat_interleave(rows.length, output_size=len(source))
        # An edge from outside becomes a self loop, which is dropped.
        edges = torch.stack([torch.where(source < 0, target, source), target])
        return Graph.from_edge_index(edges, len(ids), self.directed)

    @eager
    def block(self, rows: Ids, *, transpose: bool = True, compact: bool = True) -> Block:
        """Return the Block that computes only `rows`, at the cost of their entries.

        Args:
            rows: node ids in any order, or a mask over the nodes.
            transpose: False leaves what only a backward pass needs until one asks for it.
            compact: False keeps every node as a source, so `x` needs no gathering.
        """
        ids = node_list(rows, self.num_nodes, self.device, "rows")
        return self._block(ids, self.incoming.select(ids).packed(ids), transpose, compact)

    @eager
    def sample_block(self, rows: Ids, fanout: int, seed: int, *, transpose: bool = True) -> Block:
        """Return a Block in which each row keeps at most `fanout` of its neighbours.

        They are drawn uniformly without replacement and weighted so that the aggregate is unbiased.
        A node's sample depends on `seed`, `fanout` and its own neighbours alone, on any device.
        """
        fanout, seed = integer(fanout, "fanout"), integer(seed, "seed")
        if fanout < 1:
            raise InputError(f"fanout must be at least 1, got {fanout}: block(rows) keeps them all")
        ids = node_list(rows, self.num_nodes, self.device, "rows")
        whole = self.incoming.select(ids)
        kept = whole.length.clamp(max=min(fanout, MAX_NODES))
        sample = Adjacency.allocate(kept + 1)
        _C.sample_rows(*whole[:3], ids, (seed + 2**63) % 2**64 - 2**63, *sample[:3])
        block = self._block(ids, sample, transpose, compact=True)
        block.gain = whole.length.clamp(min=1).double() / kept.clamp(min=1)
        return block

    def matrix(self, transposed: bool = False) -> Matrix:
        """Return the adjacency matrix, or its transpose, as the aggregation kernels take it."""
        if transposed and self.directed:
            degree = self.incoming.length
            return Matrix(*self.outgoing, row_degree=degree, source_degree=degree)
        return Matrix(*self.incoming)

    def follows(self, earlier: Graph) -> bool:
        """Whether this graph is `earlier`, or grew from it."""
        if not isinstance(earlier, Graph):
            raise TypeError(f"expected a Graph, got {type(earlier).__name__}")
        depth = earlier.depth
        return depth <= self.depth and self.lineage[depth] is earlier.lineage[depth]

    @eager
    def entries_since(self, earlier: Graph | None) -> dict[str, Tensor]:
        """Return what was appended after the snapshot `earlier` (None: everything), to be stored.

        `GrowingGraph.replay` appends it again, with each row in the same order.
        """
        if earlier is not None and not self.follows(earlier):
            raise InputError(f"{self} did not grow from {earlier}")
        before = [None, None] if earlier is None else [earlier.incoming, earlier.outgoing]
        sides = [self.incoming, self.outgoing][: 1 + self.directed]
        return pack_entries(sides, before)

    def _block(self, rows: Tensor, entries: Adjacency, transpose: bool, compact: bool) -> Block:
        node_count(len(rows), "rows")
        degree = self.incoming.length
        if compact:
            sources = number_sources(entries.columns, rows, self.num_nodes)
        else:
            sources = torch.arange(self.num_nodes, device=self.device)
        block = Block(
            rows,
            sources,
            entries._replace(loops=torch.ones_like(entries.length)).with_chunks(self.hub_length),
            degree.index_select(0, rows),
            degree.index_select(0, sources) if compact else degree,
            self.hub_length,
        )
        if transpose:
            block.transposed()
        return block

    def __repr__(self) -> str:
        sizes = f"num_nodes={self.num_nodes}, num_edges={self.num_edges}"
        return f"Graph({sizes}, directed={self.directed}, device='{self.device}')"
