"""All the experts together, on one present."""

from typing import Any

import torch
from torch import Tensor

from cgl_ext._memory import check_fits
from cgl_ext.strategies.closed_form.present import Present
from cgl_ext.strategies.closed_form.stacked import narrow, neighbours, wide
from cgl_ext.strategies.closed_form.stacked.columns import (
    NarrowColumns,
    Table,
    WideColumns,
    sort_columns,
)
from cgl_ext.strategies.closed_form.stacked.folds import Folds

SAMPLE = 2**13  # The columns' scales come from this many nodes.
# These are the centres of the combiner's prior, in the order of the experts.
PROPAGATION_WEIGHTS, NARROW_WEIGHTS, WIDE_WEIGHTS = (0, 1.5), (0, 1.5, 0.7), (2, 4, 2)
WEIGHTS_WITHOUT_COLUMNS = (0, 0, 0)  # The narrow experts then read only degrees and labels.


class Experts:
    """The experts' inputs on today's graph, and their `weights`, which may be older.

    `labels` takes the place of `present.labels`. They score the given `nodes`, or else all.
    """

    def __init__(
        self, present: Present, labels: Tensor, weights: dict[str, Any], nodes: Tensor | None = None
    ) -> None:
        self.weights, self._hops = weights, neighbours.Hops(present.graph, nodes)
        table = Table(present.features)
        self._one_hot = (labels[:, None] == torch.arange(present.classes).to(labels)).float()
        x = NarrowColumns(**weights["narrow_columns"]).encode(table, table.nodes)
        self._narrow = narrow.NarrowExperts(self._hops, x, self._one_hot)
        self._wide, self._nodes = None, table.nodes if nodes is None else nodes
        if "wide_columns" in weights:
            columns = WideColumns(**weights["wide_columns"])
            rows = columns.encode(table.sparse(columns.columns))
            self._wide = wide.WideExperts(present.graph, rows, columns.columns, present.seed)

    @staticmethod
    def fitted(
        present: Present, labels: Tensor, folds: Folds, draws: Tensor
    ) -> tuple[Experts, list[Tensor]]:
        """The experts fitted anew, and the scores that each gives the held-out nodes."""
        table, nodes = Table(present.features), int((~present.removed).sum())
        sample = draws.topk(min(SAMPLE, nodes), largest=False).indices
        narrow_ids, wide_ids = sort_columns(table, nodes)
        check_fits(
            nodes * (64 * present.classes + 16 * len(narrow_ids))
            + 24 * len(wide_ids) * present.classes,
            f"learning {present.classes:,} classes on {nodes:,} nodes with "
            f"{len(narrow_ids) + len(wide_ids):,} columns",
        )
        weights: dict[str, Any] = {
            "narrow_columns": vars(NarrowColumns.measure(table, narrow_ids, sample))
        }
        if len(wide_ids):
            weights["wide_columns"] = vars(
                WideColumns.measure(table.sparse(wide_ids), wide_ids, nodes)
            )
        experts = Experts(present, labels, weights)
        scores = neighbours.propagation_held_out(present.graph, folds)
        weights["narrow"], more = experts._narrow.fit(folds, sample, present.seed)
        scores += more
        if experts._wide:
            weights["wide"], more = experts._wide.fit(folds)
            scores += more
        return experts, scores

    @property
    def usual_weights(self) -> list[float]:
        """The weight that each expert gets before any label speaks for or against it."""
        columns = self.weights["narrow_columns"]["columns"]
        if self._wide:
            columns = columns[~torch.isin(columns, self.weights["wide_columns"]["columns"])]
        narrow_weights = NARROW_WEIGHTS if len(columns) else WEIGHTS_WITHOUT_COLUMNS
        return [*PROPAGATION_WEIGHTS, *narrow_weights, *(WIDE_WEIGHTS if self._wide else ())]

    def scores(self) -> list[Tensor]:
        """Each expert's `[nodes, classes]` scores."""
        scores = neighbours.propagation_scores(self._hops, self._one_hot)
        scores += self._narrow.scores(self.weights["narrow"])
        return scores + (self._wide.scores(self.weights["wide"], self._nodes) if self._wide else [])
