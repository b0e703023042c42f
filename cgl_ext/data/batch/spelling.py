"""Numbers and dates as spreadsheets spell them. What could mean two things is refused."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cgl_ext._errors import InputError

_GROUPERS = {".": ", '’\u00a0\u202f", ",": ". '’\u00a0\u202f"}
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?=[.,]?\d)(?:[1-9]\d{{0,2}}(?:[{groupers}]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, groupers in _GROUPERS.items()
}
_TO_PLAIN = {
    mark: str.maketrans(f"{mark}−", ".-", groupers) for mark, groupers in _GROUPERS.items()
}
_TRUTH = {"true": 1.0, "false": 0.0}
_DAY_AND_MONTH = r"^(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})\b(.*)$"


class CellError(InputError):
    """A fault of the cell at `index`, which the caller turns into a file and line."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def proven_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that is a number under only one of the two, as 1,5 is."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark, number in _NUMBER.items() if number.fullmatch(cell.strip())]
            if len(marks) == 1:
                return marks[0]
    return None


def parse_numbers(cells: np.ndarray, mark: str | None, doubtful: str) -> np.ndarray:
    """Return float64 values, NaN for what is no number.

    With no known `mark`, a number that has one of the `doubtful` marks is refused.
    """
    mark = mark or proven_decimal_mark(cells)
    number, to_plain = _NUMBER[mark or "."], _TO_PLAIN[mark or "."]
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        if not number.fullmatch(cell):
            values[index] = _TRUTH.get(cell.lower(), math.nan)
        elif mark is None and any(sign in cell for sign in doubtful):
            raise CellError(
                index,
                f'"{cell}" may have a decimal mark or a thousands separator; '
                "give the decimal mark with --decimal . or --decimal ,",
            )
        else:
            values[index] = float(cell.translate(to_plain))
    return values


def parse_dates(cells: np.ndarray) -> np.ndarray:
    """Return microseconds since 1970. Dates without a time zone count as UTC."""
    texts = pd.Series(cells, dtype=object)
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if dates.isna().any():
        texts = _year_first(texts)
        # dateutil would complete "March" or "12:30" from today's date.
        dated = texts.where(texts.str.contains(r"\d{4}|\d\d?\W[^\W\d]+\W\d\d"))
        dates = pd.to_datetime(dated, format="mixed", utc=True, errors="coerce")
    if dates.isna().any():
        index = int(dates.isna().argmax())
        raise CellError(index, f'"{cells[index]}" is not a number or a date like 2024-12-31')
    return dates.dt.as_unit("us").astype(np.int64).to_numpy()


def _year_first(texts: pd.Series) -> pd.Series:
    """Rewrite 31/12/2024 and 12/31/2024, in the order that the column as a whole proves."""
    parts = texts.str.extract(_DAY_AND_MONTH).dropna()
    if parts.empty:
        return texts
    first, separator, second, year, rest = (parts[group] for group in range(5))
    first, second, year = first.astype(int), second.astype(int), year.astype(int)
    day_first = first.max() > 12 or (second.max() <= 12 and (separator == ".").all())
    day, month = (first, second) if day_first else (second, first)
    wrong = month > 12 if day_first or day.max() > 12 else day != month
    if wrong.any():
        index = int(wrong.idxmax())
        raise CellError(
            index, f'"{texts[index]}" leaves open which is the day; write dates like 2024-12-31'
        )
    year = year.mask(year < 69, year + 2000).mask(year.between(69, 99), year + 1900)
    rewritten = (
        year.astype(str) + "-" + month.astype(str) + "-" + day.astype(str) + rest.astype(str)
    )
    return rewritten.astype(object).reindex(texts.index).fillna(texts)
