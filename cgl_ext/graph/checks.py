"""Checks on the counts and ids that users pass, so that no kernel sees a bad one."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext._torch import unwrapped

MAX_NODES = 2**31 - 1

Ids = Tensor | np.ndarray | Sequence[Any]


def integer(value: Any, name: str) -> int:
    """Return `value` as an int, refusing floats and booleans."""
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer, got {value!r}")


def node_count(value: Any, name: str, known: int = 0) -> int:
    """Return `known + value`, checked to be a size that a graph can have."""
    count = integer(value, name)
    if count < 0:
        raise InputError(f"{name} must not be negative, got {count}")
    if known + count > MAX_NODES:
        raise InputError(f"a graph holds at most 2^31 - 1 nodes; {name} makes it {known + count}")
    return known + count


def usable_device(device: torch.device | str) -> torch.device:
    """Return the device, with its index, if graphs can live on it."""
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"graphs live on the CPU or a CUDA device, not on {device}")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"{device} was asked for, but torch sees no CUDA device: use 'cpu'")
    return torch.empty(0, device=device).device


def edge_list(edge_index: Ids | None, num_nodes: int, device: torch.device | None = None) -> Tensor:
    """Return a contiguous int32 or int64 `[2, E]` tensor of ids below `num_nodes`."""
    edges = _as_tensor([] if edge_index is None else edge_index, "edge_index")
    device = usable_device(edges.device) if device is None else device
    if edges.shape == (0,):
        edges = edges.reshape(2, 0)
    if edges.dim() != 2 or len(edges) != 2:
        hint = ": transpose it" if edges.dim() == 2 and edges.shape[1] == 2 else ""
        raise InputError(f"edge_index must have shape [2, E], got {list(edges.shape)}{hint}")
    return checked_ids(edges, num_nodes, "edge_index").to(device).contiguous()


def node_list(nodes: Ids, num_nodes: int, device: torch.device, name: str) -> Tensor:
    """Return a new int64 vector of ids below `num_nodes`, from ids or from a mask."""
    ids = _as_tensor(nodes, name)
    if ids.dim() != 1:
        raise InputError(f"{name} must be a vector of node ids, got shape {list(ids.shape)}")
    if ids.dtype == torch.bool:
        if len(ids) != num_nodes:
            raise InputError(f"{name} is a mask of {len(ids)} nodes; the graph has {num_nodes}")
        ids = ids.nonzero()[:, 0]
    return checked_ids(ids, num_nodes, name).to(device, torch.int64, copy=True)


def checked_ids(ids: Tensor, num_nodes: int, name: str) -> Tensor:
    """Return `ids` as int32 or int64, after checking that each names a node."""
    if ids.numel() == 0:
        return ids.long()
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"{name} must hold integer node ids, got {ids.dtype}")
    if ids.dtype != torch.int32:
        ids = ids.long()
    low, high = torch.stack(ids.aminmax()).tolist()
    if low < 0 or high >= num_nodes:
        bad = low if low < 0 else high
        where = (ids == bad).nonzero()[0].tolist()
        raise IndexError(f"{name}{where} is node {bad}, but the graph has {num_nodes} nodes")
    return ids


def _as_tensor(ids: Ids, name: str) -> Tensor:
    if not isinstance(ids, Tensor):
        try:
            # torch takes neither read-only arrays nor negative strides.
            return torch.from_numpy(np.require(np.asarray(ids), requirements=["C", "W"]))
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold integer node ids: {error}") from None
    if ids.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor of node ids, got {ids.layout}")
    return unwrapped(ids).as_subclass(Tensor)
