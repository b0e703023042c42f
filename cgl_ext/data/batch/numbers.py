"""Numbers and vectors as people and spreadsheets spell them. What is ambiguous is refused."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cgl_ext.data.batch.cells import (
    TEXT,
    Cells,
    as_text,
    blanked,
    cast_or_none,
    flags,
    holds,
    matching,
    refuse_cells,
    spread,
    translated,
    without_gaps,
)
from cgl_ext.data.batch.sheet import Sheet

_GROUPERS = {".": ", '’", ",": ". '’"}
_NUMBER = {
    mark: rf"^[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{groupers}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][-+]?\d+)?$"
    for mark, groupers in _GROUPERS.items()
}
_CURRENCY = re.compile(r"[A-Z]{0,2}[$€£¥₹₩₽₺]")
_UNIT = re.compile(r"\d (\D{1,8})$")
_ENTRY = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|\.\.\.)"
_VECTOR = rf"^[\[({{]?\s*{_ENTRY}(?:[\s,;|]+{_ENTRY})+[\s,]*[\])}}]?$"
LARGEST = float(np.finfo(np.float32).max)


def is_numeric(kind: pa.DataType) -> bool:
    """Whether cells of this type are numbers as they are."""
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def unit_of(text: Cells) -> str:
    """The currency that most of some filled cells have, or the unit after all of them, or ""."""
    cells = pc.utf8_normalize(text, "NFKC").to_pylist()
    signs = Counter(found[0] for cell in cells if (found := _CURRENCY.search(cell)))
    units = {found[1] if (found := _UNIT.search(cell)) else "" for cell in cells}
    return signs.most_common(1)[0][0] if signs else units.pop() if len(units) == 1 else ""


def look_like_numbers(text: Cells, unit: str) -> np.ndarray:
    """Which cells are numbers under one decimal mark or the other."""
    bare = _bare(text, unit)
    return matching(bare, f"{_NUMBER['.']}|{_NUMBER[',']}|^(?i:[-+]?inf(?:inity)?)$")


def decimal_mark(sheet: Sheet, units: dict[int, str], given: str | None) -> str:
    """The mark of the first number that can be read in one way only, as 1,5 and 0.25 can.

    `units` has the columns of numbers. Refuses a sheet in which 1,234 could mean two things.
    """
    # Where commas or spaces separate the cells, a point is what programs write: a decimal mark.
    doubtful = "," if sheet.separator in (",", " ", None) else ",."
    if given or not any(holds(sheet.columns[at], doubtful) for at in units):
        return given or "."
    marked = [at for at in units if holds(sheet.columns[at], ",.")]
    for rows in (200, len(sheet)):
        for at in marked:
            text = as_text(sheet.columns[at][:rows])
            bare = _bare(text, units[at] or _currency_of(text))
            point, comma = (matching(bare, pattern) for pattern in _NUMBER.values())
            if (point != comma).any():
                return "." if point[(point != comma).argmax()] else ","
    for at in marked:
        text = as_text(sheet.columns[at])
        with sheet.located():
            refuse_cells(
                text,
                matching(text, rf"\d[{doubtful}]\d{{3}}"),
                "{} may have a decimal mark or a thousands separator; "
                "give the decimal mark with --decimal . or --decimal ,",
            )
    return "."


def to_numbers(cells: Cells, mark: str, unit: str = "") -> np.ndarray:
    """Float64 values, NaN for a gap. Any other cell that is no number is a `CellError`."""
    values = _plain(cells, mark)
    if values is None:
        cells = without_gaps(as_text(cells))
        values = _plain(cells, mark)
    if values is None:
        values = _spelled(cells, mark, unit or _currency_of(cells))
    if len(values) and max(np.fmax.reduce(values), -np.fmin.reduce(values)) > LARGEST:
        refuse_cells(cells, np.abs(values) > LARGEST, "holds {}, which is too large")
    return values


def _plain(cells: Cells, mark: str) -> np.ndarray | None:
    """The values, if the cells need nothing but a cast."""
    if is_numeric(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if pa.types.is_duration(cells.type):
        return cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
    if cells.type != TEXT or (mark == "," and holds(cells, ".")):
        return None
    cells = translated(cells, ",", ".") if mark == "," else cells
    numbers = cast_or_none(cells, pa.float64())
    return None if numbers is None else numbers.to_numpy(zero_copy_only=False)


def _spelled(text: Cells, mark: str, unit: str) -> np.ndarray:
    bare = _bare(text, unit)
    wrong = ~matching(bare, _NUMBER[mark]) & flags(text.is_valid())
    if wrong.any():
        other = matching(bare[int(wrong.argmax()) :][:1], _NUMBER["," if mark == "." else "."])
        cause = f'but the decimal mark is "{mark}"' if other[0] else "which is not a number"
        refuse_cells(text, wrong, f"holds {{}}, {cause}")
    for grouper in _GROUPERS[mark]:
        if not grouper.isascii() or holds(bare, grouper):
            bare = pc.replace_substring(bare, grouper, "")
    bare = translated(bare, ",", ".") if mark == "," else bare
    values = bare.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if holds(text, "%"):
        return np.where(flags(pc.match_substring(text, "%")), values / 100, values)
    return values


def _currency_of(text: Cells) -> str:
    unit = unit_of(spread(text, 20))
    return unit if _CURRENCY.fullmatch(unit) else ""


def _bare(text: Cells, unit: str) -> Cells:
    """Only the sign, digits and marks of cells such as ($1,200), 12 %, 5- and TRUE."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    if unit or holds(text, "%"):
        text = pc.replace_substring(text, unit, "", max_replacements=1) if unit else text
        text = pc.utf8_trim(pc.utf8_rtrim(text, "%"), " ")
    if holds(text, "()"):
        text = pc.replace_substring_regex(text, r"^\( ?(.*\d) ?%?\)$", r"-\1")
    if pc.any(pc.ends_with(text, "-")).as_py():
        text = pc.replace_substring_regex(text, r"^(.*\d)-$", r"-\1")
    if holds(text, "uUsS"):
        truth = pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"], TEXT))
        text = pc.coalesce(truth.cast(TEXT), text)
    return text


def vector_width(text: Cells) -> int | None:
    """How many numbers nearly all of some filled cells hold, if that is two or more."""
    vectors = text.filter(matching(text, _VECTOR))
    widths = Counter(pc.list_value_length(_entries(vectors)).to_pylist())
    width, count = widths.most_common(1)[0] if widths else (None, 0)
    return width if count >= 0.9 * len(text) else None


def to_vectors(cells: Cells, width: int) -> np.ndarray:
    """Float64 `[rows, width]`, all NaN for a gap, from lists or from text such as [1, 2]."""
    is_list = hasattr(cells.type, "value_field") and is_numeric(cells.type.value_type)
    lists = cells if is_list else _entries(without_gaps(as_text(cells)))
    filled = flags(lists.is_valid())
    wrong = flags(pc.not_equal(pc.list_value_length(lists), width))
    refuse_cells(cells, wrong, f"holds {{}}, which is not {width:,} numbers as the others are")
    entries = lists.flatten()
    if not is_list:
        entries = blanked(entries, flags(pc.is_in(entries, pa.array(["None", "null"], TEXT))))
    numbers = _plain(entries, ".")
    broken = ~matching(entries, _NUMBER["."]) if numbers is None else np.abs(numbers) > LARGEST
    wrong = np.zeros(len(cells), bool)
    wrong[filled] = broken.reshape(-1, width).any(1)
    refuse_cells(cells, wrong, "holds {}, in which an entry is not a finite number")
    assert numbers is not None
    values = np.full((len(cells), width), np.nan)
    values[filled] = numbers.reshape(-1, width)
    return values


def _entries(text: Cells) -> pa.ListArray:
    text = pc.utf8_trim(text, "[](){}, \t\r\n")
    separators = ","
    if holds(text, ";|"):  # Between those, a comma is a decimal mark.
        text, separators = translated(text, ",", "."), ";|"
    for separator in separators:
        text = translated(text, separator, " ")
    return pc.ascii_split_whitespace(text)
