"""Feature columns brought to one scale, whatever their units."""

import torch
from torch import Tensor, nn

from cgl_ext.features.sparse import SparseRows
from cgl_ext.features.store import FeatureStore

SAMPLE = 1024  # The centres are taken from this many nodes.
LINEAR = 4.0  # Scaled values are compressed beyond this.
SLAB = 2**22  # This many elements of dense rows are measured at once.


class ColumnScaler(nn.Module):
    """Subtracts each column's centre, divides by its spread, and compresses what is still large.

    The centre is the median, or 0 for an indicator. The spread is the geometric mean distance from
    it, over the values that differ from it. So indicators stay as they are, sparse columns stay
    sparse, and an outlier moves neither figure. A column that has not varied yet maps to 0 under
    any spread, which is why its spread can be set later without changing an earlier row.
    """

    centre: Tensor
    spread: Tensor  # It is 0 until the column varies.

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.zeros(features))

    def reset(self, features: FeatureStore) -> None:
        """Take the centres from all nodes, and forget the spreads."""
        rows = features.sparse(evenly(len(features), SAMPLE, features.device))
        filled = torch.bincount(rows.columns, minlength=rows.width) * 2 >= len(rows)
        kept = filled[rows.columns]
        row = torch.repeat_interleave(rows.offsets.diff())[kept]
        table = rows.values.new_zeros(int(filled.sum()), len(rows))
        table[(filled.cumsum(0) - 1)[rows.columns[kept]], row] = rows.values[kept]
        median = table.sort().values[:, (len(rows) - 1) // 2]
        zero = table == 0
        indicator = zero.any(1) & (zero | (table == median[:, None])).all(1)
        self.centre.zero_()[filled] = median.masked_fill(indicator, 0)
        self.spread.zero_()

    def measure(self, features: FeatureStore, start: int) -> None:
        """Set the spread of each column that first varies among the nodes from `start` on."""
        unset = self.spread == 0
        if start == len(features) or not unset.any():
            return
        nodes = torch.arange(start, len(features), device=features.device)
        centre = self.centre.double()
        if features.is_sparse:
            logs, counts = _sparse_distances(features.sparse(nodes), centre)
        else:
            logs, counts = centre.new_zeros(2, len(centre))
            for part in nodes.split(max(1, SLAB // features.width)):
                distance = (features.dense(part) - centre).abs_()
                counts += distance.count_nonzero(0)
                logs += _log(distance).sum(0)
        found = (logs / counts).exp().to(self.spread.dtype)
        self.spread.copy_(torch.where(unset & (counts > 0), found, self.spread))

    def forward(self, values: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        """Scale dense rows, or single values that lie in `columns`."""
        spread = self.spread.masked_fill(self.spread == 0, torch.inf)
        return compressed((values - self.centre[columns]).div_(spread[columns]))

    def sparse(self, rows: SparseRows) -> tuple[Tensor, Tensor]:
        """Scaled sparse rows, as a row common to all and what each stored value adds to it."""
        common = self(torch.zeros_like(self.centre))
        return common, self(rows.values, rows.columns).sub_(common[rows.columns])

    def typical_norm(self, features: FeatureStore) -> Tensor:
        """The root mean square length of a scaled row."""
        rows = features.sparse(evenly(len(features), SAMPLE, features.device))
        common, added = (part.double() for part in self.sparse(rows))
        change = added * (added + 2 * common[rows.columns])
        return (common.square().sum() + change.sum() / len(rows)).clamp(min=0).sqrt()


def compressed(scaled: Tensor) -> Tensor:
    """Make values beyond ±4 grow only logarithmically and gaps 0, in place."""
    excess = scaled.nan_to_num_().abs().sub_(LINEAR).relu_().log1p_().copysign_(scaled)
    return scaled.clamp_(-LINEAR, LINEAR).add_(excess)


def sums_by_column(rows: SparseRows, values: Tensor) -> Tensor:
    """Add up a value for each stored entry. It runs on the CPU, where the order is fixed."""
    return torch.bincount(rows.columns.cpu(), values.cpu(), rows.width).to(values)


def evenly(count: int, most: int, device: torch.device) -> Tensor:
    """At most `most` indices, spread evenly over `range(count)`."""
    most = min(most, count)
    return torch.arange(most, device=device) * count // max(most, 1)


def _log(distance: Tensor) -> Tensor:
    return distance.masked_fill(distance == 0, 1).log_()


def _sparse_distances(rows: SparseRows, centre: Tensor) -> tuple[Tensor, Tensor]:
    """For each column, the sum of the logs of the non-zero distances, and their number."""
    distance = (rows.values - centre[rows.columns]).abs_()
    zeros = len(rows) - torch.bincount(rows.columns, minlength=rows.width)
    logs = sums_by_column(rows, _log(distance)) + zeros * _log(centre.abs())
    return logs, sums_by_column(rows, distance.sign()) + zeros * (centre != 0)
