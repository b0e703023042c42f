"""One direction of a growing graph: its rows, and the room they have to grow in."""

from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._native import empty
from cgl_ext.graph.adjacency import Adjacency, sort_edges, unfilled


class Store(NamedTuple):
    """Rows with slack. An append returns a new Store and writes only where no snapshot reads.

    Attributes:
        start: int64 `[rows]`, where each row begins in the pool.
        length: int32 `[rows]`.
        room: int32 `[rows]`, the entries that a row can hold where it is.
        ordered: int32 `[rows]`. This many of a row's first entries ascend.
        pool: int32, the entries.
        used: the pool is free from here on.
    """

    start: Tensor
    length: Tensor
    room: Tensor
    ordered: Tensor
    pool: Tensor
    used: int

    @classmethod
    def blank(cls, device: torch.device) -> Store:
        """Return a store without rows."""
        start, length, pool = unfilled(0, 0, device)[:3]
        return cls(start, length, length, length, pool, 0)

    def rows(self) -> Adjacency:
        """Return the rows as they are now."""
        return Adjacency(self.start, self.length, self.pool[: self.used])

    def unseen(self, source: Tensor, target: Tensor, num_nodes: int, symmetric: bool) -> Adjacency:
        """Return those of the edges that are not stored yet, as ascending rows."""
        batch = sort_edges(source, target, num_nodes, symmetric)
        if self.used:
            _C.drop_known(self.start, self.length, self.ordered, self.pool, *batch[:3])
        return batch

    def appended(self, batch: Adjacency) -> Store:
        """Return this store with each row of `batch` added to the end of the same row."""
        device = self.pool.device
        start = empty([len(batch.start)], dtype=torch.int64, device=device)
        length, room, ordered = (torch.empty_like(batch.length) for _ in range(3))

        def place(free: int, repack: bool) -> int:
            cursor = torch.full((1,), free, dtype=torch.int64, device=device)
            _C.place_rows(
                self.start, self.length, self.room, batch.length, repack, start, room, cursor
            )
            return int(cursor)

        pool, used = self.pool, place(self.used, repack=False)
        if used > len(pool):
            used = place(0, repack=True)
            pool = empty([2 * used], dtype=torch.int32, device=device)
        old = (self.start, self.length, self.ordered, self.pool)
        _C.append_rows(*old, *batch[:3], start, length, ordered, pool)
        return Store(start, length, room, ordered, pool, used)

    def cut(self, length: Tensor) -> Store:
        """Return this store with its rows cut back to an earlier snapshot's lengths."""
        rows = len(length)
        # Someone may still hold a later snapshot, so a row that loses entries loses its room too.
        room = torch.where(length == self.length[:rows], self.room[:rows], length)
        ordered = torch.minimum(self.ordered[:rows], length)
        return Store(self.start[:rows], length, room, ordered, self.pool, self.used)
