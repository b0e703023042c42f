"""The experts on narrow columns, the degree and the neighbours' labels: exact ridge regressions."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.strategies.closed_form.ridge import CentredRidge, Sums
from cgl_ext.strategies.closed_form.stacked.encoders import MOST_PILOT_ROWS, RandomUnits, Scales
from cgl_ext.strategies.closed_form.stacked.folds import Folds
from cgl_ext.strategies.closed_form.stacked.neighbours import Hops, chance_of_return, label_shares

ROWS = 2048  # This many nodes' rows are made at once.
FEW_COLUMNS = 32  # Only so few are also summed over two hops, which costs two aggregations.
FEWEST_UNITS, MOST_UNITS, LABELS_A_UNIT = 256, 640, 12
DEGREES = 16  # A row has this many columns that come from the degrees.
# A few labelled nodes differ in degree and in labelled neighbours by chance alone. With this many
# labels those columns count half as much as the node's own.
HALF_TRUST = 100


class NarrowExperts:
    """Three experts: a regression on the neighbours' labels alone, one on a node's whole row, and
    the mean of two on random features of that row.

    The row holds the shares of each class at one and two hops, and four measures of the node's
    degree and its columns, each with its means at one and two hops. Each half of the labels
    pilots one set of random features, and gets its held-out scores from the other set.
    """

    def __init__(self, hops: Hops, x: Tensor, one_hot: Tensor) -> None:
        graph = hops.graph
        degree, returns = graph.degree().float()[:, None], chance_of_return(graph)
        pull = gcn_aggregate(torch.ones_like(degree), graph, self_loops=False)
        degrees = torch.cat([degree, degree * returns, pull, returns], dim=1).log1p_()
        self._blocks = label_shares(hops, one_hot, returns)
        for own in (degrees, x) if x.shape[1] else (degrees,):
            self._blocks += [hops.wanted(own), *hops.means(own)]
            if own.shape[1] <= FEW_COLUMNS:
                self._blocks.append(gcn_aggregate(gcn_aggregate(own, graph), hops.last))

    def fit(self, folds: Folds, sample: Tensor, seed: int) -> tuple[dict[str, Any], list[Tensor]]:
        """The weights, and each expert's scores for the held-out nodes."""
        nodes, labels, half = folds.nodes, folds.labels, len(folds.nodes) // 2
        scales = Scales.measure(self._rows(sample))
        width = min(max(len(nodes) // LABELS_A_UNIT // 128 * 128, FEWEST_UNITS), MOST_UNITS)
        trust = torch.ones_like(scales.mean)
        trust[: 2 * folds.classes + DEGREES] = len(nodes) / (len(nodes) + HALF_TRUST)
        units: list[RandomUnits] = []
        count = min(half, MOST_PILOT_ROWS)
        for part in (slice(len(nodes) - count, None), slice(count)):
            ranked = scales.ranked(scales.standard(self._rows(nodes[part])))
            plain = RandomUnits(trust.square(), width, seed % 2**62 + len(units))
            units.append(plain.piloted(ranked, labels[part]))

        sums: list[Sums] = []
        for part, views in self._slabs(nodes, scales, trust, units):
            sums = sums or [Sums.zeros(z.shape[1], z.device) for z in views]
            for total, z in zip(sums, views, strict=True):
                total.add(z, labels[part])
        fits = [CentredRidge(total) for total in sums]

        held_out = []
        halves = (part[folds.held].tensor_split([half]) for part in (nodes, labels))
        for which, (some, y) in enumerate(zip(*halves, strict=True)):
            for part, views in self._slabs(some, scales, trust, [units[which]]):
                pairs = zip([*fits[:2], fits[2 + which]], views, strict=True)
                held_out.append(torch.stack([fit.left_out(z, y[part]) for fit, z in pairs]))
        weights = {
            "scales": vars(scales),
            "trust": trust,
            "units": [[unit.relevance, unit.width, unit.seed] for unit in units],
            "ridges": [[fit.weight.float(), fit.offset.float()] for fit in fits],
        }
        return weights, [*torch.cat(held_out, dim=1)]

    def scores(self, weights: dict[str, Any]) -> list[Tensor]:
        nodes = torch.arange(len(self._blocks[0]), device=self._blocks[0].device)
        units, ridges = [RandomUnits(*unit) for unit in weights["units"]], weights["ridges"]
        scales = Scales(**weights["scales"])
        out = [torch.empty_like(self._blocks[0]) for _ in range(3)]
        for part, views in self._slabs(nodes, scales, weights["trust"], units):
            pairs = zip(views, ridges, strict=True)
            shares, row, first, second = (torch.addmm(b, z, weight) for z, (weight, b) in pairs)
            out[0][part], out[1][part], out[2][part] = shares, row, (first + second) / 2
        return out

    def _rows(self, nodes: Tensor) -> Tensor:
        return torch.cat([block.index_select(0, nodes) for block in self._blocks], dim=1)

    def _slabs(
        self, nodes: Tensor, scales: Scales, trust: Tensor, units: list[RandomUnits]
    ) -> Iterator[tuple[slice, list[Tensor]]]:
        """Some places in `nodes` at a time, and what each regression reads of those nodes."""
        columns = 2 * self._blocks[0].shape[1]
        for start in range(0, len(nodes), ROWS):
            rows = self._rows(nodes[start : start + ROWS])
            shares = rows[:, :columns].unflatten(1, (2, -1))
            shares = (shares / shares.sum(2, keepdim=True).clamp_(min=1e-12)).flatten(1)
            standard = scales.standard(rows)
            ranked = scales.ranked(standard)
            standard *= trust
            yield slice(start, start + ROWS), [shares, standard, *(unit(ranked) for unit in units)]
