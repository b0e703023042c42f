"""What the narrow experts read of a node's row: standard scores, and random features of ranks."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from cgl_ext.strategies.closed_form.randomness import normal_matrix, scrambled
from cgl_ext.strategies.closed_form.ridge import CentredRidge, Sums

LEAST_DEVIATION, CLIP = 0.02, 4
CELLS = 32  # Ranks are looked up in a table with this many cells to a standard deviation.
INPUTS, LEAST_RELEVANCE = 4, 0.02  # A random feature reads about this many columns.
PILOTS, PILOT_UNITS, FEWEST_PILOT_ROWS, MOST_PILOT_ROWS = 4, 256, 200, 2048


@dataclass(frozen=True, eq=False)
class Scales:
    """Each column's distribution in a sample of rows."""

    mean: Tensor
    deviation: Tensor
    ranks: Tensor  # This is each cell's rank, [columns, cells], with mean 0 and deviation about 1.

    @staticmethod
    def measure(rows: Tensor) -> Scales:
        mean = rows.mean(0)
        deviation = (rows - mean).square_().mean(0).sqrt_().clamp_(min=LEAST_DEVIATION)
        blank = Scales(mean, deviation, rows.new_empty(len(mean), 2 * CLIP * CELLS + 1))
        cells = blank._cells(blank.standard(rows)).flatten()
        shares = cells.bincount(minlength=blank.ranks.numel()).view_as(blank.ranks).to(rows)
        shares /= len(rows)
        return replace(blank, ranks=(shares.cumsum(1) - shares / 2 - 0.5) * 12**0.5)

    def standard(self, rows: Tensor) -> Tensor:
        return (rows - self.mean).div_(self.deviation).clamp_(-CLIP, CLIP)

    def ranked(self, standard: Tensor) -> Tensor:
        cells = self._cells(standard)
        return self.ranks.flatten().index_select(0, cells.flatten()).view(cells.shape)

    def _cells(self, standard: Tensor) -> Tensor:
        """Each value's place in the flattened table of ranks."""
        columns, cells = self.ranks.shape
        starts = torch.arange(columns, dtype=torch.int32, device=standard.device) * cells
        return (standard * CELLS).round_().int().add_(starts + CLIP * CELLS)


@dataclass(frozen=True, eq=False)
class RandomUnits:
    """ReLU units that each read a few random columns, drawn in proportion to their relevance."""

    relevance: Tensor
    width: int
    seed: int

    def piloted(self, ranked: Tensor, labels: Tensor) -> RandomUnits:
        """Units whose relevance is how much small pilot regressions on these rows lean on each
        column. Among many columns, the few that interact would otherwise seldom meet in a unit."""
        relevance = self.relevance
        for _ in range(PILOTS if len(labels) >= FEWEST_PILOT_ROWS else 0):
            pilot = RandomUnits(relevance, PILOT_UNITS, self.seed)
            z, sums = pilot(ranked), Sums.zeros(PILOT_UNITS, ranked.device)
            sums.add(z, labels)
            weight = CentredRidge(sums, 1 / len(z)).weight.float()
            # These are the derivatives of each row's score for its own class, by column.
            slopes = z.sign_().mul_(weight.T[labels]) @ pilot._drawn[1:].T
            energy = slopes.square_().mean(0).add_(1e-30)
            relevance = energy / energy.mean() + LEAST_RELEVANCE
        return replace(self, relevance=relevance)

    def __call__(self, ranked: Tensor) -> Tensor:
        return torch.addmm(self._drawn[0], ranked, self._drawn[1:]).relu_()

    @cached_property
    def _drawn(self) -> Tensor:
        """The units' biases, then each column's weights."""
        drawn = normal_matrix(self.seed, len(self.relevance) + 1, self.width).to(self.relevance)
        bias, weights = drawn[0], drawn[1:]
        places = torch.arange(weights.numel(), device=drawn.device).view(weights.shape)
        chance = INPUTS * self.relevance[:, None] / self.relevance.sum()
        # Each weight fades in with its column's chance, so that small changes stay small.
        weights *= (2 - scrambled(places, self.seed) / 2**61 / chance).clamp_(0, 1)
        weights /= weights.norm(dim=0).clamp_(min=0.3)
        bias /= 2
        return drawn
