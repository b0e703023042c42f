"""A learner's predictions under the user's names, and how good they are."""

import os
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.data.batch import FileOptions, Known, read_ids, read_labels
from cgl_ext.learner import Learner
from cgl_ext.learner.inputs import as_labelled
from cgl_ext.nn.backbone import padded
from cgl_ext.strategies.closed_form.present import Refitting
from cgl_ext.tabular.known import known_to
from cgl_ext.tabular.metrics import figures

_SCORES_AT_ONCE = 1 << 20


def predict_table(
    learner: Learner, ids: Any = None, options: FileOptions | None = None, *, top: int = 1
) -> pd.DataFrame:
    """The `id`, most likely `label` and its `probability` for all nodes, or for some `ids`: a
    list of them, or a table. With `top` above 1, `label_2`, `probability_2`, ... follow."""
    require(isinstance(top, int) and top >= 1, f"top must be at least 1, got {top!r}")
    names = learner.held.all_names()
    if ids is None:
        nodes = torch.nonzero(~learner.held.removed_mask())[:, 0].cpu().numpy()
        asked = np.array(names.ids, object)[nodes]
    else:
        options = (options or FileOptions()).over(names.options)
        asked, nodes = read_ids(ids, Known.of(names.ids), options)
    scores = learner.scores(nodes)
    top = min(top, scores.shape[1])
    parts = [_best(part, top) for part in scores.split(1 + _SCORES_AT_ONCE // scores.shape[1])]
    columns, probabilities = (torch.cat(each).cpu().numpy() for each in zip(*parts, strict=True))
    classes = np.array([names.labels[label] for label in learner.classes.tolist()], object)
    table = {"id": asked}
    for rank in range(top):
        suffix = f"_{rank + 1}" if rank else ""
        table[f"label{suffix}"] = classes[columns[:, rank]]
        table[f"probability{suffix}"] = probabilities[:, rank]
    return pd.DataFrame(table)


def evaluate(
    learner: Learner, labels: Any = None, options: FileOptions | None = None
) -> dict[str, Any]:
    """Score the learner on its own labels, each held out in turn, or on other `labels`: a table
    of ids and labels, or a pair (nodes, their labels). It learns nothing from them.

    The result has `accuracy`, `balanced_accuracy` and `auc` in per cent, `calibration_error`,
    figures for each of the `classes` and `batches`, the number of `nodes`, and `notes`.
    """
    held = learner.held
    notes: list[str] = []
    names = held.all_names()
    classes = [names.labels[label] for label in learner.classes.tolist()]
    known = padded(held.labels.known, learner.num_nodes, -1).cpu().numpy()
    if labels is None:
        nodes = np.flatnonzero(known >= 0)
        truth = np.searchsorted(learner.classes.cpu().numpy(), known[nodes])
        probabilities = learner.held_out()[1].cpu().numpy()
    else:
        nodes, texts, notes = _read(learner, labels, options)
        require(len(nodes) > 0, "there is no label to score")
        seen = known[nodes] >= 0
        if seen.any() and not isinstance(learner.strategy, Refitting):
            require(not seen.all(), "the model was trained on all these labels: give new ones")
            notes.append(f"{seen.sum():,} nodes on whose labels the model was trained are left out")
            nodes, texts, seen = nodes[~seen], texts[~seen], seen[~seen]
        probabilities = learner.predict_proba(nodes).cpu().numpy()
        if seen.any():
            notes.append(f"{seen.sum():,} nodes that have a label already are scored without it")
            own, scores = (each.cpu().numpy() for each in learner.held_out())
            probabilities[seen] = scores[own.searchsorted(nodes[seen])]
        if new := sorted({*texts} - {*classes}):
            notes.append(f"{len(new):,} of these classes have not been learned, and count as wrong")
        classes += new
        truth = pd.Index(classes, dtype=object).get_indexer(texts)
    ends = np.cumsum([batch["nodes"] for batch in held.batches])
    arrival = ends.searchsorted(nodes, side="right") + 1
    return figures(probabilities, truth, classes, arrival) | {"notes": notes}


def _best(scores: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """The columns of each row's `top` scores, and their probabilities. The first of a tie wins."""
    if top == 1:
        columns = scores.argmax(1, keepdim=True)
    else:
        columns = scores.argsort(dim=1, descending=True, stable=True)[:, :top].clone()
    return columns, scores.softmax(1).gather(1, columns)


def _read(
    learner: Learner, labels: Any, options: FileOptions | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The nodes that `labels` labels, the names of their classes, and notes."""
    tables = str | os.PathLike | pd.DataFrame
    if isinstance(labels, tuple | list) and not any(isinstance(each, tables) for each in labels):
        nodes, given = as_labelled(labels, learner.num_nodes, torch.device("cpu"))
        nodes, numbers = nodes[given >= 0], given[given >= 0].tolist()
        names = learner.held.all_names().completed(0, {*numbers}).labels
        return nodes.numpy(), np.array([names[label] for label in numbers], object), []
    _, known, options = known_to(learner, options)
    read = read_labels(labels, known, options)
    return read.nodes, read.names, [*read.notes]
