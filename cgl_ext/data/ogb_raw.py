"""OGB's raw layout, read directly: the ogb package is never imported."""

from pathlib import Path

import numpy as np

from cgl_ext.data.dataset import Dataset
from cgl_ext.data.errors import reading
from cgl_ext.data.limits import check_shape

OGB_FILES = (
    "edge.csv.gz",
    "node-label.csv.gz",
    "num-node-list.csv.gz",
    "num-edge-list.csv.gz",
    "node-feat.csv.gz",
)
OGB_YEARS = "node_year.csv.gz"


def read_ogb(raw: Path) -> Dataset:
    """Read the `raw` folder of a node-property data set. Features and years may be absent."""
    home = raw.resolve().parent if raw.resolve().name == "raw" else raw.resolve()
    edge_file, label_file, *count_files, features = (raw / file for file in OGB_FILES)
    edges, labels = _numbers(edge_file, np.int64), _numbers(label_file, np.float64)
    nodes, listed = (_numbers(file, np.int64) for file in count_files)
    years = raw / OGB_YEARS
    with reading(raw):
        if nodes.size != 1 or listed.size != 1:
            raise ValueError(f"the folder holds {nodes.size} graphs; expected one")
        check_shape(nodes.item())
        if (len(labels), len(edges)) != (nodes.item(), listed.item()):
            raise ValueError(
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
        )


def _numbers(path: Path, dtype: type) -> np.ndarray:
    import pandas as pd

    with reading(path):
        try:
            return pd.read_csv(path, header=None, dtype=dtype).to_numpy()
        except OverflowError:
            raise ValueError("a number is too large for 64 bits") from None
