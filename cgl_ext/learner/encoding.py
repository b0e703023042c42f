"""Features as they were given, made fit for a model whose inputs are fixed by its first task."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cgl_ext.features import Chunk, FeatureStore, SparseRows
from cgl_ext.features.scaling import SAMPLE, SLAB, ColumnScaler, evenly
from cgl_ext.learner import rows

BUCKETS = 2**11  # columns into which the hashed categories and words are folded
_FAR = 2**12  # At this many spreads from zero, float32 has half of its digits left for a column.


@dataclass(frozen=True)
class Encoding:
    """Gives the numbers, then a flag for each column that had gaps, then the hashed columns.

    Without any of those it gives one constant column, from which the edges make features.
    """

    centres: Tensor  # float64: what is subtracted from each number before it is narrowed
    fills: Tensor  # float64: what stands for a gap
    flagged: Tensor  # the columns whose gaps get a flag
    buckets: int
    scales: dict[str, Tensor] | None  # a ColumnScaler's state: empty until the first `encode`

    @staticmethod
    def fit(given: FeatureStore, hashed: int, *, neutral: bool, scaled: bool) -> Encoding:
        """From the nodes so far. A `neutral` one only fills gaps, for a model that exists."""
        count = given.width - hashed
        fills = torch.zeros(count, dtype=torch.float64, device=given.device)
        centres, gaps = torch.zeros_like(fills), torch.zeros_like(fills, dtype=torch.bool)
        for chunk in rows.chunks_of(given):
            if isinstance(chunk, SparseRows):
                gaps[chunk.columns[chunk.values.isnan()].long()] = True
            else:
                gaps |= chunk[:, :count].isnan().any(0)
        nodes = evenly(len(given), SAMPLE, given.device)
        columns, sample = _filled_columns(given.sparse(nodes), count)
        if len(columns):
            fills[columns] = medians = sample.nanmedian(0).values.nan_to_num()
            centres[columns] = medians.where(_is_far(sample), 0)
        if neutral:
            return Encoding(torch.zeros_like(centres), fills, gaps.nonzero()[:0, 0], 0, None)
        buckets = min(hashed, BUCKETS)
        return Encoding(centres, fills, gaps.nonzero()[:, 0], buckets, {} if scaled else None)

    @property
    def width(self) -> int:
        return max(1, len(self.centres) + len(self.flagged) + self.buckets)

    def encode(
        self, given: FeatureStore, dtype: torch.dtype, *, measure: bool
    ) -> tuple[FeatureStore, Encoding]:
        """The encoded rows, and the encoding after them. With `measure`, a column that has begun
        to vary gets its scale, which changes no row from the time before."""
        chunks = tuple(rows.cast(self._unscaled(c, dtype), dtype) for c in rows.chunks_of(given))
        encoded = FeatureStore(self.width, dtype, given.device, chunks)
        if self.scales is None:
            return encoded, self
        scaler = ColumnScaler(self.width).to(given.device, dtype)
        if self.scales:
            scaler.load_state_dict(self.scales)
        else:
            scaler.reset(encoded)
        if measure:
            scaler.measure(encoded, 0)
        scaled = tuple(_mapped(chunk, scaler, dtype) for chunk in chunks)
        return replace(encoded, chunks=scaled), replace(self, scales=dict(scaler.state_dict()))

    def _unscaled(self, chunk: Chunk, dtype: torch.dtype) -> Chunk:
        count, flags = len(self.centres), len(self.flagged)
        if not chunk.shape[1]:
            return self.centres.new_ones(len(chunk), 1)
        if isinstance(chunk, Tensor) and not self.buckets:
            numbers = _mapped(chunk, self._centred, dtype)
            assert isinstance(numbers, Tensor)
            return torch.cat([numbers, chunk[:, self.flagged].isnan()], 1) if flags else numbers
        row, column, value = rows.entries_of(chunk)
        value, number = value.double(), column < count
        gap = value.isnan() & torch.isin(column, self.flagged)
        flag = count + torch.searchsorted(self.flagged, column[gap])
        bucket = count + flags + (column[~number] - count) % max(self.buckets, 1)
        parts = [
            *_mapped_entries(
                (row[number], column[number], value[number]), self._centred, chunk, count
            ),
            (row[gap], flag, torch.ones_like(value[gap])),
            (row[~number], bucket, value[~number]),
        ]
        return rows.from_entries(parts, (len(chunk), self.width))

    def _centred(self, values: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        return values.where(~values.isnan(), self.fills[columns]) - self.centres[columns]


def _is_far(sample: Tensor) -> Tensor:
    """For each column of float64 rows, whether its values lie so far from zero, against their
    spread, that float32 would blur them. A constant column counts as having a spread of 1."""
    median = sample.nanmedian(0).values
    distance = (sample - median).abs_()
    spread = distance.masked_fill_(distance == 0, torch.nan).nanmedian(0).values.nan_to_num(1)
    return median.abs() > _FAR * spread


def has_far_column(chunk: Chunk) -> bool:
    """Whether some column of these rows must be centred before it is narrowed."""
    sample = chunk[evenly(len(chunk), SAMPLE, rows.values_of(chunk).device)]
    columns, dense = _filled_columns(SparseRows.of(sample), chunk.shape[1])
    return bool(len(columns) and _is_far(dense).any())


def _filled_columns(sample: SparseRows, count: int) -> tuple[Tensor, Tensor]:
    """Those of the first `count` columns whose median may not be zero, and their dense rows."""
    row, column, value = rows.entries_of(sample)
    filled = torch.bincount(column, minlength=sample.width) * 2 >= len(sample)
    filled[count:] = False
    kept = filled[column]
    dense = value.new_zeros(len(sample), int(filled.sum()), dtype=torch.float64)
    dense[row[kept], (filled.cumsum(0) - 1)[column[kept]]] = value[kept].double()
    return filled.nonzero()[:, 0], dense


def _mapped(chunk: Chunk, change: Callable[..., Tensor], dtype: torch.dtype) -> Chunk:
    """`change(values, columns)` of every cell, zeros included."""
    if isinstance(chunk, SparseRows):
        parts = _mapped_entries(rows.entries_of(chunk), change, chunk, chunk.width)
        return rows.from_entries(parts, chunk.shape)
    result, step = torch.empty_like(chunk, dtype=dtype), max(1, SLAB // chunk.shape[1])
    for part, out in zip(chunk.split(step), result.split(step), strict=True):
        out.copy_(change(part))
    return result


def _mapped_entries(
    entries: rows.Entries, change: Callable[..., Tensor], chunk: Chunk, width: int
) -> list[rows.Entries]:
    """The changed entries of `chunk`, and what the zeros of its first `width` columns become."""
    row, column, value = entries
    zero = change(value.new_zeros(width))
    moved = zero.nonzero()[:, 0]
    absent = torch.ones(len(chunk), len(moved), dtype=torch.bool, device=value.device)
    stored = zero[column] != 0
    absent[row[stored], torch.searchsorted(moved, column[stored])] = False
    where, which = absent.nonzero(as_tuple=True)
    return [(row, column, change(value, column)), (where, moved[which], zero[moved[which]])]
