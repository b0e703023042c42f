"""Tables that store each cell by itself: DataFrames, Parquet files and workbooks."""

import io
import math
from collections.abc import Sequence
from datetime import datetime
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cgl_ext._errors import InputError, unknown
from cgl_ext.data.batch.cells import TEXT, Cells, as_text, listed
from cgl_ext.data.batch.header import HEADER_WITHIN_LINES, Layout, Start, header_key
from cgl_ext.data.batch.progress import progress
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.sources import Content
from cgl_ext.data.errors import FileError, reading

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def cells_of(values: Sequence[Any] | pd.Series) -> Cells:
    """Python values as a column of one type: text, unless they all have another."""
    try:
        cells = pa.array(values, from_pandas=True)
    except ValueError, TypeError, NotImplementedError, OverflowError:
        cells = pa.array([*map(_spelled, values)], TEXT)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    # pyarrow drops the times of day if the first value is a date, and has types of its own for
    # pandas' periods and intervals. Bytes need not be UTF-8.
    has_times = pa.types.is_date(cells.type) and any(isinstance(v, datetime) for v in values)
    if has_times or isinstance(cells, pa.ExtensionArray) or "binary" in str(cells.type):
        cells = pa.array([*map(_spelled, values)], TEXT)
    return cells.cast(TEXT) if cells.type in (pa.string(), pa.string_view(), pa.null()) else cells


def _spelled(value: Any) -> str | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return str(value).encode(errors="backslashreplace").decode() or None


def from_frame(frame: pd.DataFrame, name: str, layout: Layout) -> Sheet:
    """A named index counts as a column. One of texts gives the ids if no column does."""
    columns = [(str(title).strip(), values) for title, values in frame.items()]
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    columns += [
        (str(level.name).strip(), level)
        for level in levels
        if level.name is not None and level.name not in frame.columns
    ]
    names = [title for title, _ in columns]
    if "id" in layout.roles and frame.index.inferred_type == "string":
        wanted = {*map(header_key, layout.roles["id"])}
        if frame.index.name is None and wanted.isdisjoint(map(header_key, names)):
            columns.append((layout.roles["id"][0], frame.index))
    dense = (
        values.sparse.to_dense() if isinstance(values.dtype, pd.SparseDtype) else values
        for _, values in columns
    )
    names = [title for title, _ in columns]
    return Sheet(name, names, [*map(cells_of, dense)], lambda row: f"{name}, row {row + 1}")


def read_parquet(content: Content, layout: Layout) -> Sheet:
    try:
        # Nullable types keep the digits of large whole numbers in a column with gaps.
        frame = pd.read_parquet(pa.BufferReader(content.data), dtype_backend="pyarrow")
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"{content.name}: this is no whole Parquet file ({error})") from None
    return from_frame(frame, content.name, layout)


def read_workbook(content: Content, layout: Layout, wanted: str | None) -> Sheet:
    """Read the sheet that is `wanted`, or else the one that has the columns of `layout`."""
    from python_calamine import CalamineError

    with reading(content.name), progress(f"Parsing {content.name}"):
        try:
            title, rows, start = _chosen_sheet(content, layout, wanted)
        except CalamineError as error:
            raise InputError(f"the workbook is damaged or has a password ({error})") from None
    name, first = f'{content.name}, sheet "{title}"', start.row + start.has_header
    names = _texts(rows[start.row]) if start.has_header else [*layout.roles]
    columns = [
        cells_of([None if cell == "" else cell for cell in column])
        for column in zip_longest(*rows[first:])
    ] or [pa.array([], TEXT)] * len(names)
    names = [" ".join(name.split()) for name in names] + [""] * (len(columns) - len(names))
    roles = {} if start.has_header else {role: at for at, role in enumerate(layout.roles)}
    sheet = Sheet(name, names, columns, lambda row: f"{name}, row {first + row + 1}", roles)
    for at, cells in enumerate(columns if start.has_header else ()):
        if any(names[:at]) and not names[at] and (filled := as_text(cells).is_valid()).true_count:
            row = int(np.argmax(filled))
            raise FileError(f"{sheet.where(row)}: cell {at + 1} has no column in the header")
    return sheet.tidied()


def _chosen_sheet(
    content: Content, layout: Layout, wanted: str | None
) -> tuple[str, list[Any], Start]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(content.data))
    tables = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    titles = [each.name for each in tables if wanted or each.visible == SheetVisibleEnum.Visible]
    if wanted is not None and wanted not in titles:
        raise unknown("sheet", wanted, titles)
    merged = content.suffix != ".ods"
    sheets = {title: book.get_sheet_by_name(title, load_merged_cells=merged) for title in titles}
    heads = {
        title: [*map(_texts, sheet.to_python(skip_empty_area=False, nrows=HEADER_WITHIN_LINES))]
        for title, sheet in sheets.items()
    }
    starts = {title: start for title in titles if (start := layout.find_start(heads[title]))}
    # A sheet of other things can pass for one with no header, so those with a header come first.
    fitting = [title for title, start in starts.items() if start.has_header] or [*starts]
    named = [title for title in starts if header_key(title) == layout.holds]
    fitting = [wanted] if wanted in fitting else named or fitting
    if len(fitting) > 1:
        raise InputError(
            f"the sheets {listed(fitting)} could each hold the {layout.holds}; "
            "choose one with --sheet"
        )
    if fitting:
        title = fitting[0]
        return title, _rows(sheets[title], starts[title]), starts[title]
    for title in [wanted] if wanted else titles:  # Its first row will show what is missing.
        for at, cells in enumerate(heads[title]):
            if any(cells):
                return title, [[]] * at + [cells], Start(at, has_header=True)
    raise InputError("the workbook is empty; it needs at least a header")


def _rows(sheet: Any, start: Start) -> list[Any]:
    """All rows. A cell that is merged down over several rows of data stands in each of them."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right and top >= start.row + start.has_header:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _texts(row: Sequence[Any]) -> list[str]:
    return [(_spelled(cell) or "").strip() for cell in row]
