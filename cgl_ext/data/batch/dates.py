"""Dates as people and spreadsheets spell them. 01/02/2024 is never guessed at."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cgl_ext.data.batch.cells import (
    Cells,
    as_text,
    blanked,
    distinct,
    flags,
    matching,
    refuse_cells,
    without_gaps,
)

_DAY_AND_MONTH = r"^(?P<first>\d\d?)(?P<between>[/.-])(?P<second>\d\d?)[/.-](?:\d{4}|\d\d)\b"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# pandas would complete "March" or "12:30" from today's date, so a date needs one of these forms.
_DATE = "|".join(
    [
        r"^\d{4}[/.-]\d\d?[/.-]\d\d?(?:$|[T ])",
        r"^\d{4}-\d\d$|^\d{8}T\d",
        r"^(?:\d\d?[/-]\d\d?[/-]\d\d|\d\d\.\d\d\.\d\d|\d\d?[/.-]\d\d?[/.-]\d{4})(?:$|[, ])",
        rf"^(?:\w+,? )?(?:\d\d?\w{{0,2}}\.?[ /-]?{_MONTH}[ ,/-]*\d\d|{_MONTH}[ -].*\d{{4}})",
    ]
)


def look_like_dates(text: Cells) -> np.ndarray:
    """Which cells are dates, with the day before the month or after it."""
    found = matching(text, _DATE)
    if found.any() and np.isnat(_parsed(text, "dmy"))[found].any():
        return ~(np.isnat(_parsed(text, "dmy")) & np.isnat(_parsed(text, "mdy")))
    return found


def proven_order(text: Cells) -> str | None:
    """ "dmy" or "mdy", if a date such as 31/12/2024, or the use of points, shows which holds."""
    first, second, between = _parts(text)
    if (first > 12).any() or (second > 12).any():
        return "dmy" if (first > 12).sum() >= (second > 12).sum() else "mdy"
    return "dmy" if between == {"."} else None


def to_dates(cells: Cells, given: str | None = None, earlier: str | None = None) -> np.ndarray:
    """UTC times as datetime64[us], NaT for a gap. Any other cell is a `CellError`.

    The order of day and month is the `given` one, or what the cells prove, or that of `earlier`
    batches. Dates without a time zone count as UTC.
    """
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return cells.to_numpy(zero_copy_only=False).astype("datetime64[us]")
    codes, text = distinct(cells)
    text = without_gaps(text)

    def refuse(wrong: np.ndarray, message: str) -> None:
        if wrong.any():
            refuse_cells(cells, np.append(wrong, False)[codes], f"holds {{}}, {message}")

    order = given or proven_order(text) or earlier
    first, second, _ = _parts(text)
    month = second if order == "dmy" else first
    refuse(
        (month > 12) & (first + second - month <= 12) if order else first != second,
        "which leaves open which is the day; write dates like 2024-12-31, "
        "or give --date-order dmy or mdy",
    )
    dates = _parsed(text, order or "dmy")
    refuse(np.isnat(dates) & flags(text.is_valid()), "which is not a date like 2024-12-31")
    return np.append(dates, np.datetime64("NaT", "us"))[codes]


def seconds(dates: np.ndarray) -> np.ndarray:
    """Dates as float64 seconds since 1970, NaN for a gap."""
    return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def iso_dates(values: np.ndarray) -> np.ndarray:
    """The inverse of `seconds`, as text with no more digits than the column needs."""
    gaps = np.isnan(values)
    micro = np.round(np.where(gaps, 0, values) * 1e6).astype(np.int64)
    unit = "us" if (micro % 10**6).any() else "s" if (micro % (86_400 * 10**6)).any() else "D"
    text = micro.astype("datetime64[us]").astype(f"datetime64[{unit}]").astype(str)
    return np.where(gaps, "", text).astype(object)


def _parts(text: Cells) -> tuple[np.ndarray, np.ndarray, set[str]]:
    """The first two numbers of each date that ends in its year, else 0, and their separators."""
    first, between, second = pc.extract_regex(text, _DAY_AND_MONTH).flatten()
    numbers = (part.cast(pa.int64()).fill_null(0).to_numpy() for part in (first, second))
    return next(numbers), next(numbers), {*between.drop_null().unique().to_pylist()}


def _parsed(text: Cells, order: str) -> np.ndarray:
    text = blanked(text, ~matching(text, _DATE))
    if matching(text, _DAY_AND_MONTH).any():
        # pandas takes its `dayfirst` only as a hint, and swaps a day and a month that do not fit.
        month_day = r"\2-\1" if order == "dmy" else r"\1-\2"
        for year, century in ((r"\d{4}", ""), (r"69|[7-9]\d", "19"), (r"\d\d", "20")):
            pattern = rf"^(\d\d?)[/.-](\d\d?)[/.-]({year})\b"
            text = pc.replace_substring_regex(text, pattern, rf"{century}\3-{month_day}")
    cells = as_text(text).to_numpy(zero_copy_only=False)
    dates = np.full(len(cells), np.datetime64("NaT", "us"))
    left = flags(text.is_valid())
    for form in ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed"):
        if form == "mixed":  # It would read 2024-13-01 as the 13th of January.
            left = left & ~matching(text, r"^\d{4}[/.-](?:1[3-9]|[2-9]\d)")
        if left.any():
            found = pd.to_datetime(cells[left], format=form, utc=True, errors="coerce")
            dates[left] = found.tz_localize(None).as_unit("us").to_numpy()
            left = left & np.isnat(dates)
    return dates
