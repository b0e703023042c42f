"""A folder of a user's own tables as one data set."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from cgl_ext._errors import InputError, require
from cgl_ext.data.annotations import natural_order
from cgl_ext.data.batch.cells import as_text, refuse_cells
from cgl_ext.data.batch.dates import to_dates
from cgl_ext.data.batch.known import Context, Known
from cgl_ext.data.batch.numbers import decimal_mark, look_like_numbers, to_numbers
from cgl_ext.data.batch.reader import read_tables
from cgl_ext.data.batch.schema import Schema
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.values import Numbers, Values
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.errors import FileError, reading
from cgl_ext.data.options import FileOptions

_ENDING = (
    r"\.((csv|tsv|txt|json|mtx)(\.(gz|bz2|xz|zip))?|zip|parquet|pq|npy|npz|xlsx|xlsm|xlsb|xls|ods)"
)
_ANNOTATIONS = ("split", "task")
_MOST_HASHED = 2**13  # columns for the most frequent categories and words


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
    context = Context(Known.of(), options or FileOptions())
    batch, (table,), (links,) = read_tables(
        nodes, edges, features, labels, None, context, _ANNOTATIONS
    )
    if batch.schema is None or batch.values is None:
        raise InputError(f"{nodes}: there are no nodes")
    codes, found = pd.factorize(batch.labels)
    order = sorted(range(len(found)), key=lambda code: natural_order(found[code]))
    y = np.full(len(batch.ids), -1)
    y[batch.label_nodes] = np.argsort(order)[codes]

    annotations = {
        name: as_text(table.sheet.columns[column]).fill_null("").to_numpy(zero_copy_only=False)
        for name in _ANNOTATIONS
        if (column := _annotation(table.sheet, name, context)) not in (None, table.label)
    }
    if table.time is not None:
        annotations["time"] = _times(table.sheet, table.time, context.options)
    notes = batch.notes
    if (column := _annotation(links, context.options.time or "time", context)) is not None:
        rest = links.others(context.options.ignore)
        notes = [note for note in notes if note not in links.unused(rest)]
        notes += links.unused([other for other in rest if other != column])
        try:
            annotations["edge_time"] = _times(links, column, context.options)
        except FileError as error:  # Most runs have no use for them, and must not be refused.
            notes.append(f"the edges' times are not used: {error}")
    with reading(folder):
        return Dataset.of(
            folder.resolve().name,
            _features(batch.schema, batch.values),
            batch.edge_index,
            y,
            directed=True,
            class_names=tuple(found[order]),
            notes=tuple(notes),
            **annotations,
        )


def _only_file(folder: Path, stem: str) -> Path | None:
    """The file called `stem`, alone or after a prefix such as `monday_`."""
    name = re.compile(rf"([^.~].*[ _.-])?({stem}){_ENDING}", re.IGNORECASE)
    found = sorted(file for file in folder.iterdir() if name.fullmatch(file.name))
    # An archive, a workbook or a JSON file often lies beside the table that was made from it.
    found = [f for f in found if not re.search(r"\.(zip|json|xls.?|ods)$", f.name, re.I)] or found
    require(
        len(found) <= 1,
        f"{folder} holds {' and '.join(file.name for file in found)}; keep only one of them there",
    )
    return found[0] if found else None


def _annotation(sheet: Sheet, name: str, context: Context) -> int | None:
    column = sheet.find([name])
    return column if column in sheet.others(context.options.ignore) else None


def _times(sheet: Sheet, column: int, options: FileOptions) -> np.ndarray:
    """Numbers, or dates as microseconds since 1970, as the first cell is."""
    cells, name = sheet.columns[column], sheet.names[column]
    with sheet.located(f'the column "{name}" '):
        first = as_text(cells[:1])
        if not len(cells) or look_like_numbers(first, "")[0]:
            times = to_numbers(cells, decimal_mark(sheet, {column: ""}, options.decimal))
            gaps = np.isnan(times)
        else:
            dates = to_dates(cells, options.date_order)
            times, gaps = dates.astype(np.int64), np.isnat(dates)
        refuse_cells(cells, gaps, "holds {}, which is no time")
    return times


def _features(schema: Schema, values: Values) -> Numbers:
    """Finite features that any backbone can take. Plain numbers stay as they are."""
    numbers, marks = schema.encode(values, buckets=2**20)
    if isinstance(numbers, np.ndarray):
        numbers = _completed(
            numbers, np.repeat([c.kind == "date" for c in schema.columns], np.diff(schema.starts))
        )
    if marks is None or not marks.nnz:
        return numbers
    counts = np.bincount(marks.indices)
    frequent = np.argsort(-counts, kind="stable")[: min(_MOST_HASHED, np.count_nonzero(counts))]
    return sp.hstack([sp.csr_array(numbers), marks[:, np.sort(frequent)]], format="csr")


def _completed(numbers: np.ndarray, is_date: np.ndarray) -> np.ndarray:
    """Gaps take the median and get a flag, dates are standardised, and large offsets go."""
    gaps = np.isnan(numbers)
    gappy = gaps.any(0)
    for column in np.flatnonzero(gappy):
        filled = numbers[~gaps[:, column], column]
        numbers[gaps[:, column], column] = np.median(filled) if len(filled) else 0
    low, high = numbers.min(0), numbers.max(0)
    # float32 would leave such a column fewer than about a thousand distinct values.
    offset = (high > low) & (np.abs(low) > 1e4 * (high - low))
    for column in np.flatnonzero(offset | is_date.astype(bool)):
        numbers[:, column] -= numbers[:, column].mean()
        numbers[:, column] /= numbers[:, column].std() or 1
    return np.hstack([numbers, gaps[:, gappy]]) if gappy.any() else numbers
