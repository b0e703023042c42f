"""All the experts together, on one present."""

from typing import Any

import torch
from torch import Tensor

from cgl_ext.strategies.closed_form.present import Present
from cgl_ext.strategies.closed_form.stacked import narrow, wide
from cgl_ext.strategies.closed_form.stacked.columns import (
    NarrowColumns,
    Table,
    WideColumns,
    sort_columns,
)
from cgl_ext.strategies.closed_form.stacked.draws import Folds
from cgl_ext.strategies.closed_form.stacked.neighbours import (
    propagation_held_out,
    propagation_scores,
)

SAMPLE = 2**13  # The columns' scales come from this many nodes.
PRIOR = (1.0, 0.5)


class Experts:
    """The experts' inputs on today's graph, and their `weights`, which may be older.

    `labels` takes the place of `present.labels`.
    """

    def __init__(self, present: Present, labels: Tensor, weights: dict[str, Any]) -> None:
        self.weights, self._graph = weights, present.graph
        table = Table(present.features)
        self._one_hot = (labels[:, None] == torch.arange(present.classes).to(labels)).float()
        x = NarrowColumns(**weights["narrow_columns"]).encode(table, table.nodes)
        self._narrow = narrow.NarrowExperts(self._graph, x, self._one_hot, present.seed)
        self._wide = None
        if "wide_columns" in weights:
            columns = WideColumns(**weights["wide_columns"])
            rows = columns.encode(table.sparse(columns.columns))
            self._wide = wide.WideExperts(self._graph, rows, columns.columns, present.seed)

    @staticmethod
    def fitted(
        present: Present, labels: Tensor, folds: Folds, draws: Tensor
    ) -> tuple[Experts, Tensor]:
        """The experts fitted anew, and their held-out scores `[nodes, classes, experts]`."""
        table, nodes = Table(present.features), int((~present.removed).sum())
        sample = draws.topk(min(SAMPLE, nodes), largest=False).indices
        narrow_ids, wide_ids = sort_columns(table, nodes)
        weights: dict[str, Any] = {
            "narrow_columns": vars(NarrowColumns.measure(table, narrow_ids, sample))
        }
        if len(wide_ids):
            weights["wide_columns"] = vars(
                WideColumns.measure(table.sparse(wide_ids), wide_ids, nodes)
            )
        experts = Experts(present, labels, weights)
        scores = propagation_held_out(present.graph, folds)
        weights["narrow"], more = experts._narrow.fit(folds, sample)
        scores += more
        if experts._wide:
            weights["wide"], more = experts._wide.fit(folds)
            scores += more
        return experts, torch.stack(scores, dim=2)

    @property
    def usual_weights(self) -> list[float]:
        """The weight that each expert gets before any label speaks for or against it."""
        return [*PRIOR, *narrow.PRIOR, *(wide.PRIOR if self._wide else ())]

    def scores(self, nodes: Tensor) -> list[Tensor]:
        """Each expert's `[len(nodes), classes]` scores."""
        scores = propagation_scores(self._graph, self._one_hot, nodes)
        scores += self._narrow.scores(self.weights["narrow"], nodes)
        return scores + (self._wide.scores(self.weights["wide"], nodes) if self._wide else [])
