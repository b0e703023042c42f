"""A `Learner` fed from users' files, and its predictions under their ids and labels."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import torch

from cgl_ext._errors import require
from cgl_ext.data.batch import Batch, FileOptions, Known, read_batch, read_ids
from cgl_ext.data.batch.columns import header_with, open_table
from cgl_ext.data.batch.table import quoted
from cgl_ext.data.options import PathLike
from cgl_ext.learner.inputs import as_rows
from cgl_ext.learner.learner import Learner
from cgl_ext.learner.loop import Progress
from cgl_ext.state.names import Names

_REMEMBERED = ("id", "label", "time", "source", "target", "ignore")


def names_of(learner: Learner) -> Names:
    """The learner's `ids` by node number, `labels` by class number, and `features` by column."""
    return learner.held.all_names()


def learn_files(
    learner: Learner,
    *,
    nodes: PathLike | None = None,
    edges: PathLike | None = None,
    features: PathLike | None = None,
    labels: PathLike | None = None,
    options: FileOptions | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Learn one batch of files, as `cgl learn` does, and return notes for the user.

    Column names given in `options` hold for later batches too. A fault is a `ValueError` with its
    file and line, and leaves the learner as it was.
    """
    given = {"nodes": nodes, "edges": edges, "features": features, "labels": labels}
    files = {role: path for role, path in given.items() if path is not None}
    require(bool(files), "give at least one file: --nodes, --edges or --labels")
    before = names_of(learner)
    options = _with_remembered(options or FileOptions(), before.options)
    batch = _read(files, before, learner.held.features.width, options)

    codes, texts = pd.factorize(batch.labels)
    # An accent can be part of its letter or follow it, which no one can see: the first form stands.
    forms = {normalize("NFC", text): text for text in [*texts[::-1], *before.labels.values()]}
    texts = [forms[normalize("NFC", text)] for text in texts]
    names = before.with_labels(texts)
    numbers = {name: label for label, name in names.labels.items()}
    y = torch.tensor([numbers[text] for text in texts], dtype=torch.int64)[codes]
    names = Names(
        [*names.ids, *batch.ids],
        names.labels,
        batch.feature_names if len(batch.ids) else names.features,
        options={key: getattr(options, key) for key in _REMEMBERED if getattr(options, key)},
    )
    held, device = replace(learner.held, names=names), learner.device
    if batch.x is not None:
        held = held.appended(as_rows(batch.x, held.features.dtype, device, exact=True, gaps=False))
    learner.add(
        held,
        batch.edge_index.to(device),
        torch.tensor(batch.label_nodes, device=device),
        y.to(device),
        where=batch.where_label,
        files=[Path(path).name for path in files.values()],
        progress=progress,
    )
    new = [name for label, name in names.labels.items() if label not in before.labels]
    return batch.notes + _lookalikes(before.labels.values(), new)


def predict_table(
    learner: Learner, ids: PathLike | None = None, options: FileOptions | None = None
) -> pd.DataFrame:
    """The `id`, most likely `label` and its `probability` for all nodes, or those in a file."""
    names = names_of(learner)
    asked, nodes = np.array(names.ids, object), None
    if ids is not None:
        options, usual = options or FileOptions(), names.options.get("id")
        if options.id is None and usual:
            table = open_table(Path(ids), options, header_with([usual]))
            options = options if table.find([usual]) is None else replace(options, id=usual)
        asked, nodes = read_ids(ids, Known.of(asked), options)
    scores = learner.scores(nodes)
    best = scores.argmax(1, keepdim=True)
    probability = scores.softmax(1).gather(1, best)[:, 0].cpu().numpy()
    classes = np.array([names.labels[label] for label in learner.classes.tolist()], object)
    label = classes[best[:, 0].cpu().numpy()]
    return pd.DataFrame({"id": asked, "label": label, "probability": probability})


def _with_remembered(options: FileOptions, remembered: dict[str, Any]) -> FileOptions:
    kept = {key: value for key, value in remembered.items() if not getattr(options, key)}
    kept["ignore"] = tuple(dict.fromkeys([*remembered.get("ignore", ()), *options.ignore]))
    return replace(options, **kept)


def _read(files: dict[str, PathLike], names: Names, width: int, options: FileOptions) -> Batch:
    """Columns that came as an array are called 0, 1, ..., until a nodes file names them."""
    known = Known.of(names.ids, names.features)
    if names.features is not None or not width:
        return read_batch(**files, known=known, options=options)
    numbered = tuple(map(str, range(width)))
    if "features" not in files:
        batch = read_batch(**files, known=known, options=options)
        columns = batch.feature_names
        if columns is None:
            return batch
        if {*columns}.isdisjoint(numbered):
            require(
                len(columns) == width,
                f"{files['nodes']}: there are {len(columns):,} feature columns, "
                f"but earlier batches had {width:,}",
            )
            note = "the earlier features have no names, so these are matched to them in order"
            return replace(batch, notes=[*batch.notes, f"{files['nodes']}: {note}"])
    return read_batch(**files, known=replace(known, feature_names=numbered), options=options)


def _lookalikes(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """A note for each new label that may be another one, spelled differently."""

    def key(name: str) -> str:
        return re.sub(r"(?<=\d)[.,]0+$", "", normalize("NFKC", name).casefold()).rstrip(".")

    seen = {key(name): name for name in old}
    pairs = [(name, seen.setdefault(key(name), name)) for name in new]
    return [f"the labels {quoted(b)} and {quoted(a)} are two classes" for a, b in pairs if a != b]
