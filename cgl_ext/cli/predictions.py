"""Predictions as a file that a spreadsheet opens safely."""

import csv
import gzip
import io
import re
from pathlib import Path

import pandas as pd

from cgl_ext._errors import InputError, require
from cgl_ext._files import replacing

_TEXT = ["id", "label"]
# The start of what a spreadsheet would run as a formula. A signed number is harmless.
_FORMULA = re.compile(r"^(?=\s*[-+=@])(?![-+]?[0-9]*\.?[0-9]+\Z)")


def as_csv(table: pd.DataFrame, separator: str = ",") -> tuple[str, int]:
    """The table as text, and how many of its cells got an apostrophe to keep them text."""
    cells, marked = [table[column].to_numpy(object) for column in _TEXT], 0
    for index, column in enumerate(cells):
        if re.search(r"\n\s*[-+=@]", "\n" + "\n".join(column)):
            cells[index] = pd.Series(column, dtype=object).str.replace(_FORMULA, "'", regex=True)
            marked += int((cells[index] != column).sum())
    text = io.StringIO()
    text.write(separator.join(table.columns) + "\n")
    # Text is always in quotes, or some spreadsheets would split a cell at its semicolon.
    writer = csv.writer(
        text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    probability = table["probability"].to_numpy(float).round(4).tolist()
    writer.writerows(zip(*cells, probability, strict=True))
    return text.getvalue(), marked


def write_predictions(table: pd.DataFrame, path: Path) -> int:
    """Replace `path`, whose name decides the format; return the count of `as_csv`."""
    name, marked = path.name.lower(), 0
    require(not name.endswith((".xlsx", ".xls", ".ods")), f"{path}: workbooks are not written")
    if name.endswith(".parquet"):
        try:
            data = table.to_parquet(index=False)
        except ImportError:
            raise InputError(f'{path}: Parquet needs pip install "cgl_ext[parquet]"') from None
    else:
        text, marked = as_csv(table, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
        data = text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark
        data = gzip.compress(data, 6) if name.endswith(".gz") else data
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            path.write_bytes(data)
        else:
            with replacing(path.resolve()) as temporary:
                if path.exists():  # a private file stays private
                    temporary.touch(path.stat().st_mode & 0o777)
                temporary.write_bytes(data)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error
    return marked
