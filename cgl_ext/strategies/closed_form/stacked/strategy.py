"""When `stacked` fits anew, and what it keeps."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.strategies.closed_form.present import Change, Present, Refitting
from cgl_ext.strategies.closed_form.stacked.combiner import Combiner
from cgl_ext.strategies.closed_form.stacked.draws import draws_of
from cgl_ext.strategies.closed_form.stacked.drift import (
    drift_of,
    is_large,
    reached_by,
    tolerated_drift,
)
from cgl_ext.strategies.closed_form.stacked.experts import Experts
from cgl_ext.strategies.closed_form.stacked.folds import Folds

ROWS = 2**12  # This many nodes' scores are combined at once.
MOST_CLASSES = 2000  # Each class adds columns to the regressions, whose solves are cubic in them.


def _plainly[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """Run `method` in float32 and without gradients, whatever mode its caller is in."""

    @wraps(method)
    def plain(*arguments: P.args, **keywords: P.kwargs) -> R:
        with torch.inference_mode(False), torch.no_grad(), ExitStack() as stack:
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(device, enabled=False))
            return method(*arguments, **keywords)

    return plain


@dataclass
class Stacked(Refitting):
    """Ridge regressions on features and on neighbours' labels, and label propagation, weighed by
    a logistic regression on their held-out scores. The model is a function of today's graph,
    features, labels and seed, in whatever order they came.

    Its state holds the weights as "model", and every node's "logits". On a large graph, "slack"
    says how much more may change before the weights are fitted again.
    """

    @_plainly
    def fit(self, present: Present, change: Change | None = None) -> None:
        if change is not None and "slack" in self.state:
            slack = self.state["slack"] - drift_of(present, change)
            if (slack >= 0).all():
                self.state = self.state | {"logits": self._mended(present, change), "slack": slack}
                return
        fit = _fit_experts(present, hold_all=False)
        experts, combiner = fit.experts, vars(fit.combiner())
        model = {"places": fit.places, "experts": experts.weights, "combiner": combiner}
        logits = _logits(model, experts.scores()).masked_fill_(present.removed[:, None], 0)
        more = {"slack": tolerated_drift(present, logits)} if is_large(present) else {}
        self.state = {"model": model, "logits": logits, **more}

    def scores(self, nodes: Tensor) -> Tensor:
        return self.state["logits"].index_select(0, nodes)

    @_plainly
    def embed(self, present: Present, nodes: Tensor) -> Tensor:
        model = self.state["model"]
        scores = _experts_of(model, present, nodes).scores()
        return torch.cat([part[:, model["places"]] for part in scores], dim=1)

    @_plainly
    def held_out(self, present: Present) -> Tensor:
        fit = _fit_experts(present, hold_all=True)
        logits = [
            fit.combiner(without=place).logits([scores[place] for scores in fit.held_out])
            for place in fit.folds.places
        ]
        return torch.cat(logits)[fit.folds.nodes.argsort()][:, fit.places].softmax(1)

    def _mended(self, present: Present, change: Change) -> Tensor:
        """The logits, with those that the change reaches taken anew under the same weights."""
        model, old, nodes = self.state["model"], self.state["logits"], reached_by(present, change)
        logits = torch.cat([old, old.new_zeros(len(present.labels) - len(old), present.classes)])
        logits[nodes] = _logits(model, _experts_of(model, present, nodes).scores())
        return logits


class _Fit(NamedTuple):
    experts: Experts
    folds: Folds
    held_out: list[Tensor]
    places: Tensor

    def combiner(self, without: slice = slice(0)) -> Combiner:
        """The combiner for these experts, from the held-out nodes but those at some places."""
        # A node whose class no other fold has says nothing about how good the experts are.
        usable = self.folds.others_of_class() > 0
        usable[without] = False
        rows, labels = usable.nonzero()[:, 0], self.folds.labels
        scores = [part[rows] for part in self.held_out]
        return Combiner.fit(scores, labels[rows], self.experts.usual_weights, labels.bincount())


def _fit_experts(present: Present, hold_all: bool) -> _Fit:
    classes = present.classes
    require(
        classes <= MOST_CLASSES,
        f"{classes:,} classes are more than the {MOST_CLASSES:,} that stacked can learn: check "
        "that the labels are not ids or names, or merge the rare ones",
    )
    draws = draws_of(present, steady=is_large(present))
    places = _places_of_classes(present, draws)
    labels = _placed(present.labels, places)
    folds = Folds.of(labels, classes, draws, hold_all)
    experts, held_out = Experts.fitted(present, labels, folds, draws)
    return _Fit(experts, folds, held_out, places)


def _places_of_classes(present: Present, draws: Tensor) -> Tensor:
    """The column in which the experts keep each class.

    The learner may number classes as they arrive, and the random features would differ with that.
    Here each class is placed by the lowest draw among its nodes.
    """
    lowest = draws.new_full((present.classes + 1,), 2**62)
    return lowest.scatter_reduce_(0, present.labels + 1, draws, "amin")[1:].argsort().argsort()


def _placed(labels: Tensor, places: Tensor) -> Tensor:
    return torch.where(labels < 0, labels, places[labels])


def _experts_of(model: dict[str, Any], present: Present, nodes: Tensor) -> Experts:
    return Experts(present, _placed(present.labels, model["places"]), model["experts"], nodes)


def _logits(model: dict[str, Any], scores: list[Tensor]) -> Tensor:
    combiner = Combiner(**model["combiner"])
    slabs = zip(*(part.split(ROWS) for part in scores), strict=True)
    return torch.cat([combiner.logits(slab).index_select(1, model["places"]) for slab in slabs])
