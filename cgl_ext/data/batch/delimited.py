"""Text files with commas, tabs, semicolons, bars or spaces between their cells."""

import re
from dataclasses import dataclass, replace
from itertools import islice
from statistics import mode

import numpy as np
import pyarrow as pa

from cgl_ext._spreadsheet import unescaped
from cgl_ext.data.batch.cells import TEXT, as_text, flags, holds, matching
from cgl_ext.data.batch.header import (
    COMMENT_SIGNS,
    HEADER_WITHIN_LINES,
    Layout,
    Start,
    fits_below,
    is_named,
)
from cgl_ext.data.batch.known import Context
from cgl_ext.data.batch.parsing import parse_body, split_rows
from cgl_ext.data.batch.sheet import Sheet, without_escapes
from cgl_ext.data.batch.sources import Content
from cgl_ext.data.errors import FileError

_SEPARATORS = ",\t;|"
_CLOSING_FENCE = re.compile(rb"\n```\s*\Z")  # of a table that was copied from Markdown
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


@dataclass(frozen=True)
class _Head:
    """A file's first rows under one separator. Row i starts after `lines[i]` lines."""

    separator: str
    rows: list[list[str]]
    lines: list[int]
    start: Start | None


def read_delimited(content: Content, layout: Layout, context: Context) -> Sheet:
    """Read all cells as text."""
    data = content.utf8(context.options.encoding, context.notes)
    if fence := _CLOSING_FENCE.search(data, max(0, len(data) - 20)):
        data = data[: fence.start() + 1]
    head = _find_head(_first_lines(data), layout)
    if head.start is None:
        return _without_rows(content.name, head.rows, layout)
    start, names = head.start, [*layout.roles]
    first = start.row + start.has_header
    if start.has_header:
        names = [unescaped(" ".join(cell.split())) for cell in head.rows[start.row]]
    if head.separator == " ":
        data = _single_spaced(data)
    named = max(at for at, name in enumerate(names) if name) + 1
    width = max(named, mode([len(row) for row in head.rows[first:] if any(row)] or [0]))
    names = (names + [""] * width)[:width]

    skipped = head.lines[first]
    offset = sum(map(len, _first_lines(data)[:skipped]))
    body = parse_body(data, offset, head.separator, width, content.name)

    def where(row: int) -> str:
        return f"{content.name}, line {skipped + body.lines_before(row) + 1}"

    columns = body.columns
    if body.is_open:
        raise FileError(f"{where(len(columns[0]) - 1)}: a quote is never closed")
    roles = {} if start.has_header else {role: at for at, role in enumerate(layout.roles)}
    sheet = Sheet(content.name, names, columns, where, roles, head.separator)

    uneven = {row: cells for row, cells in body.uneven.items() if any(cells)}
    if layout.holds == "edges":
        uneven = {row: cells for row, cells in uneven.items() if not _is_comment(cells)}
    if start.has_header or layout.holds != "edges":  # A bare edge list may have weights and more.
        _refuse_unnamed_cells(sheet, uneven, layout.holds == "edges")
    sheet = replace(sheet, shortest=_shortest(sheet, uneven, named, data.endswith((b"\n", b"\r"))))
    for column, name in enumerate(names if b'"' in data else ()):
        if not is_named(name, context.options.keep):
            _refuse_swallowed_rows(sheet, column)
    if b"'" in data:
        sheet = replace(sheet, columns=[*map(without_escapes, columns)])
    return sheet.tidied()


def _without_rows(name: str, rows: list[list[str]], layout: Layout) -> Sheet:
    """For a file in which no table starts: its first row, which shows what the header lacks."""
    filled = [cells for cells in rows if any(cells)]
    plain = [cells for cells in filled if not _is_comment(cells)]
    names = (plain or filled or [[]])[0]
    has_only_comments = all(cells[0][:2] in ("#", "%", "# ", "% ") for cells in filled)
    if layout.holds == "edges" and has_only_comments and len(rows) < HEADER_WITHIN_LINES:
        names = [usual[0] for usual in layout.roles.values()]
    return Sheet(name, names, [pa.array([], TEXT)] * len(names), lambda row: name)


def _first_lines(data: bytes) -> list[bytes]:
    return [line[0] for line in islice(_LINE.finditer(data), HEADER_WITHIN_LINES + 10)]


def _single_spaced(data: bytes) -> bytes:
    """Lines whose cells are lined up by runs of blanks, with one space between cells."""
    uneven = any(run in data for run in (b"\t", b"  ", b"\n ", b" \n", b" \r"))
    if not uneven and not data.startswith(b" "):
        return data
    return b"\n".join(b" ".join(line.split()) for line in data.splitlines()) + b"\n"


def _find_head(lines: list[bytes], layout: Layout) -> _Head:
    """The separator under which the table starts first. Spaces count only if no other does."""
    texts = [line.decode() for line in lines]

    def under(separator: str, texts: list[str]) -> _Head:
        rows, ends = zip(*split_rows(texts, separator), strict=True)
        return _Head(separator, [*rows], [0, *ends], layout.find_start([*rows]))

    heads = [under(separator, texts) for separator in _SEPARATORS]
    if found := [(head.lines[head.start.row], head) for head in heads if head.start]:
        line = min(line for line, _ in found)
        return max((head for at, head in found if at == line), key=_width_at_start)
    # NumPy writes "# " before a header, which must not count as a cell.
    spaced = under(" ", [re.sub(r"^([#%]) ", r"\1", " ".join(text.split())) for text in texts])
    if spaced.start and not spaced.start.has_header:
        return spaced
    # A sentence is no header unless the rows fit it.
    if spaced.start and fits_below(spaced.rows, spaced.start.row):
        header = "".join(spaced.rows[spaced.start.row])
        if {*_SEPARATORS}.isdisjoint(header):
            return spaced
    widest = max(heads, key=_width_at_start)
    if layout.is_data and len(layout.roles) == _width_at_start(widest) == 1:
        return replace(widest, start=Start(0, has_header=False))  # a list of unknown ids
    return widest


def _width_at_start(head: _Head) -> int:
    return len(head.rows[head.start.row] if head.start else next(filter(any, head.rows), []))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(COMMENT_SIGNS)


def _refuse_unnamed_cells(sheet: Sheet, uneven: dict[int, list[str]], comments: bool) -> None:
    width = len(sheet.names)
    found = [(row, width) for row, cells in uneven.items() if any(cells[width:])]
    # An unnamed first column is the row number that pandas and R write.
    for column in (at for at, name in enumerate(sheet.names) if at and not name):
        filled = flags(as_text(sheet.columns[column]).is_valid())
        if comments and filled.any():
            filled = filled & ~matching(sheet.columns[0], "^[#%]")
        found += [(int(row), column) for row in np.flatnonzero(filled)[:1]]
    if found:
        row, column = min(found)
        raise FileError(
            f"{sheet.where(row)}: cell {column + 1} has no column in the header; "
            f"a cell that holds {sheet.separator!r} needs quotes around it"
        )


def _shortest(
    sheet: Sheet, uneven: dict[int, list[str]], named: int, last_line_ends: bool
) -> tuple[int, str] | None:
    """See `Sheet.shortest`. Refuses a file that stops within its last row."""
    short = {row: len(cells) for row, cells in uneven.items() if len(cells) < named}
    last, cells = len(sheet) - 1, sheet.columns[named - 1]
    if not last_line_ends and last in short:
        raise FileError(
            f"{sheet.where(last)}: the row has only {short[last]} of {named} cells and no line "
            "end, so the file seems to be cut off; export it again, or complete the row"
        )
    # So does one that stops after a separator, in a column that has no other gap.
    is_only_gap = last >= 10 and cells.null_count == 1 and not cells[last].is_valid
    if not last_line_ends and is_only_gap and sheet.columns[0][last].is_valid:
        short[last] = named - 1
    row = min(short, key=short.__getitem__, default=None)
    return None if row is None else (short[row], sheet.where(row))


def _refuse_swallowed_rows(sheet: Sheet, column: int) -> None:
    """Two stray quotes in a column make one cell of the rows between them."""
    cells = sheet.columns[column]
    if not holds(cells, "\r\n") or len(sheet.names) == 1:
        return
    separator = f"\\x{ord(sheet.separator or ','):02x}"
    cell = f"[^{separator}\\r\\n]*"

    def more(count: int) -> str:
        return f"(?:{separator}{cell}){{{min(count, 200)}{',' * (count > 200)}}}"

    after, whole = more(len(sheet.names) - 1 - column), more(len(sheet.names) - 1)
    rows = f"^{cell}{after}[\\r\\n]+(?:{cell}{whole}[\\r\\n]+)*{cell}{more(column)}$"
    spans = matching(cells, r"[\r\n]")
    # Where other cells have line breaks too, as addresses do, such a likeness is chance.
    if matching(cells.filter(spans), rows).all():
        name = sheet.names[column]
        raise FileError(
            f'{sheet.where(int(spans.argmax()))}: the cell in the column "{name}" spans several '
            f'lines that look like rows; remove the stray quote, or give --keep "{name}"'
        )
