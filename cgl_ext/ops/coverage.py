"""Counts of other classes' rows within a radius, and ER-GNN's selection by those counts."""

import math
import numbers
import sys
from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError
from cgl_ext._torch import eager
from cgl_ext.features import SparseRows
from cgl_ext.ops._points import as_points, require_finite, workspace

_SAMPLED_PAIRS = 4096
_QUANTILE = 0.1
# The dense kernel goes through about this many columns of a pair in the time that the sparse one
# takes for a column in which both rows are non-zero.
_COLUMNS_A_SHARED_ONE = 40
# Binary features put many pairs at exactly the radius. This keeps them outside it on every
# backend, however the last bit of a float64 sum falls.
_JUST_UNDER = 1 - 1e-9


def radius_count(x: Tensor | SparseRows, labels: Tensor, radius: float) -> Tensor:
    """For each row, how many rows of another label lie at a distance under `radius`.

    The counts are those of float64 distances, and no n x n array is stored.

    Args:
        x: `[n, width]`, finite; a dense tensor or `SparseRows`.
        labels: `[n]` integers.
        radius: not negative.

    Returns:
        int64 `[n]`.

    Example:
        >>> radius_count(torch.tensor([[0.0], [1.0], [5.0]]), torch.tensor([0, 1, 1]), 2.0)
        tensor([1, 1, 0])
    """
    x, labels = _checked_rows(x, labels)
    if isinstance(x, Tensor) and torch.compiler.is_compiling():
        return _radius_count_op(x, labels, _checked_radius(radius))
    return _count(x, _Classes.of(labels), _checked_radius(radius))


def coverage_select(
    x: Tensor | SparseRows,
    labels: Tensor,
    budget: int,
    *,
    radius: float | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The `budget` rows of each class that have the fewest rows of other classes within `radius`.

    Args:
        x: `[n, width]`, finite; a dense tensor or `SparseRows`.
        labels: `[n]` integers.
        budget: rows a class; a smaller class gives all of its rows.
        radius: by default the 10% quantile of a sample of the distances between classes.
        generator: orders ties and draws that sample; by default torch's own on the CPU.

    Returns:
        int64 row indices, by rising label and, within a class, by rising count.

    Example:
        >>> x, labels = torch.tensor([[0.0], [3.0], [4.0], [9.0]]), torch.tensor([0, 0, 1, 1])
        >>> coverage_select(x, labels, 1, radius=2.0)
        tensor([0, 3])
    """
    return _select(x, labels, budget, radius, generator)


class _Classes(NamedTuple):
    order: Tensor  # This lists the rows by rising label.
    starts: Tensor  # These two give, for each position in `order`, where its class lies there.
    ends: Tensor

    @staticmethod
    def of(labels: Tensor) -> _Classes:
        ordered, order = labels.sort(stable=True)
        _, classes, sizes = ordered.unique_consecutive(return_inverse=True, return_counts=True)
        ends = sizes.cumsum(0)
        return _Classes(order, (ends - sizes)[classes], ends[classes])


@eager  # The result's size depends on the data, so there is nothing to gain from tracing.
def _select(
    x: Tensor | SparseRows,
    labels: Tensor,
    budget: int,
    radius: float | None,
    generator: torch.Generator | None,
) -> Tensor:
    x, labels = _checked_rows(x, labels)
    if isinstance(budget, bool) or not isinstance(budget, numbers.Integral):
        raise TypeError(f"budget must be a whole number of rows a class, got {budget!r}")
    if budget < 0:
        raise InputError(f"budget must not be negative, got {budget}")
    source = "cpu" if generator is None else generator.device
    rows = torch.randperm(len(x), generator=generator, device=source).to(labels.device)
    classes = _Classes.of(labels)
    if radius is None:
        draws = torch.randint(2**62, (_SAMPLED_PAIRS,), generator=generator, device=source)
        radius = _default_radius(x, classes, draws.to(labels.device))
    counts = _count(x, classes, _checked_radius(radius))
    for key in (counts, labels):
        rows = rows[key[rows].argsort(stable=True)]
    return rows[torch.arange(len(x), device=labels.device) - classes.starts < min(budget, len(x))]


def _in_the_faster_form(x: SparseRows) -> Tensor | SparseRows:
    """Keep the rows sparse on the CPU, unless two of them tend to share many columns."""
    if x.values.is_cpu:
        shared = (x.columns.bincount() / max(len(x), 1)).square().sum()
        if _COLUMNS_A_SHARED_ONE * (shared + 1) < x.width:
            return x
    rows = torch.repeat_interleave(x.offsets.diff(), output_size=len(x.values))
    return x.values.new_zeros(x.shape).index_put_((rows, x.columns.long()), x.values)


def _checked_rows(x: Tensor | SparseRows, labels: Tensor) -> tuple[Tensor | SparseRows, Tensor]:
    x = _in_the_faster_form(x) if isinstance(x, SparseRows) else as_points("x", x).detach()
    device = (x if isinstance(x, Tensor) else x.values).device
    if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.is_complex():
        found = labels.dtype if isinstance(labels, Tensor) else type(labels).__name__
        raise TypeError(f"labels must be a tensor of integers, got {found}")
    if labels.shape != x.shape[:1]:
        raise InputError(f"labels must have shape [{len(x)}], got {list(labels.shape)}")
    if labels.device != device:
        raise InputError(f"x and labels must be on one device, got {device} and {labels.device}")
    return x, labels.long()


def _checked_radius(radius: float) -> float:
    if not isinstance(radius, float | numbers.Real | Tensor):
        raise TypeError(f"radius must be a number, got {radius!r}")
    if not radius >= 0:
        raise InputError(f"radius must be 0 or more, got {radius}")
    return float(radius)


def _default_radius(x: Tensor | SparseRows, classes: _Classes, draws: Tensor) -> float:
    """Return a quantile of the distances of pairs drawn evenly from those between classes."""
    order, starts, ends = classes
    others = len(x) - (ends - starts)
    if not others.any():
        return 0.0
    bounds = others.cumsum(0)
    pairs = draws % bounds[-1]
    first = torch.searchsorted(bounds, pairs, right=True)
    second = (starts[first] + pairs - bounds[first]) % len(x)
    rows = order[torch.stack([first, second], dim=1)]
    squared = rows.new_empty(_SAMPLED_PAIRS, dtype=torch.float64)
    if isinstance(x, Tensor):
        _C.pair_distances(x, rows, squared)
    else:
        _C.sparse_pair_distances(x, rows, squared)
    # A row that is not finite is reported by the count, which comes next.
    return math.sqrt(squared.nan_to_num().kthvalue(round(_QUANTILE * _SAMPLED_PAIRS)).values)


def _count(x: Tensor | SparseRows, classes: _Classes, radius: float) -> Tensor:
    require_finite("x", x)
    order, _, ends = classes
    counts = torch.zeros_like(order)
    if len(x) == 0 or radius == 0:
        return counts
    squared = max(radius * radius * _JUST_UNDER, sys.float_info.min)
    if isinstance(x, Tensor):
        scratch = workspace(_C.radius_count_workspace(x), x)
        _C.radius_count(x, order, ends, squared, counts, scratch)
    else:
        scratch = workspace(_C.sparse_radius_count_workspace(x), x.values)
        _C.sparse_radius_count(x, order, ends, squared, counts, scratch)
    return counts


@torch.library.custom_op("cgl_ext::radius_count", mutates_args=())
def _radius_count_op(x: Tensor, labels: Tensor, radius: float) -> Tensor:
    # A compiler may have chosen other strides than those that the caller checked.
    return _count(x.contiguous(), _Classes.of(labels), radius)


_radius_count_op.register_fake(lambda x, labels, radius: labels.new_empty(labels.shape))
