"""Features in files of their own: arrays, long tables, wide tables and JSON lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from cgl_ext._errors import require
from cgl_ext.data.arrays import read_npy, read_sparse
from cgl_ext.data.batch.cells import TEXT, distinct, listed, quoted, refuse_cells, respelled
from cgl_ext.data.batch.columns import Part, allow_new, places_among, read_columns
from cgl_ext.data.batch.header import USUAL_NAMES, Layout, names_for
from cgl_ext.data.batch.ids import Ids
from cgl_ext.data.batch.json_lists import read_json
from cgl_ext.data.batch.known import Context, first_conflict, positions_among, refuse_repeats
from cgl_ext.data.batch.labels import lookalikes
from cgl_ext.data.batch.matrix_market import read_matrix
from cgl_ext.data.batch.numbers import decimal_mark, to_numbers
from cgl_ext.data.batch.opening import open_sheet
from cgl_ext.data.batch.schema import Schema
from cgl_ext.data.batch.sheet import Sheet, joined_where
from cgl_ext.data.batch.sources import Source, read_content, suffix_of
from cgl_ext.data.batch.values import Values
from cgl_ext.data.errors import FileError, reading
from cgl_ext.data.limits import check_shape
from cgl_ext.features.validation import as_matrix


@dataclass(frozen=True, eq=False)
class Array:
    """A matrix whose rows are nodes in their order."""

    name: str
    matrix: Any


@dataclass(frozen=True, eq=False)
class Long:
    """A table with a row for each entry that is not 0. Without values, every entry is 1."""

    sheet: Sheet
    feature: int
    value: int | None


type FeatureFile = Array | Long | Part


def open_features(source: Source, ids: Ids, context: Context) -> FeatureFile:
    """Read a file for the nodes `ids`, and tell which of the three layouts it has."""
    if isinstance(source, pd.DataFrame):
        content = source
    elif suffix_of(source) in (".npy", ".npz"):
        read = read_npy if suffix_of(source) == ".npy" else read_sparse
        return Array(str(source), read(Path(source).expanduser()))
    elif (content := read_content(source)).suffix == ".mtx":
        return Array(content.name, read_matrix(content))
    options = context.options
    if not isinstance(content, pd.DataFrame) and content.suffix == ".json":
        sheet = read_json(content, ids, context)
    else:
        layout = Layout("features", {"id": (*names_for("id", options), *USUAL_NAMES["id"])})
        sheet = open_sheet(content, layout, context)
    feature, value = sheet.find(["feature", "feature_id"]), sheet.find(["value"])
    rest = sheet.others(options.ignore, [feature])
    if feature is not None and (len(rest) <= 1 or value in rest):
        value = value if value in rest else next(iter(rest), None)
        context.notes += sheet.unused([column for column in rest if column != value])
        return Long(sheet, feature, value)
    # The label must never become a feature.
    roles = [sheet.find(names_for(role, options)) for role in ("label", "time")]
    context.notes += sheet.unused([column for column in rest if column in roles])
    return sheet, sheet.others(options.ignore, roles)


def read_features(files: Sequence[FeatureFile], ids: Ids, context: Context) -> Values:
    """The features of the nodes `ids`, from files of one layout."""
    arrays = [file for file in files if isinstance(file, Array)]
    long = [file for file in files if isinstance(file, Long)]
    wide = [file for file in files if isinstance(file, tuple)]
    require(
        len(files) in (len(arrays), len(long), len(wide)),
        "the files of features must be all arrays, all long tables or all wide tables",
    )
    if wide:
        return _from_wide(wide, ids, context)
    name = arrays[0].name if arrays else long[0].sheet.name
    for column in context.schema.columns if context.schema else ():
        if column.is_text or (long and column.kind != "number"):
            raise FileError(
                f"{name}: earlier batches have the {column.kind} column {quoted(column.name)}, "
                "which this file cannot hold; give a table with a column for each feature"
            )
    return _from_arrays(arrays, len(ids), context) if arrays else _from_long(long, ids, context)


def _rows(sheet: Sheet, ids: Ids) -> np.ndarray:
    return positions_among(ids, sheet, "among this batch's nodes")


def _from_wide(parts: list[Part], ids: Ids, context: Context) -> Values:
    sheets = [sheet for sheet, _ in parts]
    rows = np.concatenate([_rows(sheet, ids) for sheet in sheets])
    refuse_repeats(ids.take(rows), joined_where(sheets))
    if len(rows) < len(ids):
        lacking = np.delete(ids.to_numpy(zero_copy_only=False), rows)
        raise FileError(f"{sheets[0].name}: there is no row for {listed(lacking)}")
    return read_columns([part for part in parts if len(part[0])], context).take(rows.argsort())


def _from_arrays(arrays: list[Array], nodes: int, context: Context) -> Values:
    parts = []
    for array in arrays:
        x = array.matrix[:, None] if array.matrix.ndim == 1 else array.matrix
        with reading(array.name):
            as_matrix(x, gaps=True)  # only for its checks, since the values keep all digits
            check_shape(*x.shape)
            schema = context.schema or Schema.of_numbers(map(str, range(x.shape[1])))
            require(
                x.shape[1] == schema.numeric_width,
                f"there are {x.shape[1]:,} feature columns, but earlier batches had "
                f"{schema.numeric_width:,}",
            )
            context.schema = schema
            parts.append(schema.values_of(x))
    values = Values.concat(parts)
    if len(values) != nodes:
        raise FileError(
            f"{' and '.join(array.name for array in arrays)}: the shape is "
            f"{list(values.numbers.shape)}; expected a row for each of the {nodes:,} nodes, in the "
            "order of their file"
        )
    return values


def _from_long(tables: list[Long], ids: Ids, context: Context) -> Values:
    where = joined_where([table.sheet for table in tables])
    rows = np.concatenate([_rows(table.sheet, ids) for table in tables])
    values = np.concatenate([_entries(table, context) for table in tables])
    cells = [_feature_names(table) for table in tables]
    codes, found = distinct(pa.concat_arrays(cells))
    used = found.to_pylist()
    for row in np.flatnonzero((codes < 0) & (values != 0))[:1].tolist():
        raise FileError(f"{where(row)}: the feature is empty")
    if context.schema is None:
        context.notes += [f"the features {pair} are two" for pair in lookalikes((), used)[:3]]
    schema = context.schema = context.schema or Schema.of_numbers(_first_names(used))
    shape = len(ids), schema.numeric_width
    with reading(tables[0].sheet.name):
        check_shape(*shape)
    places = places_among(used, schema.names, str.casefold)
    if len(new := np.flatnonzero(places < 0)):
        allow_new(where(int((codes == new[0]).argmax())), [used[at] for at in new], context)
    kept, conflict = first_conflict(rows * (len(used) + 1) + codes, values)
    if conflict:
        earlier, row = conflict
        raise FileError(
            f"{where(row)}: feature {quoted(used[codes[row]])} of node {quoted(ids[rows[row]])} "
            f"has another value at {where(earlier)}"
        )
    columns = np.append(places, -1)[codes]
    kept = kept[(columns[kept] >= 0) & (values[kept] != 0)]
    narrow = values.astype(np.float32)
    values = narrow if (narrow == values).all() else values
    return Values(sp.csr_array((values[kept], (rows[kept], columns[kept])), shape))


def _feature_names(table: Long) -> pa.Array:
    codes, names = distinct(table.sheet.columns[table.feature])
    plain = [normalize("NFC", name) for name in respelled(names).to_pylist()]
    return pa.array(plain, TEXT).take(pa.array(codes, mask=codes < 0))


def _entries(table: Long, context: Context) -> np.ndarray:
    sheet, column = table.sheet, table.value
    if column is None:
        return np.ones(len(sheet))
    mark = decimal_mark(sheet, {column: ""}, context.options.decimal)
    with sheet.located(f"the column {quoted(sheet.names[column])} "):
        values = to_numbers(sheet.columns[column], mark)
        refuse_cells(sheet.columns[column], np.isnan(values), "holds {}, but needs a number")
    return values


def _first_names(used: list[str]) -> list[str]:
    """The columns of a first long table. Numbers that lie close together are column numbers."""
    if used and all(
        name.isdecimal() and len(name) < 19 and name == str(int(name)) for name in used
    ):
        count = max(map(int, used)) + 1
        if count <= 10 * len(used) + 1000:
            return [*map(str, range(count))]
    return sorted(used)
