"""Block: some rows of a graph, over just the nodes they read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError
from cgl_ext._native import empty
from cgl_ext._torch import eager
from cgl_ext.graph.adjacency import Adjacency, unfilled
from cgl_ext.graph.checks import node_count
from cgl_ext.graph.matrix import Matrix


@dataclass(eq=False, repr=False)
class Block:
    """A rectangular piece of a graph, from `Graph.block`, `Graph.sample_block` or `Block.stack`.

    `gcn_aggregate(x, block)` takes a row of `x` for each of `sources`, and returns a row for each
    of `rows`, normalised by the whole graph's degrees. Treat the tensors as read-only.

    Attributes:
        rows: int64 whole-graph ids of the output rows.
        sources: int64 whole-graph ids of the nodes they read. If `rows` has no repeats, `sources`
            begins with it.
    """

    rows: Tensor
    sources: Tensor
    # A row of `incoming` has its own position among the sources, and then its neighbours'.
    incoming: Adjacency
    # These are the int32 degrees, in the whole graph, of the rows and of the sources.
    row_degree: Tensor
    source_degree: Tensor
    hub_length: int
    # In a sampled block this is each row's neighbours over its sampled neighbours, as float64.
    gain: Tensor | None = None
    outgoing: Adjacency | None = None  # This is the transpose, once it is built.

    @property
    def device(self) -> torch.device:
        """Where the block lives."""
        return self.rows.device

    @property
    def num_edges(self) -> int:
        """The number of entries, self loops not counted."""
        return len(self.incoming.columns) - len(self.rows)

    @property
    def own(self) -> Tensor:
        """The int64 position of each row among the sources."""
        return self.incoming.columns.index_select(0, self.incoming.start).long()

    @eager
    def edge_index(self) -> Tensor:
        """Return `[2, E]`: positions in `sources`, then positions in `rows`, with no self loops."""
        start, length, columns = self.incoming[:3]
        return Adjacency(start + 1, length - 1, columns).edge_index()

    @eager
    def transposed(self) -> Adjacency:
        """Return the transpose that a backward pass reads, building it the first time."""
        if self.outgoing is None:
            out = unfilled(len(self.sources), len(self.incoming.columns), self.device)
            loops = torch.empty_like(out.length)
            cursors = empty([len(loops) + 1], dtype=torch.int64, device=self.device)
            _C.transpose_rows(*self.incoming[:3], *out[:3], loops, cursors)
            self.outgoing = out._replace(loops=loops).with_chunks(self.hub_length)
        return self.outgoing

    def matrix(self, transposed: bool = False) -> Matrix:
        """Return the adjacency matrix, or its transpose, as the aggregation kernels take it."""
        rows, sources = self.row_degree, self.source_degree
        if not transposed:
            return Matrix(*self.incoming, row_degree=rows, source_degree=sources, gain=self.gain)
        outgoing = self.transposed() if self.outgoing is None else self.outgoing
        return Matrix(*outgoing, row_degree=sources, source_degree=rows, gain=self.gain)

    @staticmethod
    @eager
    def stack(blocks: Iterable[Block]) -> Block:
        """Join blocks, of one graph or several, along the diagonal: each reads its own sources."""
        parts = list(blocks)
        if not all(isinstance(part, Block) for part in parts):
            raise TypeError("Block.stack takes Blocks: make them with graph.block(rows)")
        devices = {str(part.device) for part in parts}
        if len(devices) != 1:
            raise InputError(f"Block.stack needs blocks on one device, got {sorted(devices)}")
        heights, widths = [len(part.rows) for part in parts], [len(part.sources) for part in parts]
        node_count(max(sum(heights), sum(widths)), "Block.stack")
        hub_length = max(part.hub_length for part in parts)
        block = Block(
            torch.cat([part.rows for part in parts]),
            torch.cat([part.sources for part in parts]),
            _diagonal([part.incoming for part in parts], widths).with_chunks(hub_length),
            torch.cat([part.row_degree for part in parts]),
            torch.cat([part.source_degree for part in parts]),
            hub_length,
        )
        if any(part.gain is not None for part in parts):
            gains = [torch.ones_like(p.rows) if p.gain is None else p.gain for p in parts]
            block.gain = torch.cat(gains)
        if any(part.outgoing is not None for part in parts):
            block.transposed()
        return block

    def __repr__(self) -> str:
        sizes = f"rows={len(self.rows)}, sources={len(self.sources)}, num_edges={self.num_edges}"
        return f"Block({sizes}, device='{self.device}')"


def number_sources(columns: Tensor, rows: Tensor, num_nodes: int) -> Tensor:
    """Return the nodes in `columns`, `rows` first, and rewrite `columns` as positions in them."""
    device = rows.device
    position = torch.empty(num_nodes, dtype=torch.int32, device=device)
    order = torch.arange(len(rows), dtype=torch.int32, device=device)
    position.index_copy_(0, rows, order)
    distinct = torch.equal(position.index_select(0, rows), order)
    leading = rows if distinct else rows[:0]
    marks, counts = torch.zeros(2, num_nodes // 32 + 1, dtype=torch.int32, device=device)
    _C.mark_sources(columns, leading, marks, counts)
    ends = counts.cumsum(0, dtype=torch.int32)
    sources = torch.empty(len(leading) + int(ends[-1]), dtype=torch.int64, device=device)
    sources[: len(leading)] = leading
    _C.number_sources(marks, ends, len(leading), position, sources, columns)
    return sources


def _diagonal(parts: Sequence[Adjacency], widths: Sequence[int]) -> Adjacency:
    out = Adjacency.allocate(torch.cat([part.length for part in parts]))
    pieces = out.columns.split([len(part.columns) for part in parts])
    shift = 0
    for part, piece, width in zip(parts, pieces, widths, strict=True):
        torch.add(part.columns, shift, out=piece)
        shift += width
    return out._replace(loops=torch.ones_like(out.length))
