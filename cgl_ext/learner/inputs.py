"""Checks and conversions of what users hand to a `Learner`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.features import Chunk
from cgl_ext.features.validation import as_chunk, as_tensor
from cgl_ext.graph.checks import edge_list, node_list
from cgl_ext.learner import rows
from cgl_ext.learner.encoding import has_far_column


def as_integers(name: str, value: Any, device: torch.device) -> Tensor:
    """A copy as an int64 vector. A column vector, as ogb's labels are, passes too."""
    tensor = as_tensor(name, value)
    whole = not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)
    require(whole or tensor.numel() == 0, f"{name} must hold integers, got {tensor.dtype}")
    flat = tensor.dim() <= 1 or tensor.shape[1:] == (1,)
    require(flat, f"{name} must be a vector, got shape {list(tensor.shape)}")
    return tensor.reshape(-1).to(device, torch.int64, copy=True)


def as_nodes(value: Any, num_nodes: int, device: torch.device) -> Tensor:
    """Node ids, from one id, several, or a mask over all nodes."""
    with _value_errors():
        return node_list(torch.atleast_1d(as_tensor("nodes", value)), num_nodes, device, "nodes")


@contextmanager
def _value_errors() -> Iterator[None]:
    """A learner answers every bad input with the one type."""
    try:
        yield
    except (IndexError, TypeError) as error:
        raise InputError(str(error)) from None


def as_edges(value: Any, old: int, new: int, ids: str | None, device: torch.device) -> Tensor:
    """`edge_index` in whole-graph ids, for a batch of `new` nodes after `old` ones."""
    if ids not in (None, "global", "batch"):
        raise unknown("ids", ids, ["global", "batch"])
    with _value_errors():
        edges = edge_list(value, new if ids == "batch" else old + new, device)
    require(
        ids is not None or edges.numel() == 0 or int(edges.max()) >= min(old, new),
        f"every edge joins nodes below {min(old, new)}, as if the batch were numbered from zero, "
        f'but its nodes start at {old}: pass ids="batch" if it is, or ids="global" if the edges '
        "do join old nodes",
    )
    return edges.long() + old if ids == "batch" else edges


def as_labels(name: str, value: Any, count: int, device: torch.device) -> Tensor:
    """A label or -1 for each of `count` nodes."""
    given = as_integers(name, value, device)
    require(len(given) == count, f"{name} has {len(given)} labels for {count} nodes")
    for bad in given[given < -1][:1].tolist():
        raise InputError(f"a label must be at least 0, or -1 for unknown, got {bad}")
    return given


def as_labelled(pair: Any, num_nodes: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Some nodes and their labels."""
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    require(is_pair, "labels must be a pair, (nodes, their labels)")
    nodes = as_nodes(pair[0], num_nodes, device)
    return nodes, as_labels("labels", pair[1], len(nodes), device)


def as_rows(x: Any, dtype: torch.dtype, device: torch.device, *, raw: bool) -> Chunk:
    """A checked copy of some features in `dtype`, or in float64 where digits would be lost: any
    digit if `raw`, and otherwise those that tell a column's values apart.

    Only `raw` features may have gaps, as NaN.
    """
    if not hasattr(x, "tocoo"):  # SciPy's sparse matrices stay as they are.
        x = as_tensor("x", x)
    if dtype == torch.float64 or not str(x.dtype).endswith(("64", "int32")):
        return as_chunk(x, dtype, device, raw)
    wide = as_chunk(x, torch.float64, device, raw)
    narrow = rows.cast(wide, dtype)
    before, after = rows.values_of(wide), rows.values_of(narrow)
    if bool(((after == before) | before.isnan()).all()):
        return narrow
    if raw or (bool(after.isfinite().all()) and has_far_column(wide)):
        return wide
    return as_chunk(x, dtype, device, raw)  # It refuses what is too large for the type.


def by_name(frame: Any, names: tuple[str, ...] | None) -> tuple[Any, tuple[str, ...]]:
    """A DataFrame's numbers in the order of the learner's columns, and the names of those."""
    own = tuple(map(str, frame.columns))
    require(len({*own}) == len(own), "x has two columns of the same name")
    names = own if names is None else names
    for name in sorted({*names} ^ {*own})[:1]:
        fault = "lacks" if name in names else "has, unlike earlier batches,"
        raise InputError(f"x {fault} the column {name!r}")
    for name, kind in frame.dtypes.items():
        numbers = kind.kind in "biuf"
        require(numbers, f"x's column {name!r} holds {kind}, not numbers: use cgl.learn_files")
    places = {name: place for place, name in enumerate(own)}
    return frame.iloc[:, [places[name] for name in names]].to_numpy(
        float, na_value=torch.nan
    ), names


def from_data(data: Any, y: Any) -> tuple[Any, Any, Any]:
    """`x`, `edge_index` and `y` of a PyG `Data`. Labels outside its `train_mask` stay unseen."""
    x = torch.empty(data.num_nodes, 0) if getattr(data, "x", None) is None else data.x
    if y is None and getattr(data, "y", None) is not None:
        y = as_labels("data.y", data.y, data.num_nodes, torch.device("cpu"))
        if (mask := getattr(data, "train_mask", None)) is not None:
            require(
                mask.shape == y.shape,
                "data.train_mask holds several splits: give the labels to learn as y=",
            )
            y = y.where(mask.to("cpu", torch.bool), -1)
    return x, data.edge_index, y
