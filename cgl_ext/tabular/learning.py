"""A `Learner` fed from users' files, and its predictions under their ids and labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from cgl_ext._errors import require
from cgl_ext.data.batch import FileOptions, Known, Schema, read_batch, read_ids
from cgl_ext.data.options import PathLike
from cgl_ext.learner.inputs import as_rows
from cgl_ext.learner.learner import Learner
from cgl_ext.learner.loop import Progress
from cgl_ext.state.names import Names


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
    options = (options or FileOptions()).over(before.options)
    width = learner.held.features.width
    schema = before.features or (Schema.of_width(width) if width else None)
    known = Known.of(before.ids, schema, before.labels.values())
    batch = read_batch(**files, known=known, options=options)

    codes, texts = pd.factorize(batch.labels)
    names = before.with_labels(texts)
    numbers = {name: label for label, name in names.labels.items()}
    y = torch.tensor([numbers[text] for text in texts], dtype=torch.int64)[codes]
    names = Names(
        [*names.ids, *batch.ids],
        names.labels,
        batch.feature_names if len(batch.ids) else names.features,
        options=options.remembered(),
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
    return batch.notes


def predict_table(
    learner: Learner, ids: PathLike | None = None, options: FileOptions | None = None
) -> pd.DataFrame:
    """The `id`, most likely `label` and its `probability` for all nodes, or those in a file."""
    names = names_of(learner)
    asked, nodes = np.array(names.ids, object), None
    if ids is not None:
        options = (options or FileOptions()).over(names.options)
        asked, nodes = read_ids(ids, Known.of(asked), options)
    scores = learner.scores(nodes)
    best = scores.argmax(1, keepdim=True)
    probability = scores.softmax(1).gather(1, best)[:, 0].cpu().numpy()
    classes = np.array([names.labels[label] for label in learner.classes.tolist()], object)
    label = classes[best[:, 0].cpu().numpy()]
    return pd.DataFrame({"id": asked, "label": label, "probability": probability})
