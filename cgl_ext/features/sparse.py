"""The one type of sparse rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


def offsets_of(lengths: Tensor) -> Tensor:
    """0, then the running sums of `lengths`."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A constant CSR matrix: row i has `values[offsets[i]:offsets[i + 1]]` in those `columns`.

    Kernels trust the indices, so rows from outside the package go through `validation` first.
    """

    offsets: Tensor  # int64 [n + 1]
    columns: Tensor  # int32
    values: Tensor
    width: int

    @staticmethod
    def of(rows: Tensor | SparseRows) -> SparseRows:
        if isinstance(rows, SparseRows):
            return rows
        row, column = rows.nonzero(as_tuple=True)
        offsets = offsets_of(torch.bincount(row, minlength=len(rows)))
        return SparseRows(offsets, column.int(), rows[row, column], rows.shape[1])

    @staticmethod
    def concatenate(parts: Sequence[SparseRows]) -> SparseRows:
        if len(parts) == 1:
            return parts[0]
        return SparseRows(
            offsets_of(torch.cat([part.offsets.diff() for part in parts])),
            torch.cat([part.columns for part in parts]),
            torch.cat([part.values for part in parts]),
            parts[0].width,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Tensor) -> SparseRows:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(lengths)
        entries = (starts - offsets[:-1]).repeat_interleave(lengths)
        entries += torch.arange(len(entries), device=rows.device)
        columns, values = (part.index_select(0, entries) for part in (self.columns, self.values))
        return SparseRows(offsets, columns, values, self.width)

    def to(self, device: torch.device) -> SparseRows:
        parts = self.offsets.to(device), self.columns.to(device), self.values.to(device)
        return SparseRows(*parts, self.width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @cached_property
    def transposed(self) -> SparseRows:
        """The columns as rows, each in the order of its entries here."""
        device = self.offsets.device
        columns, order = self.columns.sort(stable=True)
        rows = torch.arange(len(self), dtype=torch.int32, device=device)
        rows = rows.repeat_interleave(self.offsets.diff(), output_size=len(order))
        every_column = torch.arange(self.width + 1, dtype=torch.int32, device=device)
        offsets = torch.searchsorted(columns, every_column)
        return SparseRows(offsets, rows[order], self.values[order], len(self))
