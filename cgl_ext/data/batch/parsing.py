"""The lines below a text file's header as columns of text, with a row for each empty line too."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from cgl_ext.data.batch.cells import TEXT, Cells, as_text, holds, matching
from cgl_ext.data.batch.progress import in_parallel

_LONGEST_ROW = 2**30


@dataclass(frozen=True)
class Body:
    """Parsed lines.

    Attributes:
        columns: The cells. A row with too many or too few is cut or padded here.
        uneven: All cells of each such row, by its number.
        is_open: Whether the last row has a quote that is never closed.
    """

    columns: list[Cells]
    uneven: dict[int, list[str]]
    is_open: bool

    def lines_before(self, row: int) -> int:
        multiline = (cells[:row] for cells in self.columns if holds(cells, "\r\n"))
        breaks = (pc.sum(pc.count_substring_regex(cells, r"\r\n?|\n")) for cells in multiline)
        return row + sum(count.as_py() or 0 for count in breaks)


def split_rows(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row's trimmed cells, and how many lines have been read after it. For a few lines."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield [cell.strip() for cell in cells], reader.line_num
    except csv.Error:  # A cell is too long, as a whole line is under the wrong separator.
        yield [], len(lines)


def parse_body(data: bytes, start: int, separator: str, width: int, name: str) -> Body:
    """Parse `data[start:]` in pieces, since pyarrow's own threads lose the numbers of rows."""
    cuts = [start]
    while 0 < (cut := data.find(b"\n", cuts[-1] + _piece_bytes(width)) + 1) < len(data):
        cuts.append(cut)
    spans = [*pairwise([*cuts, len(data)])]

    def parse(span: tuple[int, int]) -> Body:
        return _parse_piece(data, *span, separator, width)

    pieces = in_parallel(f"Parsing {name}", parse, spans, worth_threads=True)
    for at, piece in enumerate(pieces[:-1]):
        if piece.is_open:  # The cut fell inside a quoted cell.
            pieces[at:] = [parse((cuts[at], len(data)))]
            break
    if len(pieces) == 1:
        return pieces[0]
    uneven: dict[int, list[str]] = {}
    rows = 0
    for piece in pieces:
        uneven |= {rows + row: cells for row, cells in piece.uneven.items()}
        rows += len(piece.columns[0])
    parts = [*zip(*(piece.columns for piece in pieces), strict=True)]
    columns = in_parallel(f"Parsing {name}", pa.concat_arrays, parts, worth_threads=True)
    return Body(columns, uneven, pieces[-1].is_open)


def _piece_bytes(width: int) -> int:
    """Small enough for the cache, yet with enough rows to be worth an array for each column."""
    return max(2**21, 4000 * width)


def _parse_piece(data: bytes, start: int, end: int, separator: str, width: int) -> Body:
    uneven: dict[int, list[str]] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        uneven[row.number - 1] = next(split_rows([row.text], separator))[0] or [row.text]
        return "skip"

    has_quotes = data.find(b'"', start, end) >= 0
    text = memoryview(data)[start:end]
    # An empty line at the end becomes a row of its own, unless an open quote swallows it.
    if is_marked := has_quotes or start == end:
        text = memoryview(b"".join([text, b"\n" if text[-1:] in (b"\n", b"") else b"\n\n"]))
    names = [*map(str, range(width))]
    block = min(len(text) + 1, _LONGEST_ROW)
    table = arrow_csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=block),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    columns = _with_uneven(columns, uneven) if uneven else columns
    if not is_marked:
        return Body(columns, uneven, is_open=False)
    is_open = any(cells[-1].is_valid for cells in columns) or len(columns[0]) - 1 in uneven
    if data.find(f'{separator} "'.encode(), start, end) >= 0:
        columns = [*map(_unquoted_after_spaces, columns)]
    return Body(columns if is_open else [cells[:-1] for cells in columns], uneven, is_open)


def _with_uneven(columns: list[Cells], uneven: dict[int, list[str]]) -> list[Cells]:
    is_uneven = np.zeros(len(columns[0]) + len(uneven), bool)
    is_uneven[[*uneven]] = True
    order = np.argsort(is_uneven, kind="stable").argsort()
    added = (
        pa.array([row[at] or None if at < len(row) else None for row in uneven.values()], TEXT)
        for at in range(len(columns))
    )
    return [pa.concat_arrays(parts).take(order) for parts in zip(columns, added, strict=True)]


def _unquoted_after_spaces(cells: Cells) -> Cells:
    """pyarrow takes a quote for text if a space stands between it and the separator."""
    quoted = matching(cells, r'^ +".*" *$')
    if not quoted.any():
        return cells
    inner = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    return as_text(pc.if_else(quoted, pc.replace_substring(inner, '""', '"'), cells))
