"""A table of any format: its columns by name, as text or as numbers, and where each row is."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cgl_ext.data.batch.spelling import CellError, parse_dates, parse_numbers
from cgl_ext.data.errors import FileError


def header_key(name: str) -> str:
    """A column's name as it is matched: "Node ID" and "node_id" are the same."""
    return re.sub(r"[\s_-]+", "_", name.strip().removeprefix("#").strip().casefold())


def quoted(text: str) -> str:
    """A cell for a one-line message: in quotes, cut if long, its control characters escaped."""
    return json.dumps(text if len(text) <= 80 else text[:77] + "...", ensure_ascii=False)


def listed(names: Sequence[str] | np.ndarray) -> str:
    """The first few names in quotes, for a message."""
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(quoted, names[:5])) + more


@dataclass(frozen=True)
class Text:
    """A column as its distinct `values`, in order of first use, and each row's code among them."""

    codes: np.ndarray
    values: np.ndarray
    where: Callable[[int], str]

    @classmethod
    def of(cls, cells: np.ndarray, where: Callable[[int], str]) -> Text:
        """Trim the cells; a missing one becomes the empty string."""
        codes, values = pd.factorize(cells)
        if (codes < 0).any():
            codes, values = pd.factorize(np.where(codes < 0, "", cells))
        return cls(codes, values, where).rewritten(str.strip)

    def rewritten(self, change: Callable[[str], str]) -> Text:
        """The column with `change` applied to every cell."""
        changed = np.fromiter(map(change, self.values), object, len(self.values))
        if (changed == self.values).all():
            return self
        merged, values = pd.factorize(changed)
        return Text(merged[self.codes], values, self.where)

    @property
    def cells(self) -> np.ndarray:
        """The text of every row."""
        return self.values[self.codes]

    def first_row(self, code: int) -> int:
        """The first row that holds `values[code]`."""
        return int((self.codes == code).argmax())

    def refuse(self, wrong: np.ndarray, message: str) -> None:
        """Raise at the first row of the first value marked `wrong`, which fills the `{}`."""
        if wrong.any():
            code = int(wrong.argmax())
            said = message.replace("{}", quoted(self.values[code]), 1)
            raise FileError(f"{self.where(self.first_row(code))}: {said}")


class Table(ABC):
    """A file's columns. `names` is known at once; `load` reads the rows."""

    path: Path
    names: list[str]
    rows: int
    _frame: pd.DataFrame
    _decimal: str | None = None
    _doubtful_marks = ","

    @abstractmethod
    def load(self, numbers: Collection[int]) -> None:
        """Read the rows that are not empty, expecting numbers in the columns `numbers`."""

    @abstractmethod
    def where(self, row: int) -> str:
        """The file and line of a row, for a message."""

    @abstractmethod
    def _cells(self, columns: list[int]) -> np.ndarray:
        """Those columns as a `[rows, columns]` object array of strings and missing values."""

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of `names` that occurs."""
        keys = [header_key(name) for name in self.names]
        for name in names:
            found = [column for column, key in enumerate(keys) if key == header_key(name)]
            exact = [column for column in found if self.names[column] == name]
            if len(exact or found) > 1:
                raise FileError(f'{self.path}: the header has the column "{name}" twice')
            if found:
                return (exact or found)[0]
        return None

    def text(self, column: int, *, may_be_empty: bool = False) -> Text:
        """A column as typed, less the spaces around each cell."""
        text = Text.of(self._cells([column])[:, 0], self.where)
        if not may_be_empty:
            text.refuse(text.values == "", f'the column "{self.names[column]}" is empty')
        return text

    def numbers(self, columns: list[int]) -> np.ndarray:
        """Finite float32 `[rows, columns]`."""
        spelled = self._spelled(columns)
        plain = sorted(set(columns).difference(spelled))
        with np.errstate(over="ignore"):
            values = self._frame[plain].to_numpy(np.float32, na_value=np.nan)
            if spelled:
                values = np.hstack([values, self._parse(spelled)], dtype=np.float32)
        if plain + spelled != columns:
            values = values[:, pd.Index(plain + spelled).get_indexer(columns)]
        finite = np.isfinite(values)
        if not finite.all():
            row, at = divmod(int(finite.argmin()), len(columns))
            name, cell = self.names[columns[at]], self._cells([columns[at]])[row, 0]
            found = "is empty" if pd.isna(cell) else f"holds {quoted(cell)}"
            raise FileError(
                f'{self.where(row)}: the column "{name}" {found}, but features must be finite '
                f'numbers; correct it, or leave the column out with --ignore "{name}"'
            )
        return values

    def times(self, column: int) -> np.ndarray:
        """A column of numbers or of dates, in a form that sorts by time."""
        text = self.text(column)
        try:
            values = parse_numbers(text.values, self._decimal, self._doubtful_marks)
            if np.isfinite(values[:1]).all():
                text.refuse(~np.isfinite(values), "the time {} is not a number, as the first is")
                return values[text.codes]
            return parse_dates(text.values)[text.codes]
        except CellError as error:
            raise FileError(f"{self.where(text.first_row(error.index))}: {error}") from None

    def _spelled(self, columns: list[int]) -> list[int]:
        """The columns that were not read as numbers, and need their text looked at."""
        kinds = [dtype.kind for dtype in self._frame.dtypes]
        return [column for column in columns if kinds[column] not in "biuf"]

    def _parse(self, columns: list[int]) -> np.ndarray:
        text = Text.of(self._cells(columns).ravel(), self.where)
        try:
            values = parse_numbers(text.values, self._decimal, self._doubtful_marks)
        except CellError as error:
            row = text.first_row(error.index) // len(columns)
            raise FileError(f"{self.where(row)}: {error}") from None
        return values[text.codes].reshape(self.rows, len(columns))
