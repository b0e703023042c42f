"""The checks and conversions of the features that users give. SciPy loads only for sparse ones."""

import sys
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext._errors import InputError, require
from cgl_ext.features.sparse import SparseRows
from cgl_ext.features.store import SPARSE_BELOW, Chunk

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Matrix = Tensor | csr_array


def as_tensor(name: str, value: Any) -> Tensor:
    """`value` as a tensor, which shares its memory where it can."""
    if isinstance(value, Tensor):
        return value.detach()
    try:
        array = np.asarray(value)
        require(array.dtype.kind in "biuf", f"it holds {array.dtype}")
        with warnings.catch_warnings():
            # The tensor is only read.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), "C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None


def as_matrix(x: Any, dtype: torch.dtype = torch.float32, gaps: bool = False) -> Matrix:
    """Features of `dtype`, as canonical CSR if they came sparse. It may share memory.

    They are finite, except that with `gaps` a NaN stands for a missing value.
    """
    scipy_sparse = sys.modules.get("scipy.sparse")
    if scipy_sparse is None or not scipy_sparse.issparse(x):
        x = as_tensor("x", x)
        require(not x.is_complex(), "x must be real")
    require(len(x.shape) == 2, f"x must have shape [nodes, features], got {list(x.shape)}")
    if isinstance(x, Tensor) and x.layout == torch.strided:
        return _finite(x.to(dtype).contiguous(), gaps)
    with np.errstate(over="ignore"):
        rows = _as_csr(x).astype(str(dtype).removeprefix("torch."), copy=False)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return _finite(rows, gaps)


def as_chunk(x: Any, dtype: torch.dtype, device: torch.device, gaps: bool = False) -> Chunk:
    """A checked copy of a batch's features, sparse if few are non-zero, however they came."""
    rows = as_matrix(x, dtype, gaps)
    nodes, width = rows.shape
    limit = SPARSE_BELOW * nodes * width
    if isinstance(rows, Tensor):
        dense = rows.count_nonzero() >= limit
        return rows.to(device, copy=True) if dense else SparseRows.of(rows.to(device))
    count = np.count_nonzero(rows.data)
    if count >= limit:
        return torch.from_numpy(rows.toarray()).to(device)
    if count < rows.nnz:
        rows = rows.copy()
        rows.eliminate_zeros()
    parts = rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data.copy()
    offsets, columns, values = map(torch.from_numpy, parts)
    return SparseRows(offsets, columns, values, width).to(device)


def checked_csr(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> csr_array:
    """A CSR matrix from untrusted parts, whose indices SciPy's own routines follow blindly."""
    from scipy.sparse import csr_array

    data, indices, indptr = np.asarray(data), np.asarray(indices), np.asarray(indptr)
    try:
        require(data.dtype.kind in "biuf", f"it holds {data.dtype}, not real numbers")
        require({indices.dtype.kind, indptr.dtype.kind} <= {"i", "u"}, "its indices are not whole")
        # SciPy's check misses falling offsets if the last is 0 or their difference overflows.
        require((indptr[1:] >= indptr[:-1]).all(), "its row offsets do not rise")
        values = data.astype(np.float32) if data.dtype == np.float16 else data
        matrix = csr_array((values, indices, indptr), shape=shape)
        matrix.check_format()
    except (ValueError, IndexError) as error:
        raise InputError(f"the sparse matrix is malformed: {error}") from None
    return matrix


def _as_csr(x: Any) -> csr_array:
    from scipy.sparse import coo_array

    if isinstance(x, Tensor):
        entries = x.cpu().to_sparse_coo().coalesce()
        x = coo_array((entries.values().double().numpy(), entries.indices().numpy()), x.shape)
    if x.format == "csc":
        x = checked_csr(x.data, x.indices, x.indptr, x.shape[::-1]).T
    if x.format != "csr":
        x = x.tocsr()
    return checked_csr(x.data, x.indices, x.indptr, x.shape)


def _finite(x: Matrix, gaps: bool) -> Matrix:
    values = x.flatten() if isinstance(x, Tensor) else as_tensor("x", x.data)
    # NaN and infinity both reach an extreme, so no mask of the matrix's size is needed.
    if len(values) == 0 or torch.stack(values.aminmax()).isfinite().all():
        return x
    faults = values.isinf() if gaps else values.isfinite().logical_not()
    if not faults.any():
        return x
    at = int(faults.nonzero()[0])
    if isinstance(x, Tensor):
        row, column = divmod(at, x.shape[1])
    else:
        row, column = int((x.indptr <= at).sum()) - 1, int(x.indices[at])
    raise InputError(
        f"x[{row}, {column}] is {float(values[at])} as {values.dtype}: the feature in row {row}, "
        f"column {column} (counting from 0) must be finite"
    )
