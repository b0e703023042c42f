"""The parts of a state that grow: lists of files, to which a save appends what is new."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count, groupby, pairwise
from typing import Any

import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.graph import GrowingGraph
from cgl_ext.graph.adjacency import Adjacency
from cgl_ext.state.folder import Folder, Record
from cgl_ext.state.stored_features import join_features
from cgl_ext.state.tree import map_tensors

_MERGED_AT_LEAST = 8  # files
_MERGED_AT_MOST = 1 << 25  # bytes
_APART_FROM = 1 << 20  # bytes

Tensors = dict[str, Tensor]


def extended(folder: Folder, part: str, files: list[Record], new: Iterable[Any]) -> list[Record]:
    """`files` and one more for each of `new`.

    A run of small files of similar size at the end becomes one, so that years of daily batches
    leave few files, and no save rewrites much.
    """
    files = files + [folder.put(part, content) for content in new]
    keep, size = len(files), 0
    while keep:
        earlier = files[keep - 1]["bytes"]
        if 0 < 4 * size < earlier or size + earlier > _MERGED_AT_MOST:
            break
        keep, size = keep - 1, size + earlier
    if len(files) - keep < _MERGED_AT_LEAST:
        return files
    return [*files[:keep], folder.put(part, _JOINS[part]([*map(folder.get, files[keep:])]))]


def replay_edges(growing: GrowingGraph, segments: Sequence[Tensors]) -> None:
    """Append stored edges. An append visits every node, so those of few edges go together."""
    for large, run in groupby(segments, lambda s: len(s["in_columns"]) > int(s["nodes"][1])):
        for entries in run if large else [_join_edges([*run])]:
            growing.replay(entries)


def _join_edges(segments: Sequence[Tensors]) -> Tensors:
    """Consecutive results of `Graph.entries_since` as one, with each row in the same order."""
    spans = [segment["nodes"].tolist() for segment in segments]
    require(all(a[1] == b[0] for a, b in pairwise(spans)), "the files of edges are out of order")
    joined = {"nodes": torch.tensor([spans[0][0], spans[-1][1]])}
    for side in ("in", "out") if "out_rows" in segments[0] else ("in",):
        keys = [f"{side}_{name}" for name in ("rows", "counts", "columns")]
        rows, counts, columns = (torch.cat([segment[key] for segment in segments]) for key in keys)
        fits = len(rows) == len(counts) and (counts > 0).all() and counts.sum() == len(columns)
        require(bool(fits), "the counts of edges do not add up")
        rows, order = rows.sort(stable=True)
        pieces = Adjacency(counts.cumsum(0) - counts, counts, columns).select(order)
        rows, owner = rows.unique_consecutive(return_inverse=True)
        counts = torch.zeros_like(rows).index_add_(0, owner, pieces.length)
        joined |= dict(zip(keys, (rows, counts, pieces.packed().columns), strict=True))
    return joined


def join_labels(segments: Sequence[Tensors]) -> Tensors:
    """All `nodes` that have a label, and those `labels`."""
    none = torch.empty(0, dtype=torch.int64)
    return {key: torch.cat([none, *(s[key] for s in segments)]) for key in ("nodes", "labels")}


def join_lists(segments: Sequence[list[Any]]) -> list[Any]:
    """Several lists as one."""
    return [*chain.from_iterable(segments)]


_JOINS: dict[str, Callable[[Sequence[Any]], Any]] = {
    "edges": _join_edges,
    "features": join_features,
    "labels": join_labels,
    "ids": join_lists,
    "texts": join_lists,
}


def split_model(state: Any) -> list[Any]:
    """A tree without its large tensors, then each of those: one that stays is not written again."""
    apart: dict[int, Tensor] = {}
    places = count()

    def take(tensor: Tensor) -> Tensor:
        place = next(places)
        if tensor.nbytes < _APART_FROM:
            return tensor
        apart[place] = tensor
        return torch.empty(0)

    rest = map_tensors(state, take)
    return [{"state": rest, "apart": [*apart]}, *apart.values()]


def join_model(files: Sequence[Any]) -> Any:
    """The inverse of `split_model`."""
    apart, places = dict(zip(files[0]["apart"], files[1:], strict=True)), count()
    return map_tensors(files[0]["state"], lambda tensor: apart.get(next(places), tensor))
