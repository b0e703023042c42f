"""Telling a column's kind from its cells, and whether it is fit to be a feature."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cgl_ext.data.batch.cells import (
    TEXT,
    CellError,
    Cells,
    as_text,
    cast_or_none,
    holds,
    matching,
    spread,
    text_bytes,
    without_gaps,
)
from cgl_ext.data.batch.dates import look_like_dates, proven_order, seconds, to_dates
from cgl_ext.data.batch.header import header_key
from cgl_ext.data.batch.numbers import is_numeric, look_like_numbers, unit_of, vector_width
from cgl_ext.data.batch.schema import Column

_SAMPLE = 500
_COUNTER_NAME = re.compile(
    r"#|index|idx|level_0|(row|record|line)_?(id|index|no\.?|nr|num|number)?|no\.?|nr\.?|seq|serial"
)
_CODE_NAME = re.compile(r"(?i:(^|[\s_.-])(id|key|code|no|nr|number))$|[a-z](Id|ID|Key|Code)$")
_FEWEST_CODES = 10
_DAY = 86_400


def guess_column(name: str, parts: Sequence[Cells]) -> Column:
    """The kind of a column, whose cells in each file are one of `parts`."""
    if all(is_numeric(cells.type) or pa.types.is_duration(cells.type) for cells in parts):
        return Column(name, "number" if any(c.null_count < len(c) for c in parts) else "empty")
    if all(map(_are_plain_numbers, parts)):
        return Column(name)
    sample = _filled(parts, _SAMPLE)
    if not len(sample):
        sample = spread(_filled(parts, max(map(len, parts))), _SAMPLE)
    if not len(sample):
        return Column(name, "empty")
    # Leading zeros mark a code, such as a postcode, and pandas' categories say what they are.
    is_code = matching(sample, r"^0\d+$").any() and matching(sample, r"^\d+$").all()
    if is_code or all(_is_categorical(cells.type) for cells in parts):
        return Column(name, "category", 0)
    if cast_or_none(sample, pa.float64()) is not None:
        return Column(name)

    dates = look_like_dates(sample)
    if _nearly_all(sample, dates):
        return Column(name, "date", 1, proven_order(sample) or "")
    unit = unit_of(sample)
    numbers = look_like_numbers(sample, unit)
    if not numbers.all() and (width := vector_width(sample)):
        return Column(name, "vector", width)
    if _nearly_all(sample, numbers):
        return Column(name, "number", 1, unit)
    words = pc.count_substring_regex(sample, r"[^\s,;|\p{Han}]+|\p{Han}").to_numpy()
    varied = len(sample.unique()) > len(sample) / 2 and (words > 1).mean() > 0.1
    tagged = matching(sample, r"[,;|]").mean() > 0.1
    return Column(name, "text" if varied or tagged or words.mean() >= 3 else "category", 0)


def why_left_out(column: Column, parts: Sequence[Cells]) -> str | None:
    """Why a column tells only where or when a row was exported, if it does."""
    if column.kind == "number" and _counts_rows(column.name, parts):
        return "it numbers the rows"
    may_be_date = column.kind in ("number", "date") and sum(map(len, parts)) > len(parts)
    if may_be_date and all(_is_one_day(cells, column.kind == "date") for cells in parts):
        return "it has one date for the whole batch"
    is_code = column.is_text or (column.kind == "number" and _CODE_NAME.search(column.name))
    if is_code and _are_unique_codes(parts):
        return "it holds codes that never repeat"
    return None


def _filled(parts: Sequence[Cells], most: int) -> Cells:
    return pa.concat_arrays([without_gaps(as_text(spread(c, most))).drop_null() for c in parts])


def _are_plain_numbers(cells: Cells) -> bool:
    """A quick look that settles most columns of a wide table."""
    if cells.type != TEXT or cells.null_count:
        return False
    sample = spread(cells, _SAMPLE)
    numbers = cast_or_none(sample, pa.float64())
    if numbers is None:
        return False
    starts, data = text_bytes(sample)
    values = numbers.to_numpy()
    has_leading_zero = (data[starts[:-1]] == ord("0")) & (values >= 1)
    return not (has_leading_zero | np.isnan(values)).any()


def _is_categorical(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind) and is_numeric(kind.value_type))


def _nearly_all(sample: Cells, fits: np.ndarray) -> bool:
    """Whether the cells that do not fit are mistakes, rather than a sign of another kind."""
    others = len(sample.filter(~fits).unique())
    return bool(fits.mean() > 0.5 and others <= max(3, 0.05 * len(sample.unique())))


def _numbers(cells: Cells) -> np.ndarray | None:
    if is_numeric(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    numbers = cast_or_none(
        cells if cells.type == TEXT and not holds(cells, " ") else as_text(cells), pa.float64()
    )
    return None if numbers is None else numbers.to_numpy(zero_copy_only=False)


def _counts_rows(name: str, parts: Sequence[Cells]) -> bool:
    # The first rows rule out nearly every column at little cost.
    return _count(name, [cells[:50] for cells in parts], whole_column=False) and _count(name, parts)


def _count(name: str, parts: Sequence[Cells], whole_column: bool = True) -> bool:
    found = [_numbers(cells) for cells in parts]
    each = [numbers for numbers in found if numbers is not None]
    if len(each) < len(found) or not all(map(_are_distinct_counts, each)):
        return False
    if not whole_column or _COUNTER_NAME.fullmatch(header_key(name)):
        return True
    rows, lowest = sum(map(len, each)), min(numbers.min() for numbers in each)
    # Without a telling name, the shorter the run the likelier it is a real quantity.
    if all(np.ptp(numbers) == len(numbers) - 1 for numbers in each):
        return bool(rows >= (10 if lowest <= 1 else 20))
    # Rows that were picked from a larger table keep their order, with gaps between the numbers.
    rising = all((np.diff(numbers) > 0).all() for numbers in each)
    return bool(rising and rows >= 50 and sum(map(np.ptp, each)) < 100 * rows)


def _are_distinct_counts(numbers: np.ndarray) -> bool:
    counts = (np.floor(numbers) == numbers) & (numbers >= 0) & (numbers < 1e9)
    return bool(counts.all() and np.diff(np.sort(numbers)).all())


def _is_one_day(cells: Cells, is_date: bool) -> bool:
    if not is_date:
        # A constant number is a date if it is a recent one as 20241231, or in seconds or ms.
        first = _numbers(cells[:1])
        spans = (2e7, 2.1e7), (1e9, 4e9), (1e12, 4e12)
        is_recent = first is not None and any(low < first[0] < high for low, high in spans)
        return is_recent and len(cells.unique()) == 1
    for some in (spread(cells, _SAMPLE), cells):
        try:
            days = seconds(to_dates(some, earlier="dmy")) // _DAY
        except CellError:  # Reading the column will report it with its line.
            return False
        if len(np.unique(days)) > 1:
            return False
    return True


def _are_unique_codes(parts: Sequence[Cells]) -> bool:
    for most in (_SAMPLE, 200 * _SAMPLE):
        cells = _filled(parts, most)
        if len(cells) < _FEWEST_CODES or len(cells.unique()) < len(cells):
            return False
        if matching(cells, r"[\s,;|\p{Han}\p{Hiragana}\p{Katakana}]").any():
            return False
    return True
