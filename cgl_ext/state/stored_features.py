"""Features on disk, with a checksum for each small block of rows.

A large state reads and checks a block only when it is first used.
"""

import threading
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
from cgl_ext.state.content import Content
from cgl_ext.state.folder import damaged
from cgl_ext.state.tree import header_size, outline

_BLOCK_BYTES = 1 << 15
_FILE_BYTES = 1 << 28  # bounds the copy that writing a file takes

_HEADER_AT_MOST = 100_000_000  # bytes, as safetensors has it
_TYPES = {"F32": torch.float32, "F64": torch.float64, "I32": torch.int32, "I64": torch.int64}
_READING = threading.Lock()  # A lock in each reader would stop deepcopy.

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


class BlockReader:
    """Fills `chunks`, which start as untouched memory, with the blocks that hold nodes' rows."""

    def __init__(self, files: Sequence[Content], like: FeatureStore, state: Path) -> None:
        self.chunks: list[Chunk] = []
        self._sources: list[tuple[Content, list[int]]] = []  # where each array of a chunk starts
        self._state = state
        # A row a block: the node after its last, its chunk, its rows there, and its checksum.
        blocks, first = [np.empty((0, 5), np.int64)], 0
        for file in files:
            for stored, starts in _unread(file):
                chunk, checksums = chunk_of(stored), stored["checksums"]
                require(
                    _fits(chunk, like), "the features have another shape or type than was saved"
                )
                start = np.arange(0, len(chunk), stored["block_rows"])
                stop = np.minimum(start + stored["block_rows"], len(chunk))
                sums = np.frombuffer(file.read(starts[id(checksums)], checksums.nbytes), np.int64)
                owner = np.full_like(start, len(self.chunks))
                blocks.append(np.stack([first + stop, owner, start, stop, sums], axis=1))
                self.chunks.append(chunk)
                self._sources.append((file, [starts[id(tensor)] for tensor in _tensors(chunk)]))
                first += len(chunk)
        self._blocks = np.concatenate(blocks)
        self._ends = self._blocks[:, 0].copy()
        # The last entry stands for the nodes that have come since.
        self._unread = np.arange(len(self._ends) + 1) < len(self._ends)

    def __call__(self, nodes: Tensor) -> None:
        if self._unread.any():
            wanted = np.zeros_like(self._unread)
            wanted[self._ends.searchsorted(nodes.cpu().numpy(), side="right")] = True
            self.read(wanted)

    def read(self, wanted: np.ndarray | bool = True) -> None:
        """Read the blocks of a mask, or all. Each is read once."""
        with _READING:
            blocks = np.flatnonzero(wanted & self._unread)
            arrays = [*map(_arrays, self.chunks)] if len(blocks) else []
            for end, owner, start, stop, checksum in self._blocks[blocks].tolist():
                parts = self._parts(owner, arrays[owner], start, stop)
                if parts is None or _checksum([part for _, part in parts]) != checksum:
                    nodes = f"{end - stop + start:,} to {end - 1:,}"
                    raise damaged(self._state, f"the features of nodes {nodes} have changed")
                for array, (place, part) in zip(arrays[owner], parts, strict=True):
                    array[place] = part
            self._unread[blocks] = False

    def _parts(
        self, owner: int, arrays: list[np.ndarray], start: int, stop: int
    ) -> list[tuple[slice, np.ndarray]] | None:
        """Each array's part of a block, with its place. None if the file is cut short, or has an
        index that no kernel may see, whatever its checksum says."""
        file, starts = self._sources[owner]

        def part(index: int, begin: int, end: int) -> tuple[slice, np.ndarray]:
            room = arrays[index][begin:end]
            data = file.read(starts[index] + begin * room[:1].nbytes, room.nbytes)
            return slice(begin, end), np.frombuffer(data, room.dtype).reshape(room.shape)

        try:
            if len(arrays) == 1:
                return [part(0, start, stop)]
            parts = [part(0, start, stop + 1)]
            offsets = parts[0][1]
            ordered = offsets[0] >= 0 and (offsets[1:] >= offsets[:-1]).all()
            if not ordered or offsets[-1] > min(map(len, arrays[1:])):
                return None
            parts += [part(index, int(offsets[0]), int(offsets[-1])) for index in (1, 2)]
        except ValueError:
            return None
        within = parts[1][1].view(np.uint32).max(initial=0) < self.chunks[owner].shape[1]
        return parts if within else None


def _unread(file: Content) -> list[tuple[Stored, dict[int, int]]]:
    """A file's chunks with tensors that are not filled yet, and by a tensor's `id` its start."""
    size, starts = header_size(file.read(0, 8)), {}
    require(size <= _HEADER_AT_MOST, "a file of features has no header")

    def unfilled(_: str, entry: dict[str, Any]) -> Tensor:
        tensor = torch.empty(entry["shape"], dtype=_TYPES[entry["dtype"]], device="cpu")
        starts[id(tensor)] = size + entry["data_offsets"][0]
        return tensor

    return [(stored, starts) for stored in outline(file.read(0, size), unfilled)]


def _stored(chunk: Chunk) -> Stored:
    rows, arrays = _rows_within(chunk, _BLOCK_BYTES), _arrays(chunk)
    sums = [_checksum(_block(arrays, start, start + rows)) for start in range(0, len(chunk), rows)]
    own: Stored = (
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
    total = sum(tensor.nbytes for tensor in _tensors(chunk))
    return max(1, size * len(chunk) // total if total else len(chunk))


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
