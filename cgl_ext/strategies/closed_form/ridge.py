"""Class-balanced ridge regression from running sums, in float64."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from cgl_ext.nn.backbone import padded

PANEL = 128  # rows of Z'Z that are stored together, from their diagonal on
STEP = 4.0  # between the ridges that are tried
USUAL_RIDGE = 2.0  # relative to a row's mean squared length
LEAST_RIDGE, MOST_RIDGE = 1e-7, 1.0  # relative to trace(Z'Z)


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
        """Add float64 rows, whose labels are columns of Y, new ones too."""
        classes = max(len(self.counts), int(labels.max()) + 1)
        self.totals, self.counts = padded(self.totals, classes), padded(self.counts, classes)
        for panel in self.gram:
            rest = z[:, -panel.shape[1] :]
            panel.addmm_(rest[:, : len(panel)].T, rest)
        present, place = labels.unique(return_inverse=True)
        self.totals[:, present] += z.T @ torch.nn.functional.one_hot(place).to(z)
        self.counts += torch.bincount(labels, minlength=classes)


class Ridge:
    """The regression on `sums`, with the ridge given relative to trace(Z'Z), or chosen.

    A class's squared error is that of its mean plus the scatter around that mean. Each mean is
    weighted as a class of average size and the scatter is left as it is. That needs no sum by
    class but Z'Y, so the result is the same however the rows were split into batches.
    """

    def __init__(self, sums: Sums, ridge: float | None) -> None:
        self.counts, self.means = sums.counts, sums.totals / sums.counts
        self.rows = float(sums.counts.sum())
        self.share = self.rows / len(sums.counts)
        width = len(self.means)
        self._upper = self.means.new_zeros(width, width)
        for panel, rows in zip(sums.gram, self._upper.split([*map(len, sums.gram)]), strict=True):
            rows[:, -panel.shape[1] :] = panel
        self._trace = float(self._upper.trace()) or 1.0
        self._upper.addmm_(self.means * (self.share - self.counts), self.means.T)
        self._diagonal = self._upper.diagonal().clone()

        # Neighbours have nearly the same row and label, which makes the likelihood too trusting.
        self.ridge = ridge or math.sqrt(self._likeliest() * USUAL_RIDGE / self.rows)
        self._factor = self._factorize(self.ridge)
        self._white_means = self._whiten(self._factor, self.means)
        self.weight = torch.linalg.solve_triangular(
            self._factor.T, self.share * self._white_means, upper=True
        )

    def left_out(self, z: Tensor, labels: Tensor) -> Tensor:
        """The scores that each of these training rows gets from the regression without it.

        Its class must have another row. Leaving a row out changes the normal equations only in the
        plane of its class's mean and its distance from that mean, so Woodbury's identity applies.
        """
        mean = self._white_means.T[labels]
        plane = torch.stack([self._whiten(self._factor, z.T).T - mean, mean], dim=1)
        products = plane @ plane.mT
        pull = 1 / (self.counts[labels] - 1)  # of one row on the others' mean
        change = torch.zeros_like(products)
        change[:, 0, 0] = self.share * pull**2 - pull - 1
        change[:, 0, 1] = change[:, 1, 0] = -self.share * pull
        system = change @ products + torch.eye(2).to(z)
        mix = torch.linalg.solve(system, z.new_ones(len(z), 2, 1)).mT
        scores = (mix @ plane)[:, 0] @ self._white_means
        scores[torch.arange(len(z)), labels] -= pull * (mix @ products)[:, 0, 0]
        return scores * self.share

    def _factorize(self, ridge: float) -> Tensor:
        self._upper.diagonal().copy_(self._diagonal + ridge * self._trace)
        return torch.linalg.cholesky(self._upper.T)  # reads only the half that is filled

    @staticmethod
    def _whiten(factor: Tensor, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(factor, columns, upper=False)

    def _likeliest(self) -> float:
        """The ridge under which the labels have the highest marginal likelihood."""

        def ridge(steps: float) -> float:
            return min(max(STEP**steps / self.rows, LEAST_RIDGE), MOST_RIDGE)

        @cache
        def cost(steps: int) -> float:
            factor = self._factorize(ridge(steps))
            explained = float(self._whiten(factor, self.share * self.means).square().sum())
            volume = (factor.diagonal().square() / (ridge(steps) * self._trace)).log().sum()
            return self.rows * math.log(max(self.rows - explained, 1e-300)) + float(volume)

        best = -2  # near where it usually ends
        while (better := min(best, best - 1, best + 1, key=cost)) != best:
            best = better
        below, above = cost(best - 1) - cost(best), cost(best + 1) - cost(best)
        return ridge(best + (below - above) / (2 * (below + above) or 1))  # a parabola's vertex
