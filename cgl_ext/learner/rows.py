"""What a learner does to rows of features, be they dense or sparse."""

from dataclasses import replace

import torch
from torch import Tensor

from cgl_ext.features import Chunk, FeatureStore, SparseRows, offsets_of

Entries = tuple[Tensor, Tensor, Tensor]  # the row, the column and the value of each


def values_of(chunk: Chunk) -> Tensor:
    return chunk.values if isinstance(chunk, SparseRows) else chunk


def cast(chunk: Chunk, dtype: torch.dtype) -> Chunk:
    if isinstance(chunk, SparseRows):
        return SparseRows(chunk.offsets, chunk.columns, chunk.values.to(dtype), chunk.width)
    return chunk.to(dtype)


def store_of(chunk: Chunk) -> FeatureStore:
    return FeatureStore(chunk.shape[1], values_of(chunk).dtype, values_of(chunk).device, (chunk,))


def chunks_of(store: FeatureStore) -> tuple[Chunk, ...]:
    """The store's chunks, once all their rows have been read from disk."""
    if store.verify:
        store.verify(torch.arange(len(store), device=store.device))
    return store.chunks


def entries_of(chunk: Chunk) -> Entries:
    rows = SparseRows.of(chunk)
    return torch.repeat_interleave(rows.offsets.diff()), rows.columns.long(), rows.values


def from_entries(parts: list[Entries], shape: tuple[int, int]) -> SparseRows:
    """Sparse rows in which entries at the same place add up."""
    row, column, value = map(torch.cat, zip(*parts, strict=True))
    places, owner = (row * shape[1] + column).unique(return_inverse=True)
    sums = value.new_zeros(len(places)).index_add_(0, owner, value)
    places, sums = places[sums != 0], sums[sums != 0]
    offsets = offsets_of(torch.bincount(places // shape[1], minlength=shape[0]))
    return SparseRows(offsets, (places % shape[1]).int(), sums, shape[1])


def with_rows(store: FeatureStore, nodes: Tensor, rows: Chunk) -> FeatureStore:
    """A store in which the distinct `nodes` have `rows`. It shares the chunks that stay."""
    new, chunks, first = store_of(rows), [], 0
    for chunk in chunks_of(store):
        at = torch.nonzero((nodes >= first) & (nodes < first + len(chunk)))[:, 0]
        places, first = nodes[at] - first, first + len(chunk)
        if len(at) and isinstance(chunk, SparseRows):
            order = torch.arange(len(chunk), device=store.device)
            order[places] = len(chunk) + torch.arange(len(at), device=store.device)
            chunk = SparseRows.concatenate([chunk, new.sparse(at)])[order]
        elif len(at) and isinstance(chunk, Tensor):
            chunk = chunk.index_put((places,), new.dense(at))
        chunks.append(chunk)
    return replace(store, chunks=tuple(chunks), verify=None)
