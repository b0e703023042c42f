"""Node features, kept as they arrived: one chunk a batch, each dense or sparse."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from cgl_ext._native import empty
from cgl_ext.features.sparse import SparseRows, copy_runs, offsets_of

# Features with less than this share of non-zeros are stored as sparse rows.
SPARSE_BELOW = 0.04
_MOST_JOINED = 1 << 22
_SAMPLED_ROWS = 64

Chunk = Tensor | SparseRows


@dataclass(frozen=True)
class FeatureStore:
    """The rows of all nodes so far. Immutable: `append` shares the earlier chunks."""

    width: int
    dtype: torch.dtype
    device: torch.device
    chunks: tuple[Chunk, ...] = ()
    verify: Callable[[Tensor], None] | None = None  # reads these nodes' rows from disk, if not yet

    @staticmethod
    def of(rows: Tensor) -> FeatureStore:
        return FeatureStore(rows.shape[1], rows.dtype, rows.device).append(rows)

    def append(self, chunk: Chunk) -> FeatureStore:
        chunks = (*self.chunks, chunk) if len(chunk) else self.chunks
        return replace(self, chunks=chunks)

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    @cached_property
    def is_sparse(self) -> bool:
        stored = sum(len(c.values) if isinstance(c, SparseRows) else c.numel() for c in self.chunks)
        return stored < SPARSE_BELOW * len(self) * self.width

    @cached_property
    def density(self) -> float:
        """The share of non-zeros in a sample of rows, which does not depend on the chunks."""
        sample = torch.arange(0, len(self), len(self) // _SAMPLED_ROWS + 1, device=self.device)
        return len(self.sparse(sample).values) / max(len(sample) * self.width, 1)

    def dense(self, nodes: Tensor) -> Tensor:
        """The rows of `nodes`, [len(nodes), width]."""
        out = empty((len(nodes), self.width), dtype=self.dtype, device=self.device)
        if any(isinstance(chunk, SparseRows) for chunk in self.chunks):
            out.zero_()
        for chunk, rows, at in self._by_chunk(nodes):
            if isinstance(chunk, SparseRows):
                part = chunk[rows]
                out[at.repeat_interleave(part.offsets.diff()), part.columns] = part.values
            else:
                lengths = torch.full_like(rows, self.width)
                copy_runs(chunk, rows * self.width, lengths, out, at * self.width)
        return out

    def sparse(self, nodes: Tensor) -> SparseRows:
        """The same rows in sparse form."""
        if self._joined:
            return self._joined[nodes]
        found = [(SparseRows.of(chunk[rows]), at) for chunk, rows, at in self._by_chunk(nodes)]
        if not found:
            return SparseRows.of(self.dense(nodes))
        parts, places = zip(*found, strict=True)
        rows = SparseRows.concatenate(parts)
        return rows if len(parts) == 1 else rows[torch.cat(places).argsort()]

    @cached_property
    def _joined(self) -> SparseRows | None:
        """All rows as one matrix, if they are sparse, in memory and cheap to copy."""
        parts = [chunk for chunk in self.chunks if isinstance(chunk, SparseRows)]
        if self.verify or not 0 < len(parts) == len(self.chunks):
            return None
        cheap = len(parts) == 1 or sum(len(part.values) for part in parts) <= _MOST_JOINED
        return SparseRows.concatenate(parts) if cheap else None

    @cached_property
    def _starts(self) -> Tensor:
        return offsets_of(torch.tensor([len(c) for c in self.chunks], device=self.device).long())

    def _by_chunk(self, nodes: Tensor) -> Iterator[tuple[Chunk, Tensor, Tensor]]:
        """Each chunk that holds some of `nodes`, their rows in it, and their places in `nodes`."""
        if self.verify:
            self.verify(nodes)
        owner = torch.bucketize(nodes.contiguous(), self._starts, right=True) - 1
        rows = nodes - self._starts[owner]
        counts = torch.bincount(owner, minlength=len(self.chunks)).tolist()
        for chunk, at in zip(self.chunks, owner.argsort(stable=True).split(counts), strict=True):
            if len(at):
                yield chunk, rows[at], at
