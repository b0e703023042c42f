"""One batch of a user's files, checked against the batches before it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.data.batch.columns import (
    header_with,
    names_for,
    needed_column,
    note_unused,
    open_table,
    open_with,
    other_columns,
)
from cgl_ext.data.batch.delimited import DelimitedTable
from cgl_ext.data.batch.features import FeatureReader
from cgl_ext.data.batch.known import Known
from cgl_ext.data.batch.rows import first_conflict, positions_of, refuse_repeats, refuse_total
from cgl_ext.data.batch.table import Table, Text, header_key, listed, quoted
from cgl_ext.data.dataset import Features
from cgl_ext.data.errors import FileError, reading
from cgl_ext.data.limits import check_shape
from cgl_ext.data.options import FileOptions, PathLike

_LOOKS_UNKNOWN = ("-1", "?", "-", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None")


@dataclass(frozen=True, eq=False)
class Batch:
    """What one batch of files adds. Positions count all nodes so far, in order of arrival.

    Attributes:
        ids: The new nodes' ids, an object array of strings in the file's order.
        x: Their features in the order of `feature_names`; None without new nodes.
        feature_names: The columns from now on; None while no node has come.
        edge_index: The new edges as int64 positions, `[2, edges]`.
        label_nodes: The int64 positions of the nodes that this batch labels, each once.
        labels: Their labels, an object array of strings.
        where_label: Gives the file and line of `labels[i]`.
        read_times: Gives the new nodes' times, or None. Only this call looks at that column.
        notes: What the user should be told, such as a column that was not used.
    """

    ids: np.ndarray
    x: Features | None
    feature_names: tuple[str, ...] | None
    edge_index: Tensor
    label_nodes: np.ndarray
    labels: np.ndarray
    where_label: Callable[[int], str]
    read_times: Callable[[], np.ndarray | None]
    notes: list[str]


@dataclass
class _Nodes:
    feature_names: tuple[str, ...] | None
    ids: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    x: Features | None = None
    labels: Text | None = None
    read_times: Callable[[], np.ndarray | None] = lambda: None


def read_batch(
    *,
    nodes: PathLike | None = None,
    edges: PathLike | None = None,
    features: PathLike | None = None,
    labels: PathLike | None = None,
    known: Known | None = None,
    options: FileOptions | None = None,
) -> Batch:
    """Read a batch; any file may be left out. A fault is a `ValueError` with its file and line.

    Args:
        nodes: The new nodes: ids, and optionally labels, times and feature columns.
        edges: Pairs of ids, of new or earlier nodes.
        features: The new nodes' features, if `nodes` does not hold them.
        labels: Ids with labels, of new or earlier nodes.
        known: The batches so far; none by default.
        options: Column names and spellings.
    """
    known, options = known or Known.of(), options or FileOptions()
    require(features is None or nodes is not None, f"{features}: features need a file of nodes")
    notes: list[str] = []
    new, looked = _Nodes(known.feature_names), "in an earlier batch"
    if nodes is not None:
        new = _read_nodes(Path(nodes), Path(features) if features else None, known, options, notes)
        looked = f"in {nodes}" + (f" or {looked}" if known.num_nodes else "")
    everyone = known.followed_by(new.ids)

    ends = np.empty((2, 0), np.int64)
    if edges is not None:
        table, columns = open_with(Path(edges), options, "source", "target")
        table.load(())
        ends = np.stack([positions_of(table.text(column), everyone, looked) for column in columns])
        note_unused(table, other_columns(table, columns, options), notes)

    given = [(known.num_nodes + np.arange(len(new.ids)), new.labels)] if new.labels else []
    if labels is not None:
        table, (id_column, label_column) = open_with(Path(labels), options, "id", "label")
        table.load(())
        positions = positions_of(table.text(id_column), everyone, looked)
        given.append((positions, table.text(label_column, may_be_empty=True)))
    if not given and len(new.ids) and not known.num_nodes:
        notes.append(f'{nodes}: there is no column "label"; --label-column names another')
    return Batch(
        new.ids,
        new.x,
        new.feature_names,
        torch.from_numpy(ends),
        *_merge_labels(given, notes),
        new.read_times,
        notes,
    )


def read_ids(
    path: PathLike, known: Known, options: FileOptions | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Read a table's id column, or a bare list of one id a line: the ids and their positions."""
    options = options or FileOptions()
    names = names_for("id", options)
    has_name = header_with(names)

    def is_header(cells: list[str]) -> bool:
        # In a bare list, a node may itself be called "id" or "node".
        return has_name(cells) and (len(cells) > 1 or known.locate(np.array(cells, object))[0] < 0)

    table = open_table(Path(path), options, is_header)
    bare = isinstance(table, DelimitedTable) and not table.has_header and not any(table.names[1:])
    column = 0 if bare else needed_column(table, "id", names)
    table.load(())
    ids = table.text(column)
    return ids.cells, positions_of(ids, known, "in any batch so far")


def _read_nodes(
    path: Path, features: Path | None, known: Known, options: FileOptions, notes: list[str]
) -> _Nodes:
    table, (id_column,) = open_with(path, options, "id")
    first = known.feature_names is None
    # A column that was a feature stays one, even if it has a usual name of the label.
    taken = (*options.ignore, *(() if features else known.feature_names or ()))
    label, time = (
        _optional_column(table, role, options, taken, first) for role in ("label", "time")
    )
    if label is not None and options.label is None and header_key(table.names[label]) != "label":
        notes.append(f'{path}: the labels are taken from the column "{table.names[label]}"')
    if (
        first
        and not features
        and (absent := [n for n in options.ignore if table.find([n]) is None])
    ):
        raise FileError(f"{path}: there is no column {listed(absent)} to ignore")
    columns = other_columns(table, [id_column, label, time], options)
    table.load(() if features else columns)
    if not table.rows:
        return _Nodes(known.feature_names)

    ids = table.text(id_column)
    refuse_repeats(ids)
    repeated = known.locate(ids.values) >= 0
    hint = "this batch was learned before" if repeated.all() else "a later label goes in --labels"
    ids.refuse(repeated, f"node {{}} came in an earlier batch; {hint}")
    with reading(path):
        check_shape(known.num_nodes + table.rows)
    reader = FeatureReader(ids.values, known.feature_names, options, notes)
    x, names = reader.from_file(features) if features else reader.from_columns(table, columns)
    if features:
        note_unused(table, columns, notes)
    else:
        refuse_total(ids, x)
    return _Nodes(
        names,
        ids.values,
        x,
        None if label is None else table.text(label, may_be_empty=True),
        lambda: None if time is None else table.times(time),
    )


def _optional_column(
    table: Table, role: str, options: FileOptions, taken: tuple[str, ...], first: bool
) -> int | None:
    """The column for `role` outside `taken`. One that an option names must be in a first batch."""
    names = names_for(role, options)
    if first and getattr(options, role) is not None:
        return needed_column(table, role, names)
    folded = {name.casefold() for name in taken}
    return table.find(name for name in names if name.casefold() not in folded)


def _merge_labels(
    given: list[tuple[np.ndarray, Text]], notes: list[str]
) -> tuple[np.ndarray, np.ndarray, Callable[[int], str]]:
    """Each labelled node once, its label, and where that label stands."""
    nodes = np.concatenate([np.empty(0, np.int64), *(positions for positions, _ in given)])
    labels = np.concatenate([np.empty(0, object), *(text.cells for _, text in given)])

    def where(row: int) -> str:
        first, last = given[0][1], given[-1][1]
        return first.where(row) if row < len(first.codes) else last.where(row - len(first.codes))

    rows = np.flatnonzero(labels != "")
    kept, conflict = first_conflict(nodes[rows], labels[rows])
    if conflict:
        earlier, row = rows[list(conflict)]
        raise FileError(
            f"{where(row)}: the label {quoted(labels[row])} differs from "
            f"{quoted(labels[earlier])}, which the same node has at {where(earlier)}"
        )
    if odd := sorted({value for _, text in given for value in text.values} & {*_LOOKS_UNKNOWN}):
        notes.append(f"the label {listed(odd)} is a class; leave a label empty if it is unknown")
    rows = rows[kept]
    return nodes[rows], labels[rows], lambda index: where(rows[index])
