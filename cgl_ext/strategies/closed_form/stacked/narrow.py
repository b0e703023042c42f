"""The experts on narrow columns, the degree and the neighbours' labels: exact ridge regressions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.strategies.closed_form.random_features import normal_matrix
from cgl_ext.strategies.closed_form.ridge import CentredRidge, Sums
from cgl_ext.strategies.closed_form.stacked.draws import scrambled
from cgl_ext.strategies.closed_form.stacked.folds import Folds
from cgl_ext.strategies.closed_form.stacked.neighbours import (
    Hops,
    chance_of_return,
    label_shares,
)

ROWS = 2048  # This many nodes' rows are made at once.
FEW_COLUMNS = 32  # Only so few are also summed over two hops, which costs two aggregations.
FEWEST_UNITS, MOST_UNITS, LABELS_A_UNIT = 256, 1024, 8
LEAST_DEVIATION, CLIP = 0.02, 4
CELLS = 32  # Ranks are looked up in a table with this many cells to a standard deviation.
PILOTS, PILOT_UNITS, FEWEST_PILOT_ROWS, PILOT_ROWS = 3, 256, 400, 4096
USUAL_WEIGHTS = (0.0, 1.5, 0.7)
LEAST_RELEVANCE, INPUTS = 0.02, 4  # A random feature reads about this many columns.


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns nodes' rows into standard scores, ranks, and random ReLU features of the ranks."""

    mean: Tensor
    deviation: Tensor
    ranks: Tensor  # [columns, cells]: the rank of each cell, with mean 0 and deviation about 1.
    relevance: Tensor  # The random features read each column in proportion to this.
    units: int
    seed: int

    @staticmethod
    def measure(rows: Tensor, units: int, seed: int) -> Encoder:
        """The encoder for a sample of rows, to which all columns are equally relevant."""
        mean = rows.mean(0)
        deviation = (rows - mean).square_().mean(0).sqrt_().clamp_(min=LEAST_DEVIATION)
        blank = rows.new_empty(len(mean), 2 * CLIP * CELLS + 1)
        encoder = Encoder(mean, deviation, blank, torch.ones_like(mean), units, seed)
        cells = encoder._cells(encoder.standard(rows)).flatten()
        shares = cells.bincount(minlength=blank.numel()).view(blank.shape) / len(rows)
        return replace(encoder, ranks=(shares.cumsum(1) - shares / 2 - 0.5) * 12**0.5)

    def standard(self, rows: Tensor) -> Tensor:
        return (rows - self.mean).div_(self.deviation).clamp_(-CLIP, CLIP)

    def ranked(self, standard: Tensor) -> Tensor:
        cells = self._cells(standard)
        return self.ranks.flatten().index_select(0, cells.flatten()).view(cells.shape)

    def hidden(self, ranked: Tensor) -> Tensor:
        return torch.addmm(self._drawn[0], ranked, self._drawn[1:]).relu_()

    def refined(self, ranked: Tensor, labels: Tensor) -> Encoder:
        """The encoder whose relevance is how much a small pilot regression leans on each column.

        Random features of many columns would otherwise drown the few that interact.
        """
        pilot = replace(self, units=PILOT_UNITS)
        z, sums = pilot.hidden(ranked), Sums.zeros(PILOT_UNITS, ranked.device)
        sums.add(z, labels)
        weight = CentredRidge(sums, 1 / len(z)).weight.float()
        slopes = z.sign_().mul_(weight.T[labels]) @ pilot._drawn[1:].T
        slope = slopes.square_().mean(0).add_(1e-30)
        return replace(self, relevance=slope / slope.mean() + LEAST_RELEVANCE)

    def _cells(self, standard: Tensor) -> Tensor:
        """Each value's place in the flattened table of ranks."""
        columns, cells = self.ranks.shape
        middles = torch.arange(columns, dtype=torch.int32, device=standard.device) * cells
        return (standard * CELLS).round_().int().add_(middles + CLIP * CELLS)

    @cached_property
    def _drawn(self) -> Tensor:
        """The units' biases, then each column's weights."""
        drawn = normal_matrix(self.seed, len(self.mean) + 1, self.units).to(self.mean)
        bias, weights = drawn[0], drawn[1:]
        # Each weight fades in with its column's chance, so that small changes stay small.
        places = torch.arange(weights.numel(), device=drawn.device).view(weights.shape)
        chance = INPUTS * self.relevance[:, None] / self.relevance.sum()
        weights *= (2 - scrambled(places, self.seed) / 2**61 / chance).clamp_(0, 1)
        weights /= weights.norm(dim=0).clamp_(min=0.3)
        bias *= 0.5
        return drawn


class NarrowExperts:
    """Three regressions: on the neighbours' labels alone, on a node's whole row, and on random
    ReLU features of that row. The row holds the shares of each class at one and two hops, and the
    node's columns and measures of its degree, with their means at one and two hops."""

    def __init__(self, hops: Hops, x: Tensor, one_hot: Tensor, seed: int) -> None:
        graph = hops.graph
        degree, returns = graph.degree().float()[:, None], chance_of_return(graph)
        pull = gcn_aggregate(torch.ones_like(degree), graph, self_loops=False)
        degrees = torch.cat([degree, degree * returns, pull, returns], dim=1).log1p_()
        self._blocks = label_shares(hops, one_hot, returns)
        for own in (degrees, x) if x.shape[1] else (degrees,):
            self._blocks += [hops.wanted(own), *hops.means(own)]
            if own.shape[1] <= FEW_COLUMNS:
                self._blocks.append(gcn_aggregate(gcn_aggregate(own, graph), hops.last))
        self._seed = seed

    def fit(self, folds: Folds, sample: Tensor) -> tuple[dict[str, Any], list[Tensor]]:
        """The weights, and each expert's scores for the held-out nodes."""
        encoder = self._encoder(folds, sample)
        sums: list[Sums] = []
        for nodes, labels in zip(folds.nodes.split(ROWS), folds.labels.split(ROWS), strict=True):
            views = self._views(encoder, nodes)
            sums = sums or [Sums.zeros(z.shape[1], z.device) for z in views]
            for total, z in zip(sums, views, strict=True):
                total.add(z, labels)
        fits = [CentredRidge(total) for total in sums]

        held = (part[folds.held].split(ROWS) for part in (folds.nodes, folds.labels))
        slabs = [
            [fit.left_out(z, y) for fit, z in zip(fits, self._views(encoder, nodes), strict=True)]
            for nodes, y in zip(*held, strict=True)
        ]
        weights = {
            "encoder": dict(vars(replace(encoder))),
            "ridges": [[fit.weight.float(), fit.offset.float()] for fit in fits],
        }
        return weights, [torch.cat(parts) for parts in zip(*slabs, strict=True)]

    def scores(self, weights: dict[str, Any]) -> list[Tensor]:
        nodes = torch.arange(len(self._blocks[0]), device=self._blocks[0].device)
        encoder, ridges = Encoder(**weights["encoder"]), weights["ridges"]
        out = [offset.repeat(len(nodes), 1) for _, offset in ridges]
        for start in range(0, len(nodes), ROWS):
            views = self._views(encoder, nodes[start : start + ROWS])
            for scores, z, (weight, _) in zip(out, views, ridges, strict=True):
                scores[start : start + ROWS].addmm_(z, weight)
        return out

    def _encoder(self, folds: Folds, sample: Tensor) -> Encoder:
        units = len(folds.nodes) // LABELS_A_UNIT // 128 * 128
        units = min(max(units, FEWEST_UNITS), MOST_UNITS)
        encoder = Encoder.measure(self._rows(sample), units, self._seed)
        if len(folds.nodes) >= FEWEST_PILOT_ROWS:
            # The last labels are the least likely to be held out.
            nodes, labels = folds.nodes[-PILOT_ROWS:], folds.labels[-PILOT_ROWS:]
            ranked = encoder.ranked(encoder.standard(self._rows(nodes)))
            for _ in range(PILOTS):
                encoder = encoder.refined(ranked, labels)
        return encoder

    def _rows(self, nodes: Tensor) -> Tensor:
        return torch.cat([block.index_select(0, nodes) for block in self._blocks], dim=1)

    def _views(self, encoder: Encoder, nodes: Tensor) -> list[Tensor]:
        """What each of the three experts reads of these nodes."""
        rows, classes = self._rows(nodes), self._blocks[0].shape[1]
        shares = rows[:, : 2 * classes].unflatten(1, (2, classes))
        shares = (shares / shares.sum(2, keepdim=True).clamp_(min=1e-12)).flatten(1)
        standard = encoder.standard(rows)
        return [shares, standard, encoder.hidden(encoder.ranked(standard))]
