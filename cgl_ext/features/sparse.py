"""The one type of sparse rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cgl_ext import _C


def offsets_of(lengths: Tensor) -> Tensor:
    """0, then the running sums of `lengths`."""
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def copy_runs(source: Tensor, starts: Tensor, lengths: Tensor, out: Tensor, places: Tensor) -> None:
    """Copy `lengths[i]` elements from `starts[i]` on to `places[i]`, in the flat tensors."""
    assert source.dtype == out.dtype
    words = source.itemsize // 4  # The kernel copies 32-bit words, whatever they mean.
    source, out = (tensor.reshape(-1).view(torch.int32) for tensor in (source.contiguous(), out))
    _C.copy_rows(starts * words, (lengths * words).int(), source, None, places * words, out)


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
    def selecting(rows: Tensor, dtype: torch.dtype, width: int = 0) -> SparseRows:
        """The matrix whose product with another one picks those of its rows."""
        offsets = torch.arange(len(rows) + 1, device=rows.device)
        return SparseRows(offsets, rows.int(), torch.ones_like(rows, dtype=dtype), width)

    @staticmethod
    def concatenate(parts: Sequence[SparseRows]) -> SparseRows:
        if len(parts) == 1:
            return parts[0]
        return SparseRows(
            offsets_of(torch.cat([part.offsets.diff() for part in parts])),
            torch.cat([part.columns for part in parts]),
            torch.cat([part.values for part in parts]),
            max(part.width for part in parts),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Tensor) -> SparseRows:
        starts = self.offsets.index_select(0, rows)
        lengths = self.offsets[1:].index_select(0, rows) - starts
        offsets = offsets_of(lengths)
        columns, values = (part.new_empty(int(offsets[-1])) for part in (self.columns, self.values))
        copy_runs(self.columns, starts, lengths, columns, offsets[:-1])
        copy_runs(self.values, starts, lengths, values, offsets[:-1])
        return SparseRows(offsets, columns, values, self.width)

    def __matmul__(self, other: SparseRows) -> SparseRows:
        """The product, in which no column repeats within a row."""
        terms = other[self.columns.long()]
        counts = terms.offsets.diff()
        rows = torch.repeat_interleave(terms.offsets[self.offsets].diff())
        places, order = (rows * other.width + terms.columns).sort(stable=True)
        values = (terms.values * self.values.repeat_interleave(counts))[order]
        places, repeats = places.unique_consecutive(return_counts=True)
        sums = torch.segment_reduce(values, "sum", lengths=repeats) if len(values) else values
        offsets = offsets_of(torch.bincount(places // other.width, minlength=len(self)))
        return SparseRows(offsets, (places % other.width).int(), sums, other.width)

    def compacted(self) -> tuple[SparseRows, Tensor]:
        """The matrix without its empty columns, and a mask of the others."""
        used = torch.bincount(self.columns, minlength=self.width) > 0
        places = used.cumsum(0, dtype=torch.int32).sub_(1).index_select(0, self.columns)
        return SparseRows(self.offsets, places, self.values, int(used.sum())), used

    def with_entries(self, columns: Tensor, value: float, width: int) -> SparseRows:
        """A matrix of `width` columns in which row i also has `value` in `columns[i]`."""
        offsets = self.offsets + torch.arange(len(self.offsets), device=columns.device)
        old = torch.ones(int(offsets[-1]), dtype=torch.bool, device=columns.device)
        old.index_fill_(0, offsets[1:] - 1, False)
        all_columns = columns.int().repeat_interleave(offsets.diff(), output_size=len(old))
        values = self.values.new_full(old.shape, value).masked_scatter_(old, self.values)
        return SparseRows(offsets, all_columns.masked_scatter_(old, self.columns), values, width)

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
