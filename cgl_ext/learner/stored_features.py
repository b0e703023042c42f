"""Features on disk, with a checksum for each small block of rows.

A large state maps its features instead of reading them, and checks a block when it is first used.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.features import Chunk, FeatureStore, SparseRows
from cgl_ext.learner.folder import damaged

_BLOCK_BYTES = 1 << 15
_FILE_BYTES = 1 << 28  # bounds the copy that writing a file takes

Stored = dict[str, Any]  # a chunk's arrays, `block_rows` and `checksums`


def files_from(features: FeatureStore, first: int) -> Iterator[list[Stored]]:
    """The contents of the files that hold the rows from `first` on."""
    if features.verify is not None:  # or damaged rows would be saved with fresh checksums
        features.verify(torch.arange(first, len(features)))
    for chunk in features.chunks:
        step = _rows_within(chunk, _FILE_BYTES)
        for start in range(max(first, 0), len(chunk), step):
            yield [_stored(_cut(chunk, start, start + step).to(torch.device("cpu")))]
        first -= len(chunk)


def join_features(files: Sequence[list[Stored]]) -> list[Stored]:
    """Several files as one. Dense stays dense and sparse sparse: that decides which kernels run."""
    chunks: list[Any] = [chunk_of(stored) for file in files for stored in file]
    runs = groupby(chunks, lambda chunk: isinstance(chunk, SparseRows))
    return [
        _stored((SparseRows.concatenate if sparse else torch.cat)([*run])) for sparse, run in runs
    ]


def chunk_of(stored: Stored) -> Chunk:
    """The rows themselves."""
    if "dense" in stored:
        return stored["dense"]
    return SparseRows(stored["offsets"], stored["columns"], stored["values"], stored["width"])


class Verifier:
    """Checks the blocks that hold some nodes' rows, each block once."""

    def __init__(self, stored: Sequence[Stored], like: FeatureStore, state: Path) -> None:
        self._chunks, self._state = [*map(chunk_of, stored)], state
        # A row a block: the node after its last, its chunk, its rows there, and its checksum.
        blocks, first = [np.empty((0, 5), np.int64)], 0
        for index, (chunk, own) in enumerate(zip(self._chunks, stored, strict=True)):
            require(_fits(chunk, like), "the features have another shape or type than was saved")
            start = np.arange(0, len(chunk), own["block_rows"])
            stop = np.minimum(start + own["block_rows"], len(chunk))
            owner, checksums = np.full_like(start, index), own["checksums"].numpy()
            blocks.append(np.stack([first + stop, owner, start, stop, checksums], axis=1))
            first += len(chunk)
        self._blocks = np.concatenate(blocks)
        self._ends = self._blocks[:, 0].copy()
        # The last entry stands for the nodes that have come since.
        self._unchecked = np.arange(len(self._ends) + 1) < len(self._ends)

    def __call__(self, nodes: Tensor) -> None:
        wanted = np.zeros_like(self._unchecked)
        wanted[self._ends.searchsorted(nodes.cpu().numpy(), side="right")] = True
        self._check(np.flatnonzero(wanted & self._unchecked))

    def check_all(self) -> None:
        self._check(np.flatnonzero(self._unchecked))

    def _check(self, blocks: np.ndarray) -> None:
        arrays = [*map(_arrays, self._chunks)] if len(blocks) else []
        for end, owner, start, stop, checksum in self._blocks[blocks].tolist():
            chunk, parts = self._chunks[owner], _block(arrays[owner], start, stop)
            if _checksum(parts) != checksum or (
                isinstance(chunk, SparseRows) and _strays(parts, chunk)
            ):
                nodes = f"{end - stop + start:,} to {end - 1:,}"
                raise damaged(self._state, f"the features of nodes {nodes} have changed")
        self._unchecked[blocks] = False


def _stored(chunk: Chunk) -> Stored:
    rows, arrays = _rows_within(chunk, _BLOCK_BYTES), _arrays(chunk)
    sums = [_checksum(_block(arrays, start, start + rows)) for start in range(0, len(chunk), rows)]
    own = (
        {"dense": chunk}
        if isinstance(chunk, Tensor)
        else {key: getattr(chunk, key) for key in chunk.__match_args__}
    )
    return {**own, "block_rows": rows, "checksums": torch.tensor(sums)}


def _tensors(chunk: Chunk) -> list[Tensor]:
    return (
        [chunk.offsets, chunk.columns, chunk.values] if isinstance(chunk, SparseRows) else [chunk]
    )


def _arrays(chunk: Chunk) -> list[np.ndarray]:
    return [tensor.contiguous().numpy() for tensor in _tensors(chunk)]


def _rows_within(chunk: Chunk, size: int) -> int:
    return max(1, size * len(chunk) // sum(tensor.nbytes for tensor in _tensors(chunk)))


def _block(arrays: Sequence[Any], start: int, stop: int) -> list[Any]:
    """The part of each of a chunk's arrays that belongs to some rows."""
    if len(arrays) == 1:
        return [arrays[0][start:stop]]
    offsets = arrays[0][start : stop + 1]
    return [offsets, *(array[offsets[0] : offsets[-1]] for array in arrays[1:])]


def _cut(chunk: Chunk, start: int, stop: int) -> Chunk:
    parts = _block(_tensors(chunk), start, stop)
    if isinstance(chunk, SparseRows):
        return SparseRows(parts[0] - parts[0][0], parts[1], parts[2], chunk.width)
    return parts[0]


def _checksum(parts: Sequence[np.ndarray]) -> int:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part.data, checksum)
    return checksum


def _fits(chunk: Chunk, like: FeatureStore) -> bool:
    if isinstance(chunk, SparseRows):
        types = [(tensor.dtype, tensor.dim()) for tensor in _tensors(chunk)]
        expected = [(torch.int64, 1), (torch.int32, 1), (like.dtype, 1)]
        return (chunk.width, types) == (like.width, expected)
    return (chunk.dtype, chunk.shape[1:]) == (like.dtype, (like.width,))


def _strays(parts: Sequence[np.ndarray], chunk: SparseRows) -> bool:
    """Whether a sparse block has an index that no kernel may see, whatever its checksum says."""
    offsets, columns, values = parts
    ordered = offsets[0] >= 0 and (offsets[1:] >= offsets[:-1]).all()
    whole = offsets[-1] - offsets[0] == len(columns) == len(values)
    return not (ordered and whole and columns.view(np.uint32).max(initial=0) < chunk.width)
