"""Columns of node ids, and finding the ids of one column in another."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cgl_ext._spreadsheet import unescaped
from cgl_ext.data.batch.cells import TEXT, Cells, cast_or_none, matching, respelled, text_bytes


class Ids:
    """Ids are text. Where all are plain whole numbers, they are compared as such, which is faster.

    An empty cell, which stands for a removed node, equals no id.
    """

    def __init__(self, cells: Cells) -> None:
        """`cells` is text, or int64 numbers that are not negative."""
        self._cells = cells

    @classmethod
    def concat(cls, parts: Sequence[Ids]) -> Ids:
        parts = [part for part in parts if len(part)]
        if len(parts) <= 1:
            return parts[0] if parts else cls(pa.array([], TEXT))
        if all(part.numbers is not None for part in parts):
            return cls(pa.concat_arrays([part.numbers for part in parts]))
        return cls(pa.concat_arrays([part.texts for part in parts]))

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, row: int) -> str:
        return str(self._cells[row].as_py())

    @cached_property
    def texts(self) -> Cells:
        return self._cells.cast(TEXT)

    @cached_property
    def numbers(self) -> pa.Int64Array | None:
        """The ids as numbers, if no other text spells the same number, as 007 and +7 spell 7."""
        cells = self._cells
        if cells.type != TEXT:
            return cells
        numbers = cast_or_none(cells, pa.int64())
        if numbers is None or numbers.null_count == len(cells):
            return numbers
        starts, data = text_bytes(cells.drop_null())
        odd = np.flatnonzero(data[starts[:-1]] < ord("1"))
        return numbers if (starts[odd + 1] - starts[odd] == 1).all() else None

    def find(self, asked: Ids) -> np.ndarray:
        """The first position here of each of `asked`, or -1."""
        if not len(self) or not len(asked):
            return np.full(len(asked), -1)
        if asked.numbers is None or self.numbers is None:
            return _positions(asked.texts, self.texts)
        if len(asked) * 20 < len(self) or self._table is None:
            return _positions(asked.numbers, self.numbers)
        return self._table.take(asked.numbers.to_numpy(), mode="clip").astype(np.int64)

    def locate(self, asked: Ids) -> np.ndarray:
        """As `find`, but an id that is not here as typed may be respelled: 3.0 finds 3."""
        positions = self.find(asked)
        missed = np.flatnonzero(positions < 0)
        if len(missed) and len(self) and (asked.numbers is None or self.numbers is None):
            positions[missed] = self._plain.find(Ids(_plainly(asked.texts.take(missed))))
        return positions

    def first_repeat(self) -> tuple[int, int] | None:
        """The first row that repeats an id, after the row that had it before."""
        if self.numbers is None and len(self.texts.unique()) == len(self):
            return None
        firsts = self.find(self)
        rows = np.flatnonzero(firsts != np.arange(len(self)))
        return (int(firsts[rows[0]]), int(rows[0])) if len(rows) else None

    @cached_property
    def _plain(self) -> Ids:
        return self if self.numbers is not None else Ids(_plainly(self.texts))

    @cached_property
    def _table(self) -> np.ndarray | None:
        """The position of every number up to one past the largest, if those are not too many."""
        assert self.numbers is not None
        numbers = self.numbers.fill_null(-1).to_numpy()
        if numbers.max() > 16 * len(numbers) + 1000:
            return None
        table = np.full(numbers.max() + 2, -1, np.int32)
        table[numbers[::-1]] = np.arange(len(numbers) - 1, -1, -1, dtype=np.int32)
        table[-1] = -1
        return table


def _positions(asked: pa.Array, among: pa.Array) -> np.ndarray:
    if len(asked) * 4 >= len(among):
        found = pc.index_in(asked, among, skip_nulls=True)
    else:  # Hashing the few that are asked for is faster than hashing all.
        rows = pc.indices_nonzero(pc.is_in(among, asked, skip_nulls=True))
        found = rows.take(pc.index_in(asked, among.take(rows), skip_nulls=True))
    return found.cast(pa.int64()).fill_null(-1).to_numpy(zero_copy_only=False, writable=True)


def _plainly(texts: Cells) -> Cells:
    """One spelling for ids that differ by zero decimals, an escape, or how an accent is stored."""
    texts = respelled(texts)
    odd = matching(texts, r"^'|[^\x00-\x7f]")
    if not odd.any():
        return texts
    plain = [
        unicodedata.normalize("NFC", unescaped(text)) for text in texts.filter(odd).to_pylist()
    ]
    return pc.replace_with_mask(texts, pa.array(odd), pa.array(plain, TEXT))
