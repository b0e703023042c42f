"""A folder of a user's own tables as one data set."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from cgl_ext._errors import require
from cgl_ext.data.batch.reader import read_batch
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.options import FileOptions

_ENDING = r"\.((csv|tsv|txt)(\.gz)?|parquet|pq|npy|npz)"


def read_folder(folder: Path, options: FileOptions | None) -> Dataset:
    """Read the files named `nodes` and `edges`, and `features` and `labels` if they are there.

    Without a file of nodes, the one of labels (or `target`) lists them.
    """
    nodes, edges, features, labels = (
        _only_file(folder, stem) for stem in ("nodes?", "edges?", "features?", "labels?|targets?")
    )
    if nodes is None:
        nodes, labels = labels, None
    require(
        nodes is not None and edges is not None,
        f"{folder} holds no data set; expected nodes.csv and edges.csv, Planetoid's ind.* files "
        "or OGB's raw folder",
    )
    batch = read_batch(nodes=nodes, edges=edges, features=features, labels=labels, options=options)
    require(batch.x is not None, f"{nodes}: there are no nodes")
    codes, found = pd.factorize(batch.labels)
    order = sorted(range(len(found)), key=lambda code: _natural_order(found[code]))
    y = np.full(len(batch.ids), -1)
    y[batch.label_nodes] = np.argsort(order)[codes]
    return Dataset.of(
        folder.resolve().name,
        batch.x,
        batch.edge_index,
        y,
        time=batch.read_times(),
        directed=True,
        class_names=tuple(found[order]),
        notes=tuple(batch.notes),
    )


def _only_file(folder: Path, stem: str) -> Path | None:
    """The file called `stem`, alone or after a prefix such as `monday_`."""
    name = re.compile(rf"([^.~].*[ _.-])?({stem}){_ENDING}", re.IGNORECASE)
    found = sorted(file for file in folder.iterdir() if name.fullmatch(file.name))
    require(
        len(found) <= 1,
        f"{folder} holds {' and '.join(file.name for file in found)}; keep only one of them there",
    )
    return found[0] if found else None


def _natural_order(label: str) -> tuple[list[str | int], str]:
    """Sorts "class 2" before "class 10"."""
    pieces = re.split(r"(\d+)", label)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], label
