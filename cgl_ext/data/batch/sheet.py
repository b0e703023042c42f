"""A user's table of any format: its columns by name, and where each row stands."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cgl_ext._spreadsheet import all_escaped, unescaped
from cgl_ext.data.batch.cells import (
    TEXT,
    CellError,
    Cells,
    Where,
    as_text,
    flags,
    holds,
    listed,
    matching,
    refuse_cells,
)
from cgl_ext.data.batch.header import header_key
from cgl_ext.data.batch.ids import Ids
from cgl_ext.data.errors import FileError


@dataclass(frozen=True, eq=False)
class Sheet:
    """The rows of one table.

    Attributes:
        name: What messages call the table.
        names: The columns' names, which are empty where the header has none.
        columns: Their cells.
        where: Gives the file and line of a row.
        roles: The columns that the reader needs, such as "id".
        separator: That of a text file; None for a format that stores each cell by itself.
        shortest: The number of cells in the shortest row, and its line, if it lacks some.
        may_lack_columns: True for a graph's attributes, which are absent where no node has them.
    """

    name: str
    names: list[str]
    columns: list[Cells]
    where: Where
    roles: Mapping[str, int] = field(default_factory=dict)
    separator: str | None = None
    shortest: tuple[int, str] | None = None
    may_lack_columns: bool = False

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of `names` that occurs."""
        for name in names:
            found = self._by_key.get(header_key(name), [])
            exact = [column for column in found if self.names[column] == name]
            if len(exact or found) > 1:
                raise FileError(f'{self.name}: the header has the column "{name}" twice')
            if found:
                return (exact or found)[0]
        return None

    def needed(self, role: str, names: Sequence[str]) -> int:
        """The column with one of `names`, or an error that shows the header."""
        column = self.find(names)
        if column is None:
            raise FileError(
                f'{self.name}: there is no column "{names[0]}" among {listed(self.names)}; '
                f"name it so in the header, or give its name with --{role}-column"
            )
        return column

    def others(self, ignore: Iterable[str], taken: Iterable[int | None] = ()) -> list[int]:
        """The named columns that have no role, and are neither ignored nor `taken`."""
        ignored = (self.find([name]) for name in (*ignore, "Unnamed: 0"))
        left_out = {*self.roles.values(), *taken, *ignored}
        return [at for at, name in enumerate(self.names) if name and at not in left_out]

    def unused(self, columns: Sequence[int]) -> list[str]:
        """A note on the columns that were read past, if there are any."""
        names = listed([self.names[column] for column in columns])
        return [f"{self.name}: the column {names} is not used"] if columns else []

    def ids(self, role: str = "id", may_be_empty: bool = False) -> Ids:
        """A column of node ids, as typed, less the spaces around them."""
        column = self.roles[role]
        cells = as_text(self.columns[column])
        if cells.null_count and not may_be_empty:
            where = self.where(int(flags(cells.is_null()).argmax()))
            raise FileError(f'{where}: the column "{self.names[column]}" is empty')
        return cells

    def refuse_line_breaks(self, role: str) -> None:
        """An id that spans lines of a text file and has their separators shows a stray quote."""
        cells = self.columns[self.roles[role]]
        if self.separator and holds(cells, "\r\n"):
            spans = matching(cells, r"\S\s*[\r\n]\s*\S")
            if len(self.names) > 1:
                spans = spans & flags(pc.match_substring(cells, self.separator))
            with self.located():
                refuse_cells(cells, spans, "the id {} spans several lines; is there a stray quote?")

    def filter(self, kept: np.ndarray) -> Sheet:
        """The rows under the mask `kept`."""
        if kept.all():
            return self
        rows, where = np.flatnonzero(kept), self.where
        columns = [cells.take(rows) for cells in self.columns]
        return replace(self, columns=columns, where=lambda row: where(int(rows[row])))

    def tidied(self) -> Sheet:
        """Without the empty rows, and the rows that repeat the header, as joined files have."""
        kept = np.ones(len(self), bool)
        kept[self._rows_that_are([None] * len(self.names))] = False
        if sum(map(bool, self.names)) > 1:
            kept[self._rows_that_are([name or None for name in self.names])] = False
        return self.filter(kept)

    @contextmanager
    def located(self, subject: str = "") -> Iterator[None]:
        """Put the file and the line before the message of a `CellError` raised inside."""
        try:
            yield
        except CellError as error:
            raise FileError(f"{self.where(error.row)}: {subject}{error}") from None

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            columns.setdefault(header_key(name), []).append(column)
        return columns

    def _rows_that_are(self, texts: Sequence[str | None]) -> np.ndarray:
        rows = None
        for cells, text in zip(self.columns, texts, strict=True):
            cells = cells if rows is None else cells.take(rows)
            if cells.type != TEXT:
                same = pc.and_(cells.is_null(), text is None)
            else:
                same = pc.equal(cells, text) if text else _are_blank(cells)
            found = pc.indices_nonzero(same).to_numpy()
            rows = found if rows is None else rows[found]
            if not len(rows):
                break
        return np.empty(0, int) if rows is None else rows


def _are_blank(text: Cells) -> pa.BooleanArray:
    return pc.utf8_is_space(text).fill_null(True) if holds(text, " \t") else text.is_null()


def without_escapes(cells: Cells) -> Cells:
    """Take off the apostrophes that keep a spreadsheet from running cells as formulas.

    A column that also has a bare formula was not escaped, so its apostrophes are its own.
    """
    if not holds(cells, "'") or not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    typed = cells.fill_null("").to_pylist()
    plain = [*map(unescaped, typed)]
    return (
        pa.array([text or None for text in plain], TEXT) if all_escaped(plain) == typed else cells
    )


def joined_where(sheets: Sequence[Sheet]) -> Where:
    """The file and line of a row that is counted through all of `sheets`."""
    starts = [0, *accumulate(map(len, sheets))]
    places = [sheet.where for sheet in sheets]

    def where(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return places[at](int(row) - starts[at])

    return where
