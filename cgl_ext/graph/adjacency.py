"""The one storage layout that graphs and blocks share."""

from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._native import empty


class Adjacency(NamedTuple):
    """CSR with slack. These are the first fields of `Matrix`, which describes them."""

    start: Tensor
    length: Tensor
    columns: Tensor
    loops: Tensor | None = None
    chunks: Tensor | None = None

    @classmethod
    def allocate(cls, length: Tensor) -> Adjacency:
        """Return rows of these lengths, back to back and not yet filled."""
        ends = length.cumsum(0, dtype=torch.int64)
        entries = int(ends[-1]) if len(ends) else 0
        return cls(ends - length, length, empty([entries], dtype=torch.int32, device=length.device))

    def select(self, rows: Tensor) -> Adjacency:
        """Return a view of some rows."""
        start, length = self.start.index_select(0, rows), self.length.index_select(0, rows)
        return Adjacency(start, length, self.columns)

    def packed(self, first: Tensor | None = None) -> Adjacency:
        """Return a copy without gaps, in which row i begins with `first[i]` if that is given."""
        out = Adjacency.allocate(self.length if first is None else self.length + 1)
        _C.copy_rows(self.start, self.length, self.columns, first, out.start, out.columns)
        return out

    def edge_index(self) -> Tensor:
        """Return the entries as int64 `[2, E]`, column then row, in the order they are stored."""
        tight = self.packed()
        rows = torch.repeat_interleave(tight.length.long(), output_size=len(tight.columns))
        return torch.stack([tight.columns, rows])

    def with_chunks(self, hub_length: int) -> Adjacency:
        """Cut rows of more than `hub_length` neighbours into chunks; 0 leaves every row whole."""
        if not hub_length:
            return self._replace(chunks=None)
        neighbours = self.length if self.loops is None else self.length - self.loops
        hubs = (neighbours > hub_length).nonzero()[:, 0]
        if not len(hubs):
            return self._replace(chunks=None)
        sizes = neighbours[hubs].long()
        counts = (sizes + (hub_length - 1)) // hub_length
        hub = torch.repeat_interleave(counts)
        index = torch.arange(len(hub), device=hub.device) - (counts.cumsum(0) - counts)[hub]
        begin = index * hub_length
        end = torch.minimum(begin + hub_length, sizes[hub])
        return self._replace(chunks=torch.stack([hubs[hub], begin, end], dim=1).int())

    def to(self, device: torch.device) -> Adjacency:
        """Return a copy on `device`, without gaps and without chunks."""
        tight = self.packed()
        loops = None if self.loops is None else self.loops.to(device)
        return Adjacency(
            tight.start.to(device), tight.length.to(device), tight.columns.to(device), loops
        )


def unfilled(rows: int, entries: int, device: torch.device) -> Adjacency:
    """Return arrays for a kernel that lays the rows out itself."""
    return Adjacency(
        empty([rows], dtype=torch.int64, device=device),
        empty([rows], dtype=torch.int32, device=device),
        empty([entries], dtype=torch.int32, device=device),
    )


def sort_edges(source: Tensor, target: Tensor, num_nodes: int, symmetric: bool) -> Adjacency:
    """Group edges by target into ascending rows, without repeats or self loops."""
    rows = unfilled(num_nodes, len(source) * (1 + symmetric), source.device)
    cursors = empty([num_nodes + 1], dtype=torch.int64, device=source.device)
    _C.sort_edges(source, target, symmetric, rows.start, rows.length, rows.columns, cursors)
    return rows
