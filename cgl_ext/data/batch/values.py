"""Nodes' features as their tables had them, in a form that a state can keep and change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from cgl_ext.data.batch.cells import TEXT, Cells, blanked, text_bytes

type Numbers = np.ndarray | sp.csr_array


@dataclass(frozen=True, eq=False)
class Change:
    """New values in some columns of some nodes.

    Attributes:
        nodes: The nodes' positions, each once.
        slots: The columns of `Values.numbers` that change.
        values: A row for each node, with those numbers and the texts that change.
    """

    nodes: np.ndarray
    slots: np.ndarray
    values: Values


@dataclass(frozen=True, eq=False)
class Values:
    """Raw values, a row for each node. A `Schema` says what they mean.

    Attributes:
        numbers: Numbers, dates and vectors side by side, as floats with NaN for a gap.
        texts: Categories and free text by column name, null for a gap. One that is absent
            has only gaps.
    """

    numbers: Numbers
    texts: Mapping[str, Cells] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    @property
    def is_sparse(self) -> bool:
        return bool(sp.issparse(self.numbers))

    def text(self, name: str) -> Cells:
        """One column of categories or text."""
        return self.texts[name].cast(TEXT) if name in self.texts else pa.nulls(len(self), TEXT)

    @classmethod
    def concat(cls, parts: Sequence[Values]) -> Values:
        """The rows of all `parts` in turn; sparse if any of them is."""
        if len(parts) == 1:
            return parts[0]
        if any(part.is_sparse for part in parts):
            numbers = sp.vstack([sp.csr_array(part.numbers) for part in parts], format="csr")
        else:
            numbers = np.concatenate([part.numbers for part in parts])
        names = dict.fromkeys(name for part in parts for name in part.texts)
        return cls(numbers, {n: pa.concat_arrays([part.text(n) for part in parts]) for n in names})

    def take(self, rows: np.ndarray) -> Values:
        """A copy of the given rows, which holds nothing of the others."""
        rows = np.asarray(rows, np.int64)
        return Values(self.numbers[rows], {name: c.take(rows) for name, c in self.texts.items()})

    def blanked(self, rows: np.ndarray) -> Values:
        """A copy in which nothing is left of `rows`. They become gaps, or zeros if sparse."""
        gone = np.zeros(len(self), bool)
        gone[np.asarray(rows, np.int64)] = True
        if self.is_sparse:
            numbers = _selection(~gone, self.numbers.dtype) @ self.numbers
        else:
            numbers = np.where(gone[:, None], np.nan, self.numbers)
        return Values(numbers, {name: blanked(cells, gone) for name, cells in self.texts.items()})

    def updated(self, rows: np.ndarray, change: Change) -> Values:
        """A copy in which `rows` have the values of `change`, in the columns that it gives."""
        old, new, width = self.take(rows), change.values.numbers, self.numbers.shape[1]
        if self.is_sparse:
            stays = np.ones(width, bool)
            stays[change.slots] = False
            places = sp.eye_array(width, dtype=new.dtype, format="csr")[change.slots]
            numbers = old.numbers @ _selection(stays, new.dtype) + sp.csr_array(new) @ places
        else:
            numbers = old.numbers.astype(np.result_type(old.numbers.dtype, new.dtype))
            numbers[:, change.slots] = sp.csr_array(new).toarray() if sp.issparse(new) else new
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(old))
        changed = Values(numbers, {**old.texts, **change.values.texts})
        return Values.concat([self, changed]).take(order)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Contiguous arrays of plain types, from which `from_arrays` makes these values again."""
        arrays = {"numbers": self.numbers}
        if isinstance(matrix := self.numbers, sp.csr_array):
            arrays = {key: getattr(matrix, key) for key in ("data", "indices", "indptr", "shape")}
        for name in self.texts:
            starts, data = text_bytes(self.text(name).fill_null(""))
            arrays[f"starts:{name}"] = starts - starts[0]
            arrays[f"text:{name}"] = data[starts[0] : starts[-1]]
        return {key: np.ascontiguousarray(array) for key, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Values:
        """The inverse of `to_arrays`. Parts that do not fit together raise `ValueError`."""
        if "numbers" in arrays:
            numbers = arrays["numbers"]
        else:
            parts = arrays["data"], arrays["indices"], arrays["indptr"]
            numbers = sp.csr_array(parts, shape=tuple(arrays["shape"]))
            numbers.check_format()
        texts = {}
        for name in (key.removeprefix("text:") for key in arrays if key.startswith("text:")):
            starts = arrays[f"starts:{name}"]
            buffers = [None, pa.py_buffer(starts), pa.py_buffer(arrays[f"text:{name}"])]
            cells = pa.Array.from_buffers(TEXT, numbers.shape[0], buffers)
            cells.validate(full=True)
            texts[name] = blanked(cells, np.diff(starts) == 0)
        return cls(numbers, texts)


def _selection(kept: np.ndarray, dtype: np.dtype) -> sp.csr_array:
    """The diagonal matrix of a mask. It stores no zeros, so a product with it drops NaN too."""
    at = np.flatnonzero(kept)
    return sp.csr_array((np.ones(len(at), dtype), (at, at)), shape=(len(kept),) * 2)
