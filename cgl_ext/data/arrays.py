"""NumPy and SciPy files, read without pickles and checked before their indices are used."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy

from cgl_ext._errors import InputError
from cgl_ext.data.errors import reading
from cgl_ext.data.limits import check_fits, check_shape


def read_npy(path: Path) -> np.ndarray:
    """Read one `.npy` array."""
    with reading(path), path.open("rb") as file:
        return _read_array(file, path.stat().st_size, "the array")


class Npz:
    """The arrays of a `.npz` file, each read only when asked for: others may be pickles."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            self._sizes = {member.filename: member.file_size for member in archive.infolist()}

    def __contains__(self, key: str) -> bool:
        return f"{key}.npy" in self._sizes

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self:
            held = ", ".join(name.removesuffix(".npy") for name in self._sizes)
            raise InputError(f'there is no array "{key}"; the file holds: {held or "nothing"}')
        with zipfile.ZipFile(self._path) as archive, archive.open(f"{key}.npy") as file:
            return _read_array(file, self._sizes[f"{key}.npy"], f'the array "{key}"')

    def csr(self, prefix: str = "") -> sp.csr_array:
        """The matrix stored as `data`, `indices`, `indptr` and `shape` after `prefix`."""
        return checked_csr(*(self[prefix + key] for key in ("data", "indices", "indptr", "shape")))


def read_sparse(path: Path) -> sp.sparray:
    """Read a CSR, CSC or COO matrix that `scipy.sparse.save_npz` wrote."""
    with reading(path):
        arrays = Npz(path)
        if "format" not in arrays:
            raise InputError("not a SciPy sparse matrix; save dense features with numpy.save")
        layout = arrays["format"].astype(str).item()
        shape = _checked_shape(arrays["shape"])
        if layout == "csr":
            return arrays.csr()
        if layout == "csc":
            return checked_csr(arrays["data"], arrays["indices"], arrays["indptr"], shape[::-1]).T
        if layout != "coo":
            raise InputError(f"the matrix is in {layout} format; save it after .tocsr()")
        rows, columns = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        _check_indices(rows, shape[0])
        _check_indices(columns, shape[1])
        return sp.coo_array((arrays["data"], (rows, columns)), shape=shape)


def checked_csr(data: Any, indices: Any, indptr: Any, shape: Any) -> sp.csr_array:
    """Build a CSR matrix from untrusted parts: SciPy itself does not look at the indices."""
    rows, columns = _checked_shape(shape)
    data, indices, indptr = np.asarray(data), np.asarray(indices), np.asarray(indptr)
    if data.dtype.kind not in "biuf":
        raise InputError(f"the matrix holds {data.dtype}, not numbers")
    if indptr.shape != (rows + 1,):
        raise InputError(f"the matrix declares {rows:,} rows but has offsets for {indptr.size - 1}")
    _check_indices(indices, columns)
    _check_indices(indptr, indices.size + 1)
    if indptr[-1] != indices.size or (indptr[1:] < indptr[:-1]).any():
        raise InputError("the matrix's row offsets do not rise to its number of entries")
    values = data.astype(np.float32) if data.dtype == np.float16 else data
    return sp.csr_array((values, indices, indptr), shape=(rows, columns))


def _checked_shape(shape: Any) -> tuple[int, int]:
    sizes = np.asarray(shape)
    if sizes.shape != (2,) or sizes.dtype.kind not in "iu" or sizes.min() < 0:
        raise InputError(f"{sizes.tolist()} is not the shape of a matrix")
    check_shape(int(sizes[0]))
    return int(sizes[0]), int(sizes[1])


def _check_indices(indices: np.ndarray, end: int) -> None:
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise InputError(f"the matrix's indices are {indices.dtype} {list(indices.shape)}")
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not 0 <= index < end:
            raise InputError(f"the matrix has the index {index}, out of the range 0 to {end - 1}")


def _read_array(file: IO[bytes], size: int, what: str) -> np.ndarray:
    if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        raise InputError("the file is empty" if size == 0 else f"{what} is not in NumPy's format")
    file.seek(0)
    first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        raise InputError(f"{what} is a pickle of Python objects, which is never loaded")
    declared = math.prod(shape) * dtype.itemsize
    check_fits(declared, f"{what}, of shape {list(shape)},")
    if declared > size - file.tell():
        raise EOFError(f"{what} declares the shape {list(shape)}")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
