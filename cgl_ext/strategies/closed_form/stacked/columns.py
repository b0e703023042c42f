"""Tells a table's narrow columns from its wide ones by their values, and brings both to scale."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cgl_ext.features import FeatureStore, SparseRows, offsets_of
from cgl_ext.features.scaling import SLAB, compressed, sums_by_column

ALL_NARROW = 200  # With at most this many columns in use, all are narrow.
FILLED, MOST_NUMBERS = 0.25, 1024  # A column of numbers is non-zero in this share of the rows.
FEW_NUMBERS = 64  # With so few columns that are not indicators, rarely filled ones are numbers too.
FREQUENT, MOST_FREQUENT = 0.02, 16  # Wide columns that are set this often are also read as narrow.


@dataclass(frozen=True, eq=False)
class Table:
    """Reads some columns of the features, dense or sparse, however they are stored."""

    features: FeatureStore

    def slabs(self, nodes: Tensor, columns: Tensor) -> list[Tensor]:
        """`nodes`, in parts small enough for `dense`."""
        width = len(columns) if self.features.is_sparse else self.features.width
        return list(nodes.split(max(SLAB // 8 // max(width, 1), 1)))

    def dense(self, nodes: Tensor, columns: Tensor) -> Tensor:
        """The values of these nodes in these ascending columns."""
        if not self.features.is_sparse:
            rows = self.features.dense(nodes)
            return rows if len(columns) == rows.shape[1] else rows.index_select(1, columns)
        part = _selected(self.all_sparse[nodes], columns)
        rows = part.values.new_zeros(part.shape)
        rows[_row_of_entries(part), part.columns] = part.values
        return rows

    def sparse(self, columns: Tensor) -> SparseRows:
        """The values of all nodes in these ascending columns."""
        if self.features.is_sparse:
            return _selected(self.all_sparse, columns)
        slabs = self.slabs(self.nodes, columns)
        return SparseRows.concatenate([SparseRows.of(self.dense(part, columns)) for part in slabs])

    def census(self) -> tuple[Tensor, Tensor]:
        """For each column, how many values are not 0, and how many are neither 0 nor 1."""
        if self.features.is_sparse:
            rows = self.all_sparse
            other = rows.columns[rows.values != 1]
            return rows.columns.bincount(minlength=rows.width), other.bincount(minlength=rows.width)
        every = torch.arange(self.features.width, device=self.nodes.device)
        filled, ones = every.new_zeros(2, len(every))
        for part in self.slabs(self.nodes, every):
            values = self.dense(part, every)
            filled += (values != 0).sum(0, dtype=torch.int32)
            ones += (values == 1).sum(0, dtype=torch.int32)
        return filled, filled - ones

    @cached_property
    def nodes(self) -> Tensor:
        return torch.arange(len(self.features), device=self.features.device)

    @cached_property
    def all_sparse(self) -> SparseRows:
        return self.features.sparse(self.nodes)


def sort_columns(table: Table, rows: int) -> tuple[Tensor, Tensor]:
    """The narrow and the wide columns of a table with `rows` nodes. A column may be both."""
    filled, other = table.census()
    used = filled.nonzero()[:, 0]
    if len(used) <= ALL_NARROW:
        return used, used[:0]
    numbers = _most_filled(filled * ((other > 0) & (filled >= FILLED * rows)), MOST_NUMBERS)
    wide = (filled > 0) & ~numbers
    narrow = numbers | _most_filled(filled * (wide & (filled >= FREQUENT * rows)), MOST_FREQUENT)
    if other.count_nonzero() <= FEW_NUMBERS:
        narrow |= other > 0
    return narrow.nonzero()[:, 0], wide.nonzero()[:, 0]


@dataclass(frozen=True, eq=False)
class NarrowColumns:
    """Each column loses its median and is divided by the median distance from it, and what is
    still large is compressed. A gap becomes the median and sets an indicator of its own."""

    columns: Tensor
    centre: Tensor  # In float64, so that large values keep their small differences.
    spread: Tensor
    gaps: Tensor  # The places in `columns` of those that have gaps.

    @staticmethod
    def measure(table: Table, columns: Tensor, sample: Tensor) -> NarrowColumns:
        values = torch.cat([table.dense(part, columns) for part in table.slabs(sample, columns)])
        values = values.T.contiguous()
        centre = values.nanmedian(1).values.nan_to_num_()
        distance = (values - centre[:, None]).abs_()
        spread = distance.masked_fill_(distance == 0, torch.nan).nanmedian(1).values
        # Where the sample does not vary, any other value stands out as far as it can.
        spread = spread.nan_to_num_(torch.finfo(torch.float32).tiny)
        gaps = values.isnan().any(1).nonzero()[:, 0]
        return NarrowColumns(columns, centre.double(), spread.double(), gaps)

    def encode(self, table: Table, nodes: Tensor) -> Tensor:
        """The float32 rows of `nodes`."""
        count = len(self.columns)
        out = nodes.new_empty(len(nodes), count + len(self.gaps), dtype=torch.float32)
        slabs = table.slabs(nodes, self.columns)
        for part, rows in zip(slabs, out.split([*map(len, slabs)]), strict=True):
            values = table.dense(part, self.columns)
            rows[:, count:] = values[:, self.gaps].isnan()
            scaled = values.sub_(self.centre.to(values)).div_(self.spread.to(values))
            rows[:, :count] = compressed(scaled.float())
        return out


@dataclass(frozen=True, eq=False)
class WideColumns:
    """TF-IDF rows of unit length. Each column is first divided by its mean non-zero magnitude."""

    columns: Tensor
    spread: Tensor
    weight: Tensor

    @staticmethod
    def measure(rows: SparseRows, columns: Tensor, nodes: int) -> WideColumns:
        filled = rows.columns.bincount(minlength=rows.width)
        spread = sums_by_column(rows, rows.values.double().nan_to_num(1).abs_()) / filled
        return WideColumns(columns, spread, ((nodes + 1) / filled).log().float())

    def encode(self, rows: SparseRows) -> SparseRows:
        """Scale what `Table.sparse` read of these columns."""
        values = compressed((rows.values / self.spread.index_select(0, rows.columns)).float())
        values *= self.weight.index_select(0, rows.columns)
        lengths = torch.segment_reduce(values.square(), "sum", offsets=rows.offsets).sqrt_()
        values /= lengths.clamp_(min=1e-12).index_select(0, _row_of_entries(rows))
        return SparseRows(rows.offsets, rows.columns, values, rows.width)


def _most_filled(filled: Tensor, most: int) -> Tensor:
    """The mask of the at most `most` columns with the highest counts above 0."""
    used = filled.nonzero()[:, 0]
    chosen = used[filled[used].argsort(descending=True, stable=True)[:most]]
    return torch.zeros_like(filled, dtype=torch.bool).index_fill_(0, chosen, True)


def _row_of_entries(rows: SparseRows) -> Tensor:
    return torch.repeat_interleave(rows.offsets.diff(), output_size=len(rows.columns))


def _selected(rows: SparseRows, columns: Tensor) -> SparseRows:
    place = rows.columns.new_full((rows.width,), -1)
    place[columns] = torch.arange(len(columns), dtype=place.dtype, device=place.device)
    place = place.index_select(0, rows.columns)
    kept = place >= 0
    return SparseRows(offsets_of(kept)[rows.offsets], place[kept], rows.values[kept], len(columns))
