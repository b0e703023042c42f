"""OGB's raw layout, read directly: the ogb package is never imported."""

import hashlib
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from cgl_ext._errors import InputError, require
from cgl_ext._files import replacing
from cgl_ext.data.annotations import Masks, masks_of_nodes
from cgl_ext.data.arrays import read_npy
from cgl_ext.data.cache import cache_folder
from cgl_ext.data.catalog import OGB_FILES, OGB_SPLIT, OGB_YEARS
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.errors import parsing, reading
from cgl_ext.data.limits import check_shape

_CACHED_FROM_BYTES = 16 << 20


def read_ogb(raw: Path) -> Dataset:
    """Read the `raw` folder of a node-property data set. Features and years may be absent."""
    home = raw.resolve().parent if raw.resolve().name == "raw" else raw.resolve()
    edge_file, label_file, *count_files, features = (raw / file for file in OGB_FILES)
    edges, labels = _numbers(edge_file, np.int64), _numbers(label_file, np.float64)
    nodes, listed = (_numbers(file, np.int64) for file in count_files)
    years = raw / OGB_YEARS
    with reading(raw):
        if nodes.size != 1 or listed.size != 1:
            raise InputError(f"the folder holds {nodes.size} graphs; expected one")
        check_shape(nodes.item())
        if (len(labels), len(edges)) != (nodes.item(), listed.item()):
            raise InputError(
                f"{nodes.item():,} nodes and {listed.item():,} edges are declared, but there are "
                f"{len(labels):,} labels and {len(edges):,} edges"
            )
        return Dataset.of(
            home.name,
            _numbers(features, np.float32) if features.exists() else np.empty((len(labels), 0)),
            edges.T,
            labels,
            time=_numbers(years, np.int64) if years.exists() else None,
            # Only ogb's own table says which sets are undirected; the files do not.
            directed="products" not in home.name,
            split=read_ogb_split(home, len(labels)),
            benchmark=True,
        )


def read_ogb_split(home: Path, nodes: int) -> Masks | None:
    """The published split, from where ogb keeps it or from beside the tables, as our cache does."""
    for folder in (*sorted(home.glob("split/*")), home):
        files = [folder / file for file in OGB_SPLIT]
        if all(file.is_file() for file in files):
            with reading(folder):
                return masks_of_nodes(nodes, *(_numbers(file, np.int64) for file in files))
    return None


def _numbers(path: Path, dtype: type) -> np.ndarray:
    """A table of numbers. A large one is parsed once, and then read from the cache as `.npy`."""
    with reading(path):
        status = path.stat()
    if status.st_size < _CACHED_FROM_BYTES:
        return _parse(path, dtype)
    place = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
    cached = cache_folder() / "parsed" / f"{place}-{status.st_size}-{status.st_mtime_ns}.npy"
    with suppress(OSError, InputError):
        return read_npy(cached)
    table = _parse(path, dtype)
    with suppress(OSError):  # A full or read-only cache only costs time.
        cached.parent.mkdir(parents=True, exist_ok=True)
        for stale in cached.parent.glob(f"{place}-*.npy"):
            stale.unlink()
        with replacing(cached) as temporary, temporary.open("wb") as file:
            np.save(file, table)
    return table


def _parse(path: Path, dtype: type) -> np.ndarray:
    with parsing(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        table: np.ndarray = np.loadtxt(path, dtype, delimiter=",", ndmin=2, encoding="utf-8-sig")
        require(table.size > 0, "the file is empty")
        return table
