"""Checks and conversions of what users hand to a `Learner`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._settings import require, unknown
from cgl_ext.graph.checks import edge_list, node_list
from cgl_ext.nn.features import SPARSE_BELOW, Csr, offsets_of


def pick_device(device: str | torch.device) -> torch.device:
    """`"auto"` is a GPU if there is one and this build has its kernels."""
    built = bool(_C.build_info()["cuda_architectures"])
    if device == "auto":
        usable = (
            built and torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
        )
        device = "cuda" if usable else "cpu"
    try:
        device = torch.device(device)
    except RuntimeError:
        raise unknown("device", device, ["auto", "cpu", "cuda"]) from None
    if device.type == "cpu":
        return torch.device("cpu")
    require(device.type == "cuda", f"device must be auto, cpu or cuda, got {device}")
    require((device.index or 0) < torch.cuda.device_count(), f"torch finds no device {device}")
    require(built, "cgl_ext was built without CUDA: put nvcc on PATH and reinstall with CGL_CUDA=1")
    return torch.empty(0, device=device).device


def as_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach()
    try:
        array = np.asarray(value)
        require(array.dtype.kind in "biuf", f"it holds {array.dtype}")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # only read
            return torch.from_numpy(np.require(array, requirements="C"))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None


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
        raise ValueError(str(error)) from None


def as_chunk(x: Any, dtype: torch.dtype, device: torch.device) -> Tensor | Csr:
    """A checked copy of a batch's features, sparse if few are non-zero, however they came."""
    scipy_sparse = sys.modules.get("scipy.sparse")
    is_scipy = scipy_sparse is not None and scipy_sparse.issparse(x)
    if not is_scipy:
        x = as_tensor("x", x)
    require(len(x.shape) == 2, f"x must have shape [nodes, features], got {list(x.shape)}")
    require(x.shape[1] > 0 or x.shape[0] == 0, "x must have at least one feature")
    if is_scipy:
        x = x.tocoo()  # checks the indices
        index = as_tensor("x", np.stack([x.row, x.col]))
        x = torch.sparse_coo_tensor(index, as_tensor("x", x.data), x.shape, check_invariants=True)
    require(not x.is_complex(), "x must be real")

    limit = SPARSE_BELOW * x.shape[0] * x.shape[1]
    if x.layout == torch.strided:
        rows = x.to(device, dtype)
        if rows.count_nonzero() >= limit:
            chunk = rows.clone(memory_format=torch.contiguous_format) if rows is x else rows
            return _finite(chunk.contiguous())
        return _finite(Csr.of(rows))
    x = x.to_sparse_coo().to(device, dtype).coalesce()
    kept = x.values() != 0
    (row, column), values = x.indices()[:, kept], x.values()[kept]
    if len(values) >= limit:
        return _finite(x.to_dense())
    offsets = offsets_of(torch.bincount(row, minlength=len(x)))
    return _finite(Csr(offsets, column.int(), values, x.shape[1]))


def _finite(chunk: Tensor | Csr) -> Tensor | Csr:
    values = chunk.values if isinstance(chunk, Csr) else chunk.flatten()
    if len(values) == 0 or all(extreme.isfinite() for extreme in values.aminmax()):
        return chunk
    at = int(values.isfinite().logical_not().nonzero()[0])
    if isinstance(chunk, Csr):
        row, column = int((chunk.offsets <= at).sum()) - 1, int(chunk.columns[at])
    else:
        row, column = divmod(at, chunk.shape[1])
    raise ValueError(
        f"x[{row}, {column}] is {float(values[at])} as {values.dtype}: it must be finite"
    )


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
