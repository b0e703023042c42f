"""Checks and conversions of what users hand to a `Learner`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.features.validation import as_tensor
from cgl_ext.graph.checks import edge_list, node_list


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
