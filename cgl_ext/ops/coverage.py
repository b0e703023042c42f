"""Counts of other classes' rows within a radius, and ER-GNN's selection by those counts."""

import math
import numbers
import sys

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError
from cgl_ext.ops._points import as_points, workspace

_SAMPLED_PAIRS = 4096
_QUANTILE = 0.1
# Binary features put many pairs at exactly the radius. This keeps them outside it on every
# backend, however the last bit of a float64 sum falls.
_JUST_UNDER = 1 - 1e-9


def radius_count(x: Tensor, labels: Tensor, radius: float) -> Tensor:
    """For each row, how many rows of another label lie at a distance under `radius`.

    The counts are those of float64 distances, and no n x n array is stored.

    Args:
        x: `[n, width]`, finite.
        labels: `[n]` integers.
        radius: not negative.

    Returns:
        int64 `[n]`.

    Example:
        >>> radius_count(torch.tensor([[0.0], [1.0], [5.0]]), torch.tensor([0, 1, 1]), 2.0)
        tensor([1, 1, 0])
    """
    x, labels = _checked_rows(x, labels)
    count = _radius_count_op if torch.compiler.is_compiling() else _radius_count
    return count(x, labels, _checked_radius(radius))


def coverage_select(
    x: Tensor,
    labels: Tensor,
    budget: int,
    *,
    radius: float | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The `budget` rows of each class that have the fewest rows of other classes within `radius`.

    Args:
        x: `[n, width]`, finite.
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
    # The result's size depends on the data, so there is nothing to gain from tracing.
    select = torch.compiler.disable(_select) if torch.compiler.is_compiling() else _select
    return select(x, labels, budget, radius, generator)


def _select(
    x: Tensor, labels: Tensor, budget: int, radius: float | None, generator: torch.Generator | None
) -> Tensor:
    x, labels = _checked_rows(x, labels)
    if isinstance(budget, bool) or not isinstance(budget, numbers.Integral):
        raise TypeError(f"budget must be a whole number of rows a class, got {budget!r}")
    if budget < 0:
        raise InputError(f"budget must not be negative, got {budget}")
    source = "cpu" if generator is None else generator.device
    rows = torch.randperm(len(x), generator=generator, device=source).to(x.device)
    order, starts, ends = _classes(labels)
    if radius is None:
        draws = torch.randint(2**62, (_SAMPLED_PAIRS,), generator=generator, device=source)
        radius = _default_radius(x, order, starts, ends, draws.to(x.device))
    counts = _radius_count(x, labels, _checked_radius(radius))
    for key in (counts, labels):
        rows = rows[key[rows].argsort(stable=True)]
    return rows[torch.arange(len(x), device=x.device) - starts < min(budget, len(x))]


def _checked_rows(x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    x = as_points("x", x).detach()
    if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.is_complex():
        found = labels.dtype if isinstance(labels, Tensor) else type(labels).__name__
        raise TypeError(f"labels must be a tensor of integers, got {found}")
    if labels.shape != x.shape[:1]:
        raise InputError(f"labels must have shape [{len(x)}], got {list(labels.shape)}")
    if labels.device != x.device:
        raise InputError(f"x and labels must be on one device, got {x.device} and {labels.device}")
    return x, labels.long()


def _checked_radius(radius: float) -> float:
    if not isinstance(radius, (float, numbers.Real, Tensor)):  # torch 2.6 compiles no union
        raise TypeError(f"radius must be a number, got {radius!r}")
    if not radius >= 0:
        raise InputError(f"radius must be 0 or more, got {radius}")
    return float(radius)


def _classes(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows in order of label, and where the class at each position starts and ends."""
    ordered, order = labels.sort(stable=True)
    _, classes, sizes = ordered.unique_consecutive(return_inverse=True, return_counts=True)
    ends = sizes.cumsum(0)
    return order, (ends - sizes)[classes], ends[classes]


def _default_radius(x: Tensor, order: Tensor, starts: Tensor, ends: Tensor, draws: Tensor) -> float:
    """A quantile of the distances of pairs drawn evenly from those between classes."""
    others = len(x) - (ends - starts)
    if not others.any():
        return 0.0
    bounds = others.cumsum(0)
    pairs = draws % bounds[-1]
    first = torch.searchsorted(bounds, pairs, right=True)
    second = (starts[first] + pairs - bounds[first]) % len(x)
    squared = x.new_empty(_SAMPLED_PAIRS, dtype=torch.float64)
    _C.pair_distances(x, order[torch.stack([first, second], dim=1)], squared)
    # A row that is not finite is reported by the count, which comes next.
    return math.sqrt(squared.nan_to_num().kthvalue(round(_QUANTILE * _SAMPLED_PAIRS)).values)


def _radius_count(x: Tensor, labels: Tensor, radius: float) -> Tensor:
    if not x.sum().isfinite():  # one fast pass; a sum that merely overflows is cleared below
        bad = (~x.isfinite().all(dim=1)).nonzero()
        if len(bad):
            raise InputError(f"row {int(bad[0])} of x holds NaN or infinity: fill it or drop it")
    counts = labels.new_zeros(len(x))
    if len(x) > 0 and radius > 0:
        x = x.contiguous()  # a compiler may have chosen other strides
        order, _, ends = _classes(labels)
        scratch = workspace(_C.radius_count_workspace(x), x)
        squared = max(radius * radius * _JUST_UNDER, sys.float_info.min)
        _C.radius_count(x, order, ends, squared, counts, scratch)
    return counts


_radius_count_op = torch.library.custom_op("cgl_ext::radius_count", _radius_count, mutates_args=())
_radius_count_op.register_fake(lambda x, labels, radius: labels.new_empty(labels.shape))
