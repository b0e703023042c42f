"""CSV and TSV files, plain or gzipped, as programs and spreadsheets write them."""

import codecs
import csv
import gzip
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from cgl_ext._errors import InputError
from cgl_ext.data.batch.spelling import proven_decimal_mark
from cgl_ext.data.batch.table import Table
from cgl_ext.data.errors import FileError, reading
from cgl_ext.data.options import FileOptions

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 50
_SAMPLED_CELLS = 20_000


class DelimitedTable(Table):
    """The header is the first line that `is_header` accepts; lines above it are a title.

    The separator is the one that splits that line. Without such a line `has_header` is False,
    and `names` are the cells of the first line.
    """

    def __init__(
        self, path: Path, options: FileOptions, is_header: Callable[[list[str]], bool]
    ) -> None:
        self.path, self._decimal = path, options.decimal
        self._encoding = options.encoding or "utf-8"
        self._header_lines = 0
        with self._open() as file:
            lines = list(islice(file, _HEADER_WITHIN_LINES))
            splits = [(separator, list(_records(lines, separator))) for separator in _SEPARATORS]
        rows = [(line, cells, separator) for separator, found in splits for line, cells in found]
        if not rows:
            raise FileError(f"{path}: the file is empty; it needs at least a header")
        headers = [row for row in rows if is_header(row[1])]
        line, cells, self._separator = min(headers or rows, key=lambda row: (row[0], -len(row[1])))
        self.has_header = bool(headers)
        self._header_lines = line + "".join(cells).count("\n") if headers else 0
        self.names = [" ".join(cell.split()) for cell in cells]
        # Semicolons are the separator where the comma is the decimal mark: 1.234 may be 1234.
        self._doubtful_marks = ",." if self._separator == ";" else ","

    def load(self, numbers: Collection[int]) -> None:
        with self._open() as file:
            rows = islice(self._rows(file), _SAMPLED_CELLS // len(self.names) + 1)
            sample = [cells for _, cells in rows]
        numbers = set(numbers)
        sampled = (cell for cells in sample for at, cell in enumerate(cells) if at in numbers)
        self._decimal = self._decimal or proven_decimal_mark(sampled)
        # One spare column shows a row with too many cells, which pandas does not always report.
        self._width = max(map(len, [self.names, *sample])) + 1
        self._numbers = numbers
        self._frame = self._read(numbers)
        self.rows = len(self._frame)
        names = self.names + [""] * (self._width - len(self.names))
        # An unnamed first column is the row number that pandas and R write.
        for column in (at for at, name in enumerate(names) if at and not name):
            filled = self._frame[column].notna().to_numpy()
            if filled.any():
                raise FileError(
                    f"{self.where(int(filled.argmax()))}: cell {column + 1} has no column in the "
                    f"header; a cell that holds {self._separator!r} needs quotes around it"
                )

    def where(self, row: int) -> str:
        with self._open() as file:
            for line, _ in islice(self._rows(file), row, None):
                return f"{self.path}, line {self._header_lines + line}"
        return str(self.path)

    def _cells(self, columns: list[int]) -> np.ndarray:
        as_text = self._numbers.isdisjoint(columns)
        frame = self._frame if as_text else self._read(self._numbers.difference(columns))
        return frame[columns].to_numpy(object)

    def _spelled(self, columns: list[int]) -> list[int]:
        spelled = super()._spelled(columns)
        if self._decimal is None and (spelled or "." in self._doubtful_marks):
            # The sample left the decimal mark open, so every cell with a point has a say.
            whole = {at for at, dtype in enumerate(self._frame.dtypes) if dtype.kind in "biu"}
            return [column for column in columns if column not in whole]
        return spelled

    def _read(self, numbers: Collection[int]) -> pd.DataFrame:
        try:
            with self._open() as file, warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                frame = pd.read_csv(
                    file,
                    sep=self._separator,
                    header=None,
                    names=range(self._width),
                    index_col=False,
                    dtype={at: object for at in range(self._width) if at not in numbers},
                    decimal=self._decimal or ".",
                    keep_default_na=False,
                    na_values=[""],
                    skipinitialspace=True,
                )
        except FileError as error:
            if "EOF inside string" in str(error):
                with self._open() as file:
                    last = sum(1 for _ in self._rows(file)) - 1
                raise FileError(f"{self.where(last)}: a quote is never closed") from None
            with self._open() as file:
                longest = max(map(len, _split(file, self._separator)), default=0)
            if longest <= self._width:
                raise
            self._width = longest + 1
            return self._read(numbers)
        suspects = frame[frame[0].isna()]
        empty = suspects.index[suspects.isna().all(axis=1)]
        return frame.drop(empty) if len(empty) else frame

    def _rows(self, file: IO[str]) -> Iterator[tuple[int, list[str]]]:
        return _records(file, self._separator)

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        """The text after the header."""
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        encoding = "utf-8-sig" if codecs.lookup(self._encoding).name == "utf-8" else self._encoding
        with reading(self.path):
            try:
                with opener(self.path, "rt", encoding=encoding) as file:
                    for _ in range(self._header_lines):
                        file.readline()
                    yield file
            except UnicodeError:
                raise InputError(
                    f'this is not {self._encoding} text; save it as "CSV UTF-8", or give '
                    "--encoding (cp1252 for Excel's plain CSV, utf-16 for its Unicode text)"
                ) from None
            except csv.Error as error:
                raise InputError(f"{error}; is a closing quote missing?") from None


def _split(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the number of its first line."""
    reader = _split(lines, separator)
    line = 1
    for cells in reader:
        if "".join(cells).strip(" \t"):
            yield line, cells
        line = reader.line_num + 1
