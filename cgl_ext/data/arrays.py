"""NumPy and SciPy files, read without pickles and checked before their indices are used."""

import math
import zipfile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy

from cgl_ext._errors import InputError, require
from cgl_ext._memory import check_fits
from cgl_ext.data.errors import parsing, reading
from cgl_ext.data.limits import check_shape
from cgl_ext.features.validation import checked_csr

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray


def read_npy(path: Path) -> np.ndarray:
    """Read one `.npy` array."""
    with parsing(path), path.open("rb") as file:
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
        name = f"{key}.npy"
        with parsing(self._path), zipfile.ZipFile(self._path) as zipped, zipped.open(name) as file:
            return _read_array(file, self._sizes[name], f'the array "{key}"')

    def get(self, key: str) -> np.ndarray | None:
        """The array `key`, if there is one."""
        return self[key] if key in self else None  # noqa: SIM401

    def csr(self, prefix: str = "") -> csr_array:
        """The matrix stored as `data`, `indices`, `indptr` and `shape` after `prefix`."""
        data, indices, indptr = (self[prefix + key] for key in ("data", "indices", "indptr"))
        return checked_csr(data, indices, indptr, checked_shape(self[prefix + "shape"]))


def read_sparse(path: Path) -> sparray:
    """Read a CSR, CSC or COO matrix that `scipy.sparse.save_npz` wrote."""
    from scipy.sparse import coo_array

    with reading(path):
        arrays = Npz(path)
        if "format" not in arrays:
            raise InputError("not a SciPy sparse matrix; save dense features with numpy.save")
        layout = "".join(arrays["format"].astype(str).flat)
        shape = checked_shape(arrays["shape"])
        if layout == "csr":
            return arrays.csr()
        if layout == "csc":
            return checked_csr(arrays["data"], arrays["indices"], arrays["indptr"], shape[::-1]).T
        if layout != "coo":
            raise InputError(f"the matrix is in {layout} format; save it after .tocsr()")
        ends = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        require(all(end.dtype.kind in "iu" for end in ends), "the matrix's indices are not whole")
        with parsing(path):  # SciPy checks the range of a COO matrix's indices as it builds it.
            return coo_array((arrays["data"], tuple(ends)), shape=shape)


def checked_shape(shape: Any) -> tuple[int, int]:
    """The shape that a file declares for a matrix, if it is within the limits."""
    sizes = np.asarray(shape)
    if sizes.shape != (2,) or sizes.dtype.kind not in "iu" or sizes.min() < 0:
        raise InputError(f"{sizes.tolist()} is not the shape of a matrix")
    check_shape(int(sizes[0]))
    return int(sizes[0]), int(sizes[1])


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
