"""Ridge regressions that are solved from sums over their rows, in float64."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from cgl_ext.nn.backbone import padded

PANEL = 128  # This many rows of Z'Z are stored together, from their diagonal on.
STEP = 4.0  # The ridges that are tried lie this factor apart.
USUAL_RIDGE = 2.0  # This is relative to a row's mean squared length.
LEAST_RIDGE, MOST_RIDGE = 1e-7, 1.0  # These are relative to trace(Z'Z).


@dataclass
class Sums:
    """All that a ridge regression needs of its rows Z and their one-hot labels Y."""

    gram: list[Tensor]  # the upper half of Z'Z
    totals: Tensor  # Z'Y, [width, classes]
    counts: Tensor  # [classes]

    @staticmethod
    def zeros(width: int, device: torch.device) -> Sums:
        counts = torch.zeros(0, dtype=torch.float64, device=device)
        gram = [counts.new_zeros(min(PANEL, rest), rest) for rest in range(width, 0, -PANEL)]
        return Sums(gram, counts.new_zeros(width, 0), counts)

    def add(self, z: Tensor, labels: Tensor) -> None:
        """Add rows, whose labels are columns of Y, new ones too. Products are in `z`'s dtype."""
        classes = max(len(self.counts), int(labels.max()) + 1)
        self.totals, self.counts = padded(self.totals, classes), padded(self.counts, classes)
        for panel in self.gram:
            rest = z[:, -panel.shape[1] :]
            panel += rest[:, : len(panel)].T @ rest
        present, place = labels.unique(return_inverse=True)
        self.totals[:, present] += z.T @ torch.nn.functional.one_hot(place).to(z)
        self.counts += torch.bincount(labels, minlength=classes)

    def upper(self) -> Tensor:
        """A new square matrix whose upper half is that of Z'Z."""
        upper = self.totals.new_zeros(len(self.totals), len(self.totals))
        for panel, rows in zip(self.gram, upper.split([*map(len, self.gram)]), strict=True):
            rows[:, -panel.shape[1] :] = panel
        return upper


class NormalEquations:
    """Solves (G + ridge * trace * I) weight = `right`, for the G whose upper half is `upper`.

    `energy` is the squared norm of the targets of the `rows`. Without a `ridge`, one is chosen.
    """

    def __init__(
        self,
        upper: Tensor,
        right: Tensor,
        rows: float,
        energy: float,
        trace: float,
        ridge: float | None = None,
    ) -> None:
        self._upper, self._diagonal = upper, upper.diagonal().clone()
        self._right, self._rows, self._energy, self._trace = right, rows, energy, trace or 1.0
        # Neighbours have nearly the same row and label, which makes the likelihood too trusting.
        self.ridge = ridge or math.sqrt(self._likeliest() * USUAL_RIDGE / rows)
        self.factor = self._factorize(self.ridge)
        self.white_right = whiten(self.factor, right)
        self.weight = torch.linalg.solve_triangular(self.factor.T, self.white_right, upper=True)

    def _factorize(self, ridge: float) -> Tensor:
        self._upper.diagonal().copy_(self._diagonal + ridge * self._trace)
        factor, failed = torch.linalg.cholesky_ex(self._upper.T)  # It reads only the filled half.
        # The rounding of float32 products can outweigh a very small ridge.
        if failed and ridge < MOST_RIDGE:
            return self._factorize(ridge * STEP**2)
        return factor

    def _likeliest(self) -> float:
        """The ridge under which the labels have the highest marginal likelihood."""

        def ridge(steps: float) -> float:
            return min(max(STEP**steps / self._rows, LEAST_RIDGE), MOST_RIDGE)

        @cache
        def cost(steps: int) -> float:
            factor = self._factorize(ridge(steps))
            unexplained = self._energy - float(whiten(factor, self._right).square().sum())
            volume = (factor.diagonal().square() / (ridge(steps) * self._trace)).log().sum()
            return self._rows * math.log(max(unexplained, 1e-300)) + float(volume)

        best = -2  # The search usually ends near here.
        while (better := min(best, best - 1, best + 1, key=cost)) != best:
            best = better
        below, above = cost(best - 1) - cost(best), cost(best + 1) - cost(best)
        return ridge(best + (below - above) / (2 * (below + above) or 1))  # a parabola's vertex


def whiten(factor: Tensor, columns: Tensor) -> Tensor:
    """The inverse of the lower triangular `factor`, times `columns`."""
    return torch.linalg.solve_triangular(factor.to(columns.dtype), columns, upper=False)


class BalancedRidge:
    """The regression in which every class weighs the same, with the ridge given or chosen.

    A class's squared error is that of its mean plus the scatter around that mean. Each mean is
    weighted as a class of average size and the scatter is left as it is. That needs no sum by
    class but Z'Y, so the result is the same however the rows were split into batches.
    """

    def __init__(self, sums: Sums, ridge: float | None) -> None:
        self.counts, means = sums.counts, sums.totals / sums.counts
        rows = float(sums.counts.sum())
        self.share = rows / len(sums.counts)
        upper = sums.upper()
        trace = float(upper.trace())
        upper.addmm_(means * (self.share - self.counts), means.T)
        self._solved = NormalEquations(upper, self.share * means, rows, rows, trace, ridge)
        self.ridge, self.weight = self._solved.ridge, self._solved.weight

    def left_out(self, z: Tensor, labels: Tensor) -> Tensor:
        """The scores that each of these training rows gets from the regression without it.

        Its class must have another row. Leaving a row out changes the normal equations only in the
        plane of its class's mean and its distance from that mean, so Woodbury's identity applies.
        """
        white_means = self._solved.white_right / self.share
        mean = white_means.T[labels]
        plane = torch.stack([whiten(self._solved.factor, z.T).T - mean, mean], dim=1)
        products = plane @ plane.mT
        pull = 1 / (self.counts[labels] - 1)  # of one row on the others' mean
        change = torch.zeros_like(products)
        change[:, 0, 0] = self.share * pull**2 - pull - 1
        change[:, 0, 1] = change[:, 1, 0] = -self.share * pull
        system = change @ products + torch.eye(2).to(z)
        mix = torch.linalg.solve(system, z.new_ones(len(z), 2, 1)).mT
        scores = (mix @ plane)[:, 0] @ white_means
        scores[torch.arange(len(z)), labels] -= pull * (mix @ products)[:, 0, 0]
        return scores * self.share


class CentredRidge:
    """The regression with a free intercept. A row's scores, `z @ weight + offset`, say how far it
    moves each class's share from that among all rows."""

    def __init__(self, sums: Sums, ridge: float | None = None) -> None:
        self._rows = float(sums.counts.sum())
        self._mean, self._shares = sums.totals.sum(1) / self._rows, sums.counts / self._rows
        upper = sums.upper()
        trace = float(upper.trace())
        upper.addr_(self._mean, self._mean, alpha=-self._rows)
        right = sums.totals - self._mean.outer(sums.counts)
        energy = self._rows * (1 - float(self._shares.square().sum()))
        self._solved = NormalEquations(upper, right, self._rows, energy, trace, ridge)
        self.weight = self._solved.weight
        self.offset = -self._mean @ self.weight

    def left_out(self, z: Tensor, labels: Tensor) -> Tensor:
        """The scores that each of these training rows gets from the regression without it."""
        z = z - self._mean.to(z)
        others = max(self._rows - 1, 1)
        leverage = whiten(self._solved.factor, z.T).square_().sum(0)[:, None] + 1 / self._rows
        targets = torch.nn.functional.one_hot(labels, len(self._shares)) - self._shares.to(z)
        errors = (targets - z @ self.weight.to(z)) / (1 - leverage).clamp_(min=1e-4)
        # Without the row its class has a smaller share. That must not count against the expert.
        return targets * (1 + 1 / others) - errors
