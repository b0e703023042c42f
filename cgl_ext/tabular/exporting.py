"""What a learner holds, as files from which `cgl learn` learns the same."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from cgl_ext._errors import require
from cgl_ext.data.batch import Schema
from cgl_ext.data.options import PathLike
from cgl_ext.learner import Learner
from cgl_ext.nn.backbone import padded
from cgl_ext.state.texts import whole_columns
from cgl_ext.tabular.known import schema_in, values_at
from cgl_ext.tabular.writing import write_csv, writing

_WIDE_AT_MOST = 1 << 24  # cells of sparse features that go into nodes.csv
_FLAGS = {"keep": "--keep", "categories": "--category", "class_labels": "--class-label"}


def export(
    learner: Learner, folder: PathLike, *, overwrite: bool = False, like: Path | None = None
) -> list[str]:
    """Write `nodes.csv` and `edges.csv`, and return the options with which `cgl learn` reads them.

    Many sparse features go into `features.csv` instead of `nodes.csv`. Files that exist are
    refused unless `overwrite`. New ones get the permissions of the file `like`.
    """
    held, folder = learner.held, Path(folder)
    names = held.all_names()
    schema = schema_in(names, held.features.width) or Schema()
    nodes = torch.nonzero(~held.removed_mask())[:, 0].cpu().numpy()
    ids = np.array(names.ids, object)
    values = values_at(held, whole_columns(held.texts, len(ids)), nodes)
    known = padded(held.labels.known, len(ids), -1).cpu().numpy()[nodes]
    options, own = ["--directed"] * learner.graph.directed, {}
    taken = {feature.casefold() for feature in schema.names}
    roles = {"id": ids[nodes], "label": [names.labels.get(label, "") for label in known.tolist()]}
    if "time" in taken:  # An empty column takes that role, so that the feature stays one.
        roles["time"] = [""] * len(nodes)
    for role, cells in roles.items():
        name = role
        while name in taken:
            name += "_"
        own[name] = pd.Series(cells, dtype=object)
        options += [f"--{role}-column", name] * (name != role)
    for key, flag in _FLAGS.items():
        kept = names.labels.values() if key == "class_labels" else schema.names
        options += [
            word for text in names.options.get(key, ()) if text in kept for word in (flag, text)
        ]

    source, target = learner.graph.edge_index().cpu().numpy()
    once = slice(None) if learner.graph.directed else source < target
    tables = {
        "nodes": pd.DataFrame(own),
        "edges": pd.DataFrame(
            {"source": ids[source[once]], "target": ids[target[once]]}, dtype=object
        ),
    }
    wide = values.is_sparse and len(nodes) * schema.numeric_width > _WIDE_AT_MOST
    if wide and not np.isnan(values.numbers.data).any():
        tables["features"] = schema.long_frame(values, ids[nodes])
    else:
        tables["nodes"] = pd.concat([tables["nodes"], schema.frame(values)], axis=1)

    paths = {role: folder / f"{role}.csv" for role in tables}
    for path in paths.values():
        require(
            overwrite or not path.exists(), f"{path} exists: choose another folder, or give --force"
        )
    require(not folder.is_file(), f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    for role, table in tables.items():
        with writing(paths[role], like) as file:
            write_csv(table, file)
    return [*(word for role in paths for word in (f"--{role}", str(paths[role]))), *options]
