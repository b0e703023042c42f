"""The checks and conversions of the features that users give."""

import sys
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext._errors import InputError, require
from cgl_ext.features.sparse import SparseRows, offsets_of
from cgl_ext.features.store import SPARSE_BELOW, Chunk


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
        raise InputError(f"{name} must be an array of numbers: {error}") from None


def as_chunk(x: Any, dtype: torch.dtype, device: torch.device) -> Chunk:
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
        return _finite(SparseRows.of(rows))
    x = x.to_sparse_coo().to(device, dtype).coalesce()
    kept = x.values() != 0
    (row, column), values = x.indices()[:, kept], x.values()[kept]
    if len(values) >= limit:
        return _finite(x.to_dense())
    offsets = offsets_of(torch.bincount(row, minlength=len(x)))
    return _finite(SparseRows(offsets, column.int(), values, x.shape[1]))


def _finite(chunk: Chunk) -> Chunk:
    values = chunk.values if isinstance(chunk, SparseRows) else chunk.flatten()
    if len(values) == 0 or all(extreme.isfinite() for extreme in values.aminmax()):
        return chunk
    at = int(values.isfinite().logical_not().nonzero()[0])
    if isinstance(chunk, SparseRows):
        row, column = int((chunk.offsets <= at).sum()) - 1, int(chunk.columns[at])
    else:
        row, column = divmod(at, chunk.shape[1])
    raise InputError(
        f"x[{row}, {column}] is {float(values[at])} as {values.dtype}: it must be finite"
    )
