"""Files about nodes that are known already: updates, removals, labels to score, ids to predict."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.data.batch.cells import Where
from cgl_ext.data.batch.columns import read_change
from cgl_ext.data.batch.edges import locate_edges, open_edges
from cgl_ext.data.batch.features import Array, FeatureFile, Long, open_features, read_features
from cgl_ext.data.batch.frames import cells_of
from cgl_ext.data.batch.header import USUAL_NAMES, Layout, names_for
from cgl_ext.data.batch.known import Context, Known, refuse_repeats
from cgl_ext.data.batch.labels import Labels, label_tables, merge_labels
from cgl_ext.data.batch.nodes import describe, open_nodes
from cgl_ext.data.batch.opening import open_sheet
from cgl_ext.data.batch.schema import Schema
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.sources import Sources, each, short_names
from cgl_ext.data.batch.values import Change
from cgl_ext.data.options import FileOptions


@dataclass(frozen=True, eq=False)
class Update:
    """New features and labels of known nodes.

    Attributes:
        changes: To be applied in this order, each with `Values.updated`.
        schema: The feature columns from now on.
        label_nodes: The int64 positions of the nodes whose label is given, each once.
        labels: Their classes' names, an object array in which "" withdraws a label.
        where_label: Gives the file and line of `labels[i]`.
        files: A short name for each source.
        notes: What the user should be told.
    """

    changes: list[Change]
    schema: Schema | None
    label_nodes: np.ndarray
    labels: np.ndarray
    where_label: Where
    files: list[str]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Removal:
    """The int64 positions of nodes to remove, each once, and of edges as `[2, edges]`."""

    nodes: np.ndarray
    edge_index: Tensor
    files: list[str]
    notes: list[str]


def read_update(
    *,
    nodes: Sources = None,
    features: Sources = None,
    labels: Sources = None,
    known: Known,
    options: FileOptions | None = None,
) -> Update:
    """Read the columns that change. An empty cell becomes a gap, or withdraws a label.

    An array of `features` has a row for each row of `nodes`. A long table replaces all features
    of the nodes that it lists.
    """
    context = Context(known, options or FileOptions())
    tables = [describe(sheet, context) for sheet in open_nodes(nodes, context)]
    rows = [_once_each(table.sheet, context) for table in tables]
    changes = [read_change(t.part, at, context) for t, at in zip(tables, rows, strict=True)]
    listed = np.concatenate([np.empty(0, np.int64), *rows])
    ids = known.ids.take(listed)
    files = [open_features(source, ids, context) for source in each(features, "features")]
    changes += _from_feature_files(files, listed, context)
    given = [
        (table.sheet, table.label, at)
        for table, at in zip(tables, rows, strict=True)
        if table.label is not None
    ]
    given += label_tables(labels, context)
    names = short_names(nodes, features, labels)
    require(
        any(changes) or bool(given),
        f"{' and '.join(names) or 'the update'}: there is no column of labels or of features",
    )
    merged = merge_labels(given, context, withdraws=True)
    found = [change for change in changes if change and len(change.nodes)]
    return Update(
        found, context.schema, merged.nodes, merged.names, merged.where, names, merged.notes
    )


def read_removal(
    *, nodes: Any = None, edges: Sources = None, known: Known, options: FileOptions | None = None
) -> Removal:
    """Read the nodes to remove as `read_ids` does, and tables of the edges to remove."""
    context = Context(known, options or FileOptions())
    positions = [context.positions(sheet) for sheet in _id_tables(nodes, context)]
    ends, _ = locate_edges(
        [open_edges(source, context) for source in each(edges, "edges")], context
    )
    gone = np.unique(np.concatenate([np.empty(0, np.int64), *positions]))
    # A removed node's id must not live on in the history as the name of a source.
    names = short_names(nodes if _id_list(nodes) is None else None, edges)
    return Removal(gone, torch.from_numpy(ends), names, context.notes)


def read_labels(source: Sources, known: Known, options: FileOptions | None = None) -> Labels:
    """Read ids with labels. The rows whose label is unknown are left out."""
    context = Context(known, options or FileOptions())
    return merge_labels(label_tables(source, context), context)


def read_ids(
    source: Any, known: Known, options: FileOptions | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The ids, as the nodes have them, and their positions.

    `source` is a table with a column of ids, a file with one id a line, or a list of ids.
    """
    context = Context(known, options or FileOptions())
    sheets = _id_tables(source, context)
    positions = np.concatenate([np.empty(0, np.int64), *map(context.positions, sheets)])
    return known.ids.take(positions).to_numpy(zero_copy_only=False), positions


def _id_list(source: Any) -> list[Any] | None:
    """`source` as a list if it holds ids. Strings in a list are ids, and `Path`s are files."""
    if source is None or isinstance(source, str | os.PathLike | pd.DataFrame):
        return None
    require(np.iterable(source), f"expected a table or a list of ids, not {source!r}")
    items = source.tolist() if hasattr(source, "tolist") else list(source)
    return None if items and isinstance(items[0], os.PathLike | pd.DataFrame) else items


def _id_tables(source: Any, context: Context) -> list[Sheet]:
    if (ids := _id_list(source)) is not None:
        name = "the list of ids"
        return [
            Sheet(name, ["id"], [cells_of(ids)], lambda row: f"{name}, item {row + 1}", {"id": 0})
        ]
    layout = Layout(
        "ids",
        {"id": (*names_for("id", context.options), *USUAL_NAMES["id"])},
        lambda cells: not any(cells[1:]) and bool(context.known.has(cells[:1])[0]),
    )
    return [open_sheet(one, layout, context) for one in each(source, "ids")]


def _once_each(sheet: Sheet, context: Context) -> np.ndarray:
    positions = context.positions(sheet)
    refuse_repeats(context.known.ids.take(positions), sheet.where)
    return positions


def _from_feature_files(
    files: list[FeatureFile], listed: np.ndarray, context: Context
) -> list[Change | None]:
    """Wide tables change the columns that they have. Arrays and long tables change whole rows."""
    changes = [
        read_change(file, _once_each(file[0], context), context)
        for file in files
        if isinstance(file, tuple)
    ]
    if others := [file for file in files if isinstance(file, Array | Long)]:
        long = [context.positions(file.sheet) for file in others if isinstance(file, Long)]
        nodes = np.unique(np.concatenate(long)) if long else listed
        require(bool(long) or len(nodes) > 0, "an array of features needs a file of nodes")
        values = read_features(others, context.known.ids.take(nodes), context)
        changes.append(Change(nodes, np.arange(values.numbers.shape[1]), values))
    return changes
