"""Ridge regressions that are solved from sums over their rows, in float64."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from cgl_ext.nn.backbone import padded
from cgl_ext.strategies.closed_form.panels import (
    Cholesky,
    Panels,
    add_product,
    trace_of,
    zero_panels,
)

STEP = 4.0  # The ridges that are tried lie this factor apart.
USUAL_RIDGE = 2.0  # This is relative to a row's mean squared length.
LEAST_RIDGE, MOST_RIDGE = 1e-7, 1.0  # These are relative to trace(Z'Z).


@dataclass
class Sums:
    """All that a ridge regression needs of its rows Z and their one-hot labels Y."""

    gram: Panels  # This is Z'Z.
    totals: Tensor  # This is Z'Y, [width, classes].
    counts: Tensor  # This is the number of rows of each class.

    @staticmethod
    def zeros(width: int, device: torch.device) -> Sums:
        counts = torch.zeros(0, dtype=torch.float64, device=device)
        return Sums(zero_panels(width, device), counts.new_zeros(width, 0), counts)

    def add(self, z: Tensor, labels: Tensor) -> None:
        """Add rows, whose labels are columns of Y, new ones too. Products are in `z`'s dtype."""
        classes = max(len(self.counts), int(labels.max()) + 1)
        self.totals, self.counts = padded(self.totals, classes), padded(self.counts, classes)
        add_product(self.gram, z, z)
        present, place = labels.unique(return_inverse=True)
        self.totals[:, present] += z.T @ torch.nn.functional.one_hot(place).to(z)
        self.counts += torch.bincount(labels, minlength=classes)

    def gram_plus(self, left: Tensor, right: Tensor) -> Panels:
        """A new Z'Z + `left.T @ right`."""
        gram = [panel.clone() for panel in self.gram]
        add_product(gram, left, right)
        return gram


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """(gram + ridge * trace * I) weight = right, where `energy` is the targets' squared norm."""

    gram: Panels
    right: Tensor
    rows: float
    energy: float
    trace: float

    def factorize(self, ridge: float, dtype: torch.dtype = torch.float64) -> Cholesky:
        factor = Cholesky(self.gram, ridge * self.trace, dtype)
        # The rounding of float32 products can outweigh a very small ridge.
        if factor.failed and ridge < MOST_RIDGE:
            return self.factorize(ridge * STEP**2, dtype)
        return factor

    def choose_ridge(self, dtype: torch.dtype, guess: float | None = None) -> float:
        """The geometric mean of the usual ridge and the one under which the labels have the highest
        marginal likelihood. Neighbours have nearly the same row and label, which makes the
        likelihood alone too trusting. The search factorizes in `dtype`, and starts at `guess`."""

        def ridge(steps: float) -> float:
            return min(max(STEP**steps / self.rows, LEAST_RIDGE), MOST_RIDGE)

        @cache
        def cost(steps: int) -> float:
            factor = self.factorize(ridge(steps), dtype)
            white = factor.whiten(self.right.to(dtype)).double()
            unexplained = self.energy - float(white.square().sum())
            volume = (factor.diagonal.double().square() / (ridge(steps) * self.trace)).log().sum()
            return self.rows * math.log(max(unexplained, 1e-300)) + float(volume)

        best = round(math.log((guess * self.rows) ** 2 / USUAL_RIDGE, STEP)) if guess else -2
        # Where the bounds make the cost flat, a search would not know which way to go.
        least, most = (math.log(bound * self.rows, STEP) for bound in (LEAST_RIDGE, MOST_RIDGE))
        best = min(max(best, math.floor(least)), math.ceil(most))
        while (better := min(best, best - 1, best + 1, key=cost)) != best:
            best = better
        below, above = cost(best - 1) - cost(best), cost(best + 1) - cost(best)
        # The vertex is that of the parabola through the three costs.
        vertex = best + (below - above) / (2 * (below + above) or 1)
        return math.sqrt(ridge(vertex) * USUAL_RIDGE / self.rows)


class BalancedRidge:
    """The regression in which every class weighs the same, with the ridge given or chosen.

    A class's squared error is that of its mean plus the scatter around that mean. Each mean is
    weighted as a class of average size and the scatter is left as it is. That needs no sum by
    class but Z'Y, so the result is the same however the rows were split into batches.
    """

    def __init__(
        self,
        sums: Sums,
        ridge: float | None,
        dtype: torch.dtype = torch.float64,
        guess: float | None = None,
    ) -> None:
        """`dtype` is that of the search for a ridge and of `left_out`'s large product."""
        self.counts, means, self._dtype = sums.counts, (sums.totals / sums.counts).T, dtype
        rows = float(sums.counts.sum())
        self.share = rows / len(sums.counts)
        gram = sums.gram_plus(means * (self.share - self.counts)[:, None], means)
        equations = NormalEquations(
            gram, self.share * means.T, rows, rows, trace_of(sums.gram) or 1
        )
        self.ridge = ridge or equations.choose_ridge(dtype, guess)
        self._factor = equations.factorize(self.ridge)
        self._white_means = self._factor.whiten(means.T)
        self.weight = self._factor.solve_white(self.share * self._white_means)

    def left_out(self, z: Tensor, labels: Tensor) -> Tensor:
        """The scores that each of these training rows gets from the regression without it.

        Its class must have another row. Leaving a row out changes the normal equations only in the
        plane of its class's mean and its distance from that mean, so Woodbury's identity applies.
        """
        mean, white = self._white_means.T[labels], self._factor.whiten(z.T.to(self._dtype)).T
        plane = torch.stack([white - mean, mean], dim=1)
        products = plane @ plane.mT
        pull = 1 / (self.counts[labels] - 1)  # One row pulls the others' mean this much.
        change = torch.zeros_like(products)
        change[:, 0, 0] = self.share * pull**2 - pull - 1
        change[:, 0, 1] = change[:, 1, 0] = -self.share * pull
        system = change @ products + torch.eye(2).to(change)
        mix = torch.linalg.solve(system, system.new_ones(len(z), 2, 1)).mT
        scores = (mix @ plane)[:, 0] @ self._white_means
        scores[torch.arange(len(z)), labels] -= pull * (mix @ products)[:, 0, 0]
        return scores * self.share


class CentredRidge:
    """The regression with a free intercept. A row's scores, `z @ weight + offset`, say how far it
    moves each class's share from that among all rows."""

    def __init__(self, sums: Sums, ridge: float | None = None) -> None:
        self._rows = float(sums.counts.sum())
        self._mean, self._shares = sums.totals.sum(1) / self._rows, sums.counts / self._rows
        gram = sums.gram_plus(-self._rows * self._mean[None], self._mean[None])
        right = sums.totals - self._mean.outer(sums.counts)
        energy = self._rows * (1 - float(self._shares.square().sum()))
        equations = NormalEquations(gram, right, self._rows, energy, trace_of(sums.gram) or 1)
        self._factor = equations.factorize(ridge or equations.choose_ridge(torch.float64))
        self.weight = self._factor.solve_white(self._factor.whiten(right))
        self.offset = -self._mean @ self.weight

    def left_out(self, z: Tensor, labels: Tensor) -> Tensor:
        """The scores that each of these training rows gets from the regression without it."""
        z = z - self._mean.to(z)
        others = max(self._rows - 1, 1)
        leverage = self._factor.whiten(z.T).square_().sum(0)[:, None] + 1 / self._rows
        targets = torch.nn.functional.one_hot(labels, len(self._shares)) - self._shares.to(z)
        errors = (targets - z @ self.weight.to(z)) / (1 - leverage).clamp_(min=1e-4)
        # Without the row its class has a smaller share. That must not count against the expert.
        return targets * (1 + 1 / others) - errors
