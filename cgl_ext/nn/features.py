"""Node features, kept as they arrived: one chunk a batch, each dense or sparse."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from cgl_ext._native import empty

# Under this share of non-zeros, a sparse product beats a dense one on cached aggregates.
SPARSE_BELOW = 0.04


def offsets_of(lengths: Tensor) -> Tensor:
    """0, then the running sums of `lengths`."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


@dataclass(frozen=True)
class Csr:
    """Sparse rows. No column repeats within a row."""

    offsets: Tensor  # int64 [n + 1]
    columns: Tensor  # int32
    values: Tensor
    width: int

    @staticmethod
    def of(rows: Tensor | Csr) -> Csr:
        if isinstance(rows, Csr):
            return rows
        row, column = rows.nonzero(as_tuple=True)
        offsets = offsets_of(torch.bincount(row, minlength=len(rows)))
        return Csr(offsets, column.int(), rows[row, column], rows.shape[1])

    @staticmethod
    def concatenate(parts: Sequence[Csr]) -> Csr:
        if len(parts) == 1:
            return parts[0]
        return Csr(
            offsets_of(torch.cat([part.offsets.diff() for part in parts])),
            torch.cat([part.columns for part in parts]),
            torch.cat([part.values for part in parts]),
            parts[0].width,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Tensor) -> Csr:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(lengths)
        entries = (starts - offsets[:-1]).repeat_interleave(lengths)
        entries += torch.arange(len(entries), device=rows.device)
        columns, values = (part.index_select(0, entries) for part in (self.columns, self.values))
        return Csr(offsets, columns, values, self.width)

    def to(self, device: torch.device) -> Csr:
        parts = self.offsets.to(device), self.columns.to(device), self.values.to(device)
        return Csr(*parts, self.width)


@dataclass(frozen=True)
class Features:
    """The rows of all nodes so far. Immutable: `append` shares the earlier chunks."""

    width: int
    dtype: torch.dtype
    device: torch.device
    chunks: tuple[Tensor | Csr, ...] = ()
    verify: Callable[[Tensor], None] | None = None  # checks rows mapped from disk before a read

    @staticmethod
    def of(rows: Tensor) -> Features:
        return Features(rows.shape[1], rows.dtype, rows.device).append(rows)

    def append(self, chunk: Tensor | Csr) -> Features:
        chunks = (*self.chunks, chunk) if len(chunk) else self.chunks
        return replace(self, chunks=chunks)

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    @cached_property
    def is_sparse(self) -> bool:
        stored = sum(len(c.values) if isinstance(c, Csr) else c.numel() for c in self.chunks)
        return stored < SPARSE_BELOW * len(self) * self.width

    def dense(self, nodes: Tensor) -> Tensor:
        """The rows of `nodes`, [len(nodes), width]."""
        out = empty((len(nodes), self.width), dtype=self.dtype, device=self.device)
        if any(isinstance(chunk, Csr) for chunk in self.chunks):
            out.zero_()
        for chunk, rows, at in self._by_chunk(nodes):
            if isinstance(chunk, Csr):
                part = chunk[rows]
                out[at.repeat_interleave(part.offsets.diff()), part.columns] = part.values
            elif len(rows) == len(nodes):
                torch.index_select(chunk, 0, rows, out=out)
            else:
                out.index_put_((at,), chunk.index_select(0, rows))
        return out

    def sparse(self, nodes: Tensor) -> Csr:
        """The same rows in sparse form."""
        found = [(Csr.of(chunk[rows]), at) for chunk, rows, at in self._by_chunk(nodes)]
        if not found:
            return Csr.of(self.dense(nodes))
        parts, places = zip(*found, strict=True)
        rows = Csr.concatenate(parts)
        return rows if len(parts) == 1 else rows[torch.cat(places).argsort()]

    @cached_property
    def _starts(self) -> Tensor:
        return offsets_of(torch.tensor([len(c) for c in self.chunks], device=self.device).long())

    def _by_chunk(self, nodes: Tensor) -> Iterator[tuple[Tensor | Csr, Tensor, Tensor]]:
        """Each chunk that holds some of `nodes`, their rows in it, and their places in `nodes`."""
        if self.verify:
            self.verify(nodes)
        owner = torch.bucketize(nodes.contiguous(), self._starts, right=True) - 1
        rows = nodes - self._starts[owner]
        counts = torch.bincount(owner, minlength=len(self.chunks)).tolist()
        for chunk, at in zip(self.chunks, owner.argsort(stable=True).split(counts), strict=True):
            if len(at):
                yield chunk, rows[at], at
