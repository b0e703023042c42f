"""The names and kinds of a graph's feature columns, and the encoding that follows from them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from cgl_ext._errors import require
from cgl_ext.data.batch.cells import quoted
from cgl_ext.data.batch.dates import iso_dates
from cgl_ext.data.batch.hashing import hashed
from cgl_ext.data.batch.values import Numbers, Values

type Kind = Literal["number", "date", "vector", "category", "text", "empty"]

BUCKETS = 2**16
_MOST_LINES = 30


class Column(NamedTuple):
    """One feature column.

    Attributes:
        name: As the first batch had it.
        kind: "empty" until a batch has a value in it.
        width: How many of `Values.numbers`' columns it takes. One that began empty keeps its one.
        form: The unit of its numbers, or the order of day and month in its dates, if it has one.
    """

    name: str
    kind: Kind = "number"
    width: int = 1
    form: str = ""

    @property
    def is_text(self) -> bool:
        """Whether its values are in `Values.texts`."""
        return self.kind in ("category", "text")


@dataclass(frozen=True)
class Schema:
    """What the first batch fixed. It holds no cell's value and no statistic.

    Attributes:
        columns: The features, in order.
        left_out: The name of each column that is no feature, with the reason.
        hashes: Whether the encoding has hashed columns. An empty column may come to need them.
        named: False while the columns have only the numbers that an array gave them.
    """

    columns: tuple[Column, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()
    hashes: bool = False
    named: bool = True

    @classmethod
    def of_numbers(cls, names: Iterable[str]) -> Schema:
        """Columns of numbers."""
        return cls(tuple(map(Column, names)))

    @classmethod
    def of_width(cls, width: int) -> Schema:
        """An array's columns. The first table that comes gives them its names, in order."""
        return cls(tuple(Column(str(at)) for at in range(width)), named=False)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """Where each column starts in `Values.numbers`, and where the last one ends."""
        return (0, *accumulate(column.width for column in self.columns))

    @property
    def numeric_width(self) -> int:
        return self.starts[-1]

    def values_of(self, x: Any) -> Values:
        """Rows that came as an array of the numeric columns. Their texts are gaps."""
        x = sp.csr_array(x) if sp.issparse(x) else np.asarray(x)
        require(
            x.ndim == 2 and x.shape[1] == self.numeric_width,
            f"x must have shape [nodes, {self.numeric_width}], got {list(x.shape)}",
        )
        return Values(x.astype(np.result_type(x.dtype, np.float32), copy=False))

    def encode(self, values: Values, buckets: int = BUCKETS) -> tuple[Numbers, sp.csr_array | None]:
        """The raw numbers, and `[rows, buckets]` indicators of categories and words, if any.

        Each row's encoding depends on that row alone. An indicator's column is its hash modulo
        `buckets`, so a wide encoding folds into any narrower one whose width divides it.
        """
        if not self.hashes:
            return values.numbers, None
        marks = sp.csr_array((len(values), buckets), dtype=np.float32)
        for name, kind, *_ in (column for column in self.columns if column.is_text):
            marks += hashed(name, values.text(name), buckets, words=kind == "text")
        marks.data[:] = 1
        return values.numbers, marks

    def matrix(self, values: Values, buckets: int = BUCKETS) -> Numbers:
        """Both parts of `encode` side by side."""
        numbers, marks = self.encode(values, buckets)
        return numbers if marks is None else sp.hstack([sp.csr_array(numbers), marks], format="csr")

    def frame(self, values: Values) -> pd.DataFrame:
        """The columns as a table from which a reader gets the same values again."""
        numbers = sp.csr_array(values.numbers).toarray() if values.is_sparse else values.numbers
        cells: dict[str, Any] = {}
        for column, start in zip(self.columns, self.starts, strict=False):
            part = numbers[:, start : start + column.width]
            if column.is_text:
                cells[column.name] = values.text(column.name).fill_null("").to_pandas()
            elif column.kind == "date":
                cells[column.name] = iso_dates(part[:, 0].astype(np.float64))
            elif column.kind == "vector":
                rows = zip(part.tolist(), np.isnan(part).all(1), strict=True)
                cells[column.name] = ["" if gap else str(row) for row, gap in rows]
            else:
                cells[column.name] = _whole_if_all_are(part[:, 0])
        return pd.DataFrame(cells, index=range(len(values)))

    def long_frame(self, values: Values, ids: Sequence[str] | np.ndarray) -> pd.DataFrame:
        """Columns of numbers as a table of id, feature and value, with a row for each non-zero."""
        entries = sp.coo_array(values.numbers)
        # A feature that no node has is listed with a 0, or it would be missing when read again.
        unused = np.setdiff1d(np.arange(self.numeric_width if len(values) else 0), entries.col)
        rows = np.append(entries.row, np.zeros_like(unused))
        return pd.DataFrame(
            {
                "id": np.asarray(ids, object)[rows],
                "feature": np.array(self.names, object)[np.append(entries.col, unused)],
                "value": _whole_if_all_are(np.append(entries.data, np.zeros(len(unused)))),
            }
        )

    def lines(self) -> list[str]:
        """A line for each column, or for each kind if the columns are many."""
        kinds = [
            (name, f"vector of {width:,}" if kind == "vector" else kind)
            for name, kind, width, _ in self.columns
        ]
        if len(kinds) > _MOST_LINES:
            counts = Counter(kind for _, kind in kinds)
            many = {kind: count for kind, count in counts.items() if count > 5}
            kinds = [(name, kind) for name, kind in kinds if kind not in many]
            kinds += [(f"{count:,} columns", kind) for kind, count in many.items()]
        kinds += [(name, f"left out: {why}") for name, why in self.left_out]
        kinds = [(name if name.isprintable() else quoted(name), kind) for name, kind in kinds]
        width = max((len(name) for name, _ in kinds), default=0)
        return [f"{name:{width}}  {kind}" for name, kind in kinds]

    def to_json(self) -> dict[str, Any]:
        """Lists and dicts for `from_json`. A plain column of numbers is just its name."""
        return {
            "columns": [c.name if c == Column(c.name) else c._asdict() for c in self.columns],
            "left_out": dict(self.left_out),
            "hashes": self.hashes,
            "named": self.named,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Schema:
        columns = (Column(c) if isinstance(c, str) else Column(**c) for c in saved["columns"])
        return cls(
            tuple(columns), tuple(saved["left_out"].items()), saved["hashes"], saved["named"]
        )


def _whole_if_all_are(numbers: np.ndarray) -> Any:
    """Whole numbers as integers, which are written without ".0"."""
    numbers = numbers.astype(np.float64)
    whole = np.isnan(numbers) | ((np.floor(numbers) == numbers) & (np.abs(numbers) < 2**53))
    return pd.array(numbers, "Int64") if whole.all() else numbers
