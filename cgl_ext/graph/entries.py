"""The stored form of what a graph gained between two snapshots.

`nodes` is int64 [2]: the node counts before and after. `in_rows` (ascending) are the nodes that
gained incoming edges, `in_counts` how many each, and `in_columns` their sources, in row order. A
directed graph has the same under `out_` for its transpose. Those are all int32.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext.graph.adjacency import Adjacency
from cgl_ext.graph.checks import MAX_NODES, checked_ids
from cgl_ext.graph.store import Store

_SIDES = ("in", "out")
_PARTS = ("rows", "counts", "columns")


class _Side(NamedTuple):
    batch: Adjacency
    target: Tensor  # This is the row of each entry.


def pack_entries(
    sides: Sequence[Adjacency], before: Sequence[Adjacency | None]
) -> dict[str, Tensor]:
    """Return the entries that each of `sides` has beyond its counterpart in `before`."""
    known = 0 if before[0] is None else len(before[0].length)
    entries = {"nodes": torch.tensor([known, len(sides[0].length)])}
    for name, now, then in zip(_SIDES, sides, before, strict=False):
        skipped = torch.zeros_like(now.length)
        if then is not None:
            skipped[:known] = then.length
        rows = (now.length > skipped).nonzero()[:, 0]
        view, skipped = now.select(rows), skipped[rows]
        added = Adjacency(view.start + skipped, view.length - skipped, now.columns).packed()
        for part, value in zip(_PARTS, (rows.int(), added.length, added.columns), strict=True):
            entries[f"{name}_{part}"] = value
    return entries


def unpack_entries(entries: Mapping[str, Tensor], stores: Sequence[Store]) -> list[Adjacency]:
    """Return the rows to append to each store, after checking that they keep the graph simple."""
    names = _SIDES[: len(stores)]
    expected = {"nodes"} | {f"{name}_{part}" for name in names for part in _PARTS}
    _require(
        set(entries) == expected,
        f"{'a directed' if len(stores) == 2 else 'an undirected'} graph needs the keys "
        f"{sorted(expected)}, got {sorted(entries)}",
    )
    for key, value in entries.items():
        dtype = torch.int64 if key == "nodes" else torch.int32
        fits = isinstance(value, Tensor) and value.dtype == dtype and value.dim() == 1
        _require(fits, f"{key} is not a vector of {dtype}")
    _require(len(entries["nodes"]) == 2, "nodes does not hold two counts")
    known, num_nodes = entries["nodes"].tolist()
    present = len(stores[0].length)
    _require(known == present, f"they follow a graph of {known} nodes, and this one has {present}")
    _require(known <= num_nodes <= MAX_NODES, f"they take {known} nodes to {num_nodes}")

    sides = [_read_side(entries, name, num_nodes, stores[0].pool.device) for name in names]
    # Undirected, the first side is also the last, and must be its own mirror image.
    first, last = sides[0], sides[-1]
    direct = stores[-1].unseen(last.batch.columns, last.target, num_nodes, False).packed()
    _require(len(direct.columns) == len(last.target), "an edge is repeated, or is a self loop")
    mirror = stores[-1].unseen(first.target, first.batch.columns, num_nodes, False).packed()
    _require(
        len(first.target) == len(last.target)
        and torch.equal(direct.length, mirror.length)
        and torch.equal(direct.columns, mirror.columns),
        "an edge is stored at only one of its ends",
    )
    return [side.batch for side in sides]


def _read_side(
    entries: Mapping[str, Tensor], name: str, num_nodes: int, device: torch.device
) -> _Side:
    rows, counts, columns = (entries[f"{name}_{part}"].to(device).contiguous() for part in _PARTS)
    try:
        checked_ids(rows, num_nodes, f"{name}_rows")
        checked_ids(columns, num_nodes, f"{name}_columns")
    except IndexError as error:
        _require(False, str(error))
    _require(bool((rows.diff() > 0).all()), f"{name}_rows does not ascend")
    _require(
        len(counts) == len(rows) and bool((counts > 0).all()) and counts.sum() == len(columns),
        f"{name}_counts does not match {name}_rows and {name}_columns",
    )
    length = torch.zeros(num_nodes, dtype=torch.int32, device=device)
    length[rows] = counts
    batch = Adjacency(length.cumsum(0) - length, length, columns)
    return _Side(batch, rows.repeat_interleave(counts.long(), output_size=len(columns)))


def _require(ok: object, reason: str) -> None:
    if not ok:
        raise InputError(f"the stored edges are damaged or belong to another graph: {reason}")
