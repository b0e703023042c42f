"""A batch's features from columns, an array or a long table, in the known order of columns."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from cgl_ext._errors import InputError
from cgl_ext.data.arrays import read_npy, read_sparse
from cgl_ext.data.batch.columns import (
    header_with,
    names_for,
    needed_column,
    note_unused,
    open_table,
    other_columns,
)
from cgl_ext.data.batch.known import Known, text_index
from cgl_ext.data.batch.rows import first_conflict, positions_of, refuse_repeats
from cgl_ext.data.batch.table import Table, Text, listed, quoted
from cgl_ext.data.dataset import Features, as_features
from cgl_ext.data.errors import FileError, reading
from cgl_ext.data.options import FileOptions

_WHOLE_NUMBER = re.compile(r"^(\d+)[.,]0+$")
Named = tuple[Features, tuple[str, ...]]


@dataclass(frozen=True)
class FeatureReader:
    """Reads the features of the new nodes `ids` into the columns `known`, if there are any yet."""

    ids: np.ndarray
    known: tuple[str, ...] | None
    options: FileOptions
    notes: list[str]

    def from_columns(self, table: Table, columns: list[int]) -> Named:
        """Features from the given columns of a loaded table, in the order of its rows."""
        names = tuple(table.names[column] for column in columns)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise FileError(f"{table.path}: the header has the column {listed(repeated)} twice")
        if self.known is None and not names:
            raise FileError(f"{table.path}: there are no feature columns; add some, or --features")
        if self.known is not None:
            places = _places(names, self.known)
            if missing := np.setdiff1d(np.arange(len(self.known)), places).tolist():
                extra = [names[at] for at in np.flatnonzero(places < 0)]
                raise FileError(
                    f"{table.path}: the feature column {listed([self.known[at] for at in missing])}"
                    " of earlier batches is missing"
                    + (f"; the file has {listed(extra)} instead" if extra else "")
                )
            self._allow_new(str(table.path), [names[at] for at in np.flatnonzero(places < 0)])
            columns = [columns[at] for at in places.argsort() if places[at] >= 0]
        return as_features(table.numbers(columns)), self.known or names

    def from_file(self, path: Path) -> Named:
        """Features from `.npy`, a SciPy `.npz`, a long table or a table with a row a node."""
        if path.suffix.lower() in (".npy", ".npz"):
            return self._from_array(path)
        id_names = (*names_for("id", self.options), *names_for("id", FileOptions()))
        table = open_table(path, self.options, header_with(id_names))
        id_column = needed_column(table, "id", id_names)
        columns = other_columns(table, [id_column], self.options)
        feature = table.find(["feature", "feature_id"])
        rest, value = [column for column in columns if column != feature], table.find(["value"])
        if feature is not None and (len(rest) <= 1 or value in rest):
            values = [column for column in rest if column == value] or rest
            note_unused(table, [column for column in rest if column not in values], self.notes)
            return self._from_long(table, id_column, feature, values)
        # The label must never become a feature.
        roles = [table.find(names_for(role, self.options)) for role in ("label", "time")]
        note_unused(table, [column for column in columns if column in roles], self.notes)
        columns = [column for column in columns if column not in roles]
        table.load(columns)
        ids = table.text(id_column)
        refuse_repeats(ids)
        rows = self._rows(ids)
        if len(rows) < len(self.ids):
            raise FileError(f"{path}: there is no row for {listed(np.delete(self.ids, rows))}")
        x, names = self.from_columns(table, columns)
        return x[rows.argsort()], names

    def _from_array(self, path: Path) -> Named:
        matrix: Any = read_npy(path) if path.suffix.lower() == ".npy" else read_sparse(path)
        with reading(path):
            if matrix.shape[:1] != (len(self.ids),):
                raise InputError(
                    f"the shape is {list(matrix.shape)}; expected a row for each of the "
                    f"{len(self.ids):,} nodes, in the order of their file"
                )
            x = as_features(matrix[:, None] if matrix.ndim == 1 else matrix)
            if x.shape[1] == 0:
                raise InputError("there are no feature columns")
            if self.known is not None and x.shape[1] != len(self.known):
                raise InputError(
                    f"there are {x.shape[1]:,} feature columns, but earlier batches had "
                    f"{len(self.known):,}"
                )
        return x, self.known or _numbered(x.shape[1])

    def _from_long(self, table: Table, id_column: int, column: int, value: list[int]) -> Named:
        """One row for each entry that is not 0. Without a column of values, every entry is 1."""
        table.load(value)
        rows = self._rows(table.text(id_column))
        feature = table.text(column).rewritten(lambda name: _WHOLE_NUMBER.sub(r"\1", name))
        values = table.numbers(value)[:, 0] if value else np.ones(table.rows, np.float32)
        names = self.known or _first_names(feature.values)
        if not names:
            raise FileError(f"{table.path}: there are no features")
        places = _places(tuple(feature.values), names)
        if (places < 0).any():
            where = table.where(feature.first_row(int(places.argmin())))
            self._allow_new(where, feature.values[places < 0].tolist())
        kept, conflict = first_conflict(rows * len(places) + feature.codes, values)
        if conflict:
            earlier, row = conflict
            raise FileError(
                f"{table.where(row)}: feature {quoted(feature.cells[row])} of node "
                f"{quoted(self.ids[rows[row]])} has another value at {table.where(earlier)}"
            )
        columns = places[feature.codes]
        kept = kept[(columns[kept] >= 0) & (values[kept] != 0)]
        x = sp.coo_array((values[kept], (rows[kept], columns[kept])), (len(self.ids), len(names)))
        with reading(table.path):
            return as_features(x), names

    def _rows(self, ids: Text) -> np.ndarray:
        return positions_of(ids, Known.of(self.ids), "among this batch's nodes")

    def _allow_new(self, where: str, names: list[str]) -> None:
        if names and not self.options.drop_new_features:
            raise FileError(
                f"{where}: the feature {listed(names)} is not in earlier batches, and the model "
                "cannot take new ones; remove it, or leave it out with --drop-new-features"
            )
        if names:
            self.notes.append(f"{where}: left out the new feature {listed(names)}")


def _places(names: tuple[str, ...], known: tuple[str, ...]) -> np.ndarray:
    """Each name's position among `known` or -1, in another letter case if that is clear."""
    places = text_index(list(known)).get_indexer(text_index(list(names)))
    if (places < 0).any():
        free = np.setdiff1d(np.arange(len(known)), places)
        folded = pd.Series(free, text_index([known[at].casefold() for at in free]))
        unique = folded[~folded.index.duplicated(keep=False)].to_dict()
        for at in np.flatnonzero(places < 0):
            places[at] = unique.pop(names[at].casefold(), -1)
    return places


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _first_names(used: np.ndarray) -> tuple[str, ...]:
    """The columns of a first long table. Numbers that lie close together are column numbers."""
    if len(used) and all(name.isdecimal() and name == str(int(name)) for name in used):
        count = max(map(int, used)) + 1
        if count <= 10 * len(used) + 1000:
            return _numbered(count)
    return tuple(sorted(used))
