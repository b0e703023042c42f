"""What a reader must know of the batches before it, and what it carries from file to file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from cgl_ext.data.batch.cells import TEXT, Where, quoted
from cgl_ext.data.batch.ids import Ids, first_repeat, locate
from cgl_ext.data.batch.schema import Schema
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.errors import FileError
from cgl_ext.data.options import FileOptions


@dataclass(frozen=True)
class Known:
    """The nodes, feature columns and classes so far.

    Attributes:
        ids: The nodes' ids by position. A batch's nodes take the next positions.
        schema: The feature columns, or None before the first node.
        classes: The names of the classes.
    """

    ids: Ids
    schema: Schema | None
    classes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        ids: Iterable[str | None] | pa.Array = (),
        schema: Schema | Iterable[str] | None = None,
        classes: Iterable[str] = (),
    ) -> Known:
        """Build one from all ids in order of arrival, with None for a removed node.

        Names in place of a schema stand for columns of numbers.
        """
        if not isinstance(ids, pa.Array):
            ids = pa.array(ids if isinstance(ids, np.ndarray | list) else list(ids), TEXT)
        if schema is not None and not isinstance(schema, Schema):
            schema = Schema.of_numbers(schema)
        return cls(ids.cast(TEXT), schema, tuple(classes))

    @property
    def num_nodes(self) -> int:
        return len(self.ids)

    def has(self, texts: list[str]) -> np.ndarray:
        """Which of some cells name a node."""
        return locate(pa.array(texts, TEXT), self.ids) >= 0


@dataclass
class Context:
    """One call of a reader.

    Attributes:
        known: Comes to include the batch's own nodes and schema, as they are read.
        options: Column names and spellings.
        looked: Where a message says that an unknown node was sought.
        notes: What the user should be told.
    """

    known: Known
    options: FileOptions
    looked: str = "in any batch so far"
    notes: list[str] = field(default_factory=list)

    @property
    def schema(self) -> Schema | None:
        return self.known.schema

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self.known = replace(self.known, schema=schema)

    def positions(self, sheet: Sheet) -> np.ndarray:
        """The position of the node that each row names."""
        return positions_among(self.known.ids, sheet, self.looked)


def positions_among(nodes: Ids, sheet: Sheet, looked: str) -> np.ndarray:
    """The position among `nodes` of each row's id. An id that is not there is refused."""
    ids = sheet.ids()
    positions = locate(ids, nodes)
    for row in np.flatnonzero(positions < 0)[:1].tolist():
        raise FileError(f"{sheet.where(row)}: node {quoted(ids[row])} is not {looked}")
    return positions


def refuse_repeats(ids: Ids, where: Where) -> None:
    """Raise at the first row that repeats an id."""
    if repeat := first_repeat(ids):
        earlier, row = repeat
        raise FileError(
            f"{where(row)}: the id {quoted(ids[row])} is repeated from {where(earlier)}"
        )


def first_conflict(
    keys: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, tuple[int, int] | None]:
    """The first row of each key, in order, and two rows that give one key two values, if any."""
    if np.diff(np.sort(keys)).all():
        return np.arange(len(keys)), None
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    differs = np.flatnonzero(values != values[firsts[inverse]])
    conflict = (int(firsts[inverse[differs[0]]]), int(differs[0])) if len(differs) else None
    return np.sort(firsts), conflict
