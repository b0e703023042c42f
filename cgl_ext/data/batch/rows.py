"""Checks across the rows of a table: unknown ids, repeats and contradictions."""

import numpy as np

from cgl_ext.data.batch.known import Known
from cgl_ext.data.batch.table import Text, quoted
from cgl_ext.data.dataset import Features
from cgl_ext.data.errors import FileError


def positions_of(ids: Text, known: Known, looked: str) -> np.ndarray:
    """Each row's node as an int64 position; `looked` says where an unknown one was sought."""
    positions = known.locate(ids.values)
    ids.refuse(positions < 0, f"node {{}} is not {looked}")
    return positions[ids.codes].astype(np.int64, copy=False)


def refuse_repeats(ids: Text) -> None:
    """Raise at the first row that repeats an id."""
    if len(ids.values) < len(ids.codes):
        row = int((ids.codes != np.arange(len(ids.codes))).argmax())
        code = ids.codes[row]
        raise FileError(
            f"{ids.where(row)}: the id {quoted(ids.values[code])} is repeated from "
            f"{ids.where(ids.first_row(code))}"
        )


def refuse_total(ids: Text, x: Features) -> None:
    """Raise if the last row is a spreadsheet's line of sums."""
    named = len(ids.values) > 2 and ids.values[-1].lower().endswith(("total", "totals", "sum"))
    if named and np.allclose(np.asarray(x[:-1].sum(0)), np.asarray(x[-1:].sum(0)), rtol=1e-3):
        raise FileError(f"{ids.where(len(ids.codes) - 1)}: this is a row of totals; delete it")


def first_conflict(
    keys: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, tuple[int, int] | None]:
    """The first row of each key, in order, and two rows that give one key two values, if any."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    differs = np.flatnonzero(values != values[firsts[inverse]])
    conflict = (int(firsts[inverse[differs[0]]]), int(differs[0])) if len(differs) else None
    return np.sort(firsts), conflict
