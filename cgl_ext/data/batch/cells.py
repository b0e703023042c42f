"""A column's cells, as a pyarrow array in which an empty cell is null, and their text."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cgl_ext._errors import InputError

type Cells = pa.Array
type Where = Callable[[int], str]  # gives the file and line of a row

TEXT = pa.large_string()
# Besides white space, exports pad cells with NULs, byte-order marks and zero-width spaces.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b"
_GAPS = pa.array(
    [
        *("na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n", "none", "nil", "missing"),
        *("unknown", "?", "-", "--", "–", "—", "."),
        *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
    ],
    TEXT,
)


class CellError(InputError):
    """A fault of the cell in `row`, to which the caller adds the file and the line."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def refuse_cells(cells: Cells, wrong: np.ndarray, message: str) -> None:
    """Raise at the first cell that is `wrong`, whose text takes the place of `{}`."""
    if wrong.any():
        row = int(wrong.argmax())
        text = as_text(cells[row : row + 1])[0].as_py() or ""
        raise CellError(row, message.replace("{}", quoted(text), 1))


def quoted(cell: object) -> str:
    """A cell for a one-line message: in quotes, cut if long, its control characters escaped."""
    text = str(cell)
    return json.dumps(text if len(text) <= 80 else text[:77] + "...", ensure_ascii=False)


def listed(names: Sequence[str] | np.ndarray) -> str:
    """The first few names in quotes, for a message."""
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(quoted, names[:5])) + more


def as_text(cells: Cells) -> Cells:
    """Cells of any type as text, less the spaces around it. Both 7 and 7.0 give "7"."""
    if pa.types.is_dictionary(cells.type):
        return as_text(cells.dictionary).take(cells.indices)
    if pa.types.is_nested(cells.type):
        return pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], TEXT)
    if pa.types.is_floating(cells.type):
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (np.floor(values) == values) & (np.abs(values) < 2**63)
        digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(TEXT)
        return blanked(pc.if_else(whole, digits, cells.cast(TEXT)), np.isnan(values))
    text = cells.cast(TEXT)
    starts, data = text_bytes(text)
    used = data[starts[0] : starts[-1]].view(np.int8)  # Bytes outside ASCII become negative.
    if used.min(initial=127) <= ord(" "):
        text = pc.utf8_trim(text, _PADDING)
    elif np.count_nonzero(starts[1:] == starts[:-1]) == text.null_count == 0:
        return text
    return blanked(text, flags(pc.equal(text, "")))


def flags(booleans: pa.Array) -> np.ndarray:
    """A NumPy mask, False for an empty cell."""
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def matching(text: Cells, pattern: str) -> np.ndarray:
    """Which cells hold a match of `pattern`, in RE2's syntax."""
    return flags(pc.match_substring_regex(text, pattern))


def blanked(cells: Cells, rows: np.ndarray) -> Cells:
    """The cells, with those under the mask `rows` made empty."""
    return cells.take(pa.array(np.arange(len(cells)), mask=rows)) if rows.any() else cells


def without_gaps(text: Cells) -> Cells:
    """Empty the cells that spell a missing number or date, such as NA and NULL."""
    return blanked(text, flags(pc.is_in(pc.ascii_lower(text), _GAPS)))


def text_bytes(text: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the cells, and the UTF-8 bytes into which they point."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return starts, np.frombuffer(data or b"", np.uint8)


def holds(cells: Cells, characters: str) -> bool:
    """Whether text cells hold any of some ASCII characters. This is much faster than a search."""
    if cells.type != TEXT or not len(cells):
        return False
    starts, data = text_bytes(cells)
    used = data[starts[0] : starts[-1]]
    return any((used == ord(character)).any() for character in characters)


def translated(text: Cells, old: str, new: str) -> Cells:
    """The cells with one ASCII character in place of another. This is much faster than a search."""
    valid, offsets, _ = text.buffers()
    data = text_bytes(text)[1]
    changed = data + (data == ord(old)).view(np.uint8) * np.uint8((ord(new) - ord(old)) % 256)
    buffers = [valid, offsets, pa.py_buffer(changed)]
    return pa.Array.from_buffers(TEXT, len(text), buffers, text.null_count, text.offset)


def cast_or_none(cells: Cells, kind: pa.DataType) -> pa.Array | None:
    """The cells as numbers of type `kind`, if every one of them is written plainly."""
    try:
        if len(cells) > 10_000:  # A cast is slow where most cells fail, so a few go first.
            cells[:100].cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def respelled(text: Cells) -> Cells:
    """Whole numbers without the decimals that a float column gives them: 3.0 and 3.00e+00 are 3.

    3.000 stays, since it may be three thousand.
    """
    if not holds(text, ".,"):
        return text
    scientific = matching(text, r"^-?\d\.\d+[eE][-+]\d+$")
    if scientific.any():
        numbers = blanked(text, ~scientific).cast(pa.float64())
        text = pc.if_else(scientific, as_text(numbers), text)
    return pc.replace_substring_regex(text, r"^(-?\d+)[.,](?:00?|0{4,})$", r"\1")


def distinct(cells: Cells) -> tuple[np.ndarray, Cells]:
    """Each row's code, and the texts that the codes stand for in order of first use.

    An empty cell has the code -1.
    """
    raw = cells if cells.type == TEXT or pa.types.is_integer(cells.type) else as_text(cells)
    first = raw.dictionary_encode()
    texts = as_text(first.dictionary)
    codes = first.indices
    if not texts.equals(first.dictionary):
        second = texts.dictionary_encode()
        codes, texts = second.indices.take(codes), second.dictionary
    return codes.fill_null(-1).to_numpy(), texts


def spread(cells: Cells, most: int) -> Cells:
    """At most `most` of the filled cells, from all over the column."""
    if len(cells) - cells.null_count <= most:
        return cells.drop_null()
    filled = cells if cells.null_count < len(cells) / 2 else cells.drop_null()
    return filled.take(_drawn(len(filled), most)).drop_null()


@lru_cache(8)
def _drawn(rows: int, count: int) -> pa.Array:
    return pa.array(np.sort(np.random.default_rng(0).choice(rows, count, replace=False)))
