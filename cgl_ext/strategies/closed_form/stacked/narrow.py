"""The experts on narrow columns, the degree and the neighbours' labels: exact ridge regressions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cgl_ext.graph import Graph
from cgl_ext.strategies.closed_form.random_features import normal_matrix
from cgl_ext.strategies.closed_form.ridge import CentredRidge, Sums
from cgl_ext.strategies.closed_form.stacked.draws import Folds
from cgl_ext.strategies.closed_form.stacked.neighbours import label_shares, neighbours_mean

ROWS = 2048  # This many nodes' rows are made at once.
FEWEST_UNITS, MOST_UNITS, LABELS_A_UNIT = 256, 1024, 8
LEAST_DEVIATION, CLIP = 0.02, 4.0
PRIOR = (1.0, 1.0, 1.0)


class NarrowExperts:
    """Three regressions: on the neighbours' labels alone, on a node's whole row, and on random
    ReLU features of that row. The row holds the node's columns and degree, their means at one and
    two hops, and the shares of each class there."""

    def __init__(self, graph: Graph, x: Tensor, one_hot: Tensor, seed: int) -> None:
        degree = graph.degree().float().log1p_()[:, None]
        self._blocks = [*label_shares(graph, one_hot)]
        for own in (degree, x) if x.shape[1] else (degree,):
            near = neighbours_mean(own, graph)
            self._blocks += [own, near, neighbours_mean(near, graph)]
        self._seed = seed

    def fit(self, folds: Folds, sample: Tensor) -> tuple[dict[str, Any], list[Tensor]]:
        """The weights, and each expert's scores for the held-out nodes."""
        rows = self._rows(sample)
        mean = rows.mean(0)
        deviation = rows.sub_(mean).square_().mean(0).sqrt_().clamp_(min=LEAST_DEVIATION)
        units = min(max(len(folds.nodes) // LABELS_A_UNIT // 128 * 128, FEWEST_UNITS), MOST_UNITS)
        weights = {"mean": mean, "deviation": deviation, "units": units}
        views = self._views(weights)

        sums: list[Sums] = []
        for nodes, labels in zip(folds.nodes.split(ROWS), folds.labels.split(ROWS), strict=True):
            zs = views(nodes)
            sums = sums or [Sums.zeros(z.shape[1], z.device) for z in zs]
            for total, z in zip(sums, zs, strict=True):
                total.add(z, labels)
        fits = [CentredRidge(total) for total in sums]
        weights["ridges"] = [[fit.weight.float(), fit.offset.float()] for fit in fits]

        held = (part[folds.held].split(ROWS) for part in (folds.nodes, folds.labels))
        slabs = [
            [fit.left_out(z, labels) for fit, z in zip(fits, views(nodes), strict=True)]
            for nodes, labels in zip(*held, strict=True)
        ]
        return weights, [torch.cat(parts) for parts in zip(*slabs, strict=True)]

    def scores(self, weights: dict[str, Any], nodes: Tensor) -> list[Tensor]:
        views, ridges = self._views(weights), weights["ridges"]
        out = [offset.repeat(len(nodes), 1) for _, offset in ridges]
        for start in range(0, len(nodes), ROWS):
            part = slice(start, start + ROWS)
            for scores, z, (weight, _) in zip(out, views(nodes[part]), ridges, strict=True):
                scores[part].addmm_(z, weight)
        return out

    def _rows(self, nodes: Tensor) -> Tensor:
        return torch.cat([block.index_select(0, nodes) for block in self._blocks], dim=1)

    def _views(self, weights: dict[str, Any]) -> Callable[[Tensor], list[Tensor]]:
        """The function from nodes to what each of the three experts reads of them."""
        mean, deviation, classes = weights["mean"], weights["deviation"], self._blocks[0].shape[1]
        drawn = normal_matrix(self._seed, len(mean) + 1, weights["units"]).to(mean)
        bias, projection = drawn[0], drawn[1:]

        def views(nodes: Tensor) -> list[Tensor]:
            rows = self._rows(nodes)
            shares = rows[:, : 2 * classes].unflatten(1, (2, classes))
            shares = (shares / shares.sum(2, keepdim=True).clamp_(min=1e-12)).flatten(1)
            rows.sub_(mean).div_(deviation).clamp_(-CLIP, CLIP)
            return [shares, rows, torch.addmm(bias, rows, projection).relu_()]

        return views
