"""Tables as files that a spreadsheet opens safely, and that replace nothing by accident."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from cgl_ext._errors import require
from cgl_ext._files import replacing
from cgl_ext._spreadsheet import all_escaped
from cgl_ext.state.folder import is_state_file

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}
_SUFFIXES = (*_SEPARATORS, ".json", ".jsonl", ".parquet")
_CELLS_AT_ONCE = 1 << 20
_PREDICTED = re.compile(r"id,label,probability(,label_(\d+),probability_\2)*")


def write_csv(table: pd.DataFrame, file: BinaryIO, separator: str = ",", bom: bool = True) -> int:
    """Write the table in UTF-8, and count the cells that got an apostrophe to keep them text.

    With `bom`, text that is not ASCII starts with the byte-order mark that Excel needs.
    """
    texts = {name: table[name].tolist() for name in table if table[name].dtype.kind == "O"}
    if bom and not all("".join(column).isascii() for column in (table.columns, *texts.values())):
        file.write("\ufeff".encode())
    safe = {name: all_escaped(column) for name, column in texts.items()}
    marked = sum(
        a != b for n in safe if safe[n] != texts[n] for a, b in zip(safe[n], texts[n], strict=True)
    )
    plain = all(re.fullmatch(r"\w+", name) for name in table.columns)
    header = all_escaped([*table.columns])
    file.write(_lines([header], separator, csv.QUOTE_MINIMAL if plain else csv.QUOTE_ALL))
    step = max(1, _CELLS_AT_ONCE // len(header))
    for start in range(0, len(table), step):
        rows = slice(start, start + step)
        cells = [safe[n][rows] if n in safe else _numbers(table[n].iloc[rows]) for n in table]
        # Text is always in quotes, or some spreadsheets would split a cell at its semicolon.
        file.write(_lines(zip(*cells, strict=True), separator, csv.QUOTE_STRINGS))
    return marked


def _lines(rows: Iterable[Iterable[Any]], separator: str, quoting: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _numbers(column: pd.Series) -> list[float | int | None]:
    """Python's own numbers, which print all their digits, and None for a gap."""
    return column.to_numpy(object, na_value=None).tolist()


@contextmanager
def writing(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file that becomes `path` once it is whole. A pipe or a device is written directly."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            with replacing(path.resolve(), like) as temporary, temporary.open("wb") as file:
                yield file
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def check_destination(path: Path, force: bool) -> None:
    """Refuse a format that is not written, and a file that holds anything but predictions."""
    require(not is_state_file(path), f"{path} is one of a state's own files")
    require(
        _suffix(path) in _SUFFIXES and not path.name.lower().endswith(".parquet.gz"),
        f"{path}: predictions are written as .csv, .tsv, .json, .jsonl (each also with .gz) or "
        ".parquet, not as workbooks or other formats",
    )
    require(
        force or not path.is_file() or not path.stat().st_size or _holds_predictions(path),
        f"{path} exists and is no earlier prediction: choose another name, or give --force",
    )


def write_predictions(table: pd.DataFrame, path: Path) -> int:
    """Replace `path`, whose name decides the format; return the count of `write_csv`."""
    suffix = _suffix(path)
    with writing(path) as plain:
        if suffix == ".parquet":
            plain.write(table.to_parquet(index=False))
            return 0
        with gzip.GzipFile("", "wb", 6, plain) if _is_gzip(path) else plain as file:
            if suffix in _SEPARATORS:
                return write_csv(rounded(table), file, _SEPARATORS[suffix])  # type: ignore[arg-type]
            lines = suffix == ".jsonl"
            file.write(rounded(table).to_json(orient="records", lines=lines).encode())
            return 0


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Predictions with four decimals."""
    numbers = [name for name in table if name.startswith("probability")]
    return table.astype(dict.fromkeys(numbers, float)).round(4)


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _holds_predictions(path: Path) -> bool:
    suffix = _suffix(path)
    try:
        if suffix == ".parquet":
            names = [*pd.read_parquet(path)]
        elif suffix in _SEPARATORS:
            names = [*pd.read_csv(path, sep=_SEPARATORS[suffix], nrows=0)]
        else:
            names = [*pd.read_json(path, lines=suffix == ".jsonl")]
    except ValueError, OSError, EOFError:
        return False
    return bool(_PREDICTED.fullmatch(",".join(map(str, names))))
