"""The interface between the learner and a strategy whose model is a function of today's graph."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from cgl_ext.features import FeatureStore
from cgl_ext.graph import Graph
from cgl_ext.strategies.base import Strategy


@dataclass(frozen=True, eq=False)
class Present:
    """All that a learner holds now. Every tensor is on the graph's device.

    Attributes:
        graph: a removed node is still in it, without edges.
        features: a row for each node, in float32 or float64 and in any units, with NaN for a gap.
            It may have no columns. A removed node's row is 0.
        labels: int64 `[nodes]`, the column of each node's class, or -1. A removed node has -1.
        classes: the number of columns, at least 1. Each is the class of some node.
        removed: bool `[nodes]`.
        keys: int64 `[nodes]`, a hash of each node's id, from which folds and samples are drawn.
            None if nodes have no ids but their positions.
        seed: the learner's.
    """

    graph: Graph
    features: FeatureStore
    labels: Tensor
    classes: int
    removed: Tensor
    keys: Tensor | None
    seed: int


@dataclass(frozen=True, eq=False)
class Change:
    """How the present differs from that of the last fit, when nothing was removed since and the
    classes are the same. New nodes, edges and labels show in a comparison with `before`.

    Attributes:
        before: the present of the last fit. Its features are not read.
        edited: int64 ids of the earlier nodes whose features were replaced.
    """

    before: Present
    edited: Tensor


class Refitting(Strategy):
    """A strategy that may read everything the learner holds, and so can follow any correction.

    The learner calls `fit` after every change, in place of the hooks of a task, and builds no
    backbone. The tensors in `state` are replaced and never written to, so a shallow copy of it is
    enough to roll back. No method uses torch's global random state, and all but `fit` may run in
    several threads at once.
    """

    takes_steps: ClassVar[bool] = False
    model_settings: ClassVar[tuple[str, ...]] = ()

    @property
    def has_model(self) -> bool:
        return True

    def fit(self, present: Present, change: Change | None = None) -> None:
        """Bring `state` up to date. Without a `change`, nothing of the old state is kept."""
        raise NotImplementedError

    def scores(self, nodes: Tensor) -> Tensor:
        """The logits of these int64 ids as of the last fit, `[len(nodes), classes]`."""
        raise NotImplementedError

    def embed(self, present: Present, nodes: Tensor) -> Tensor:
        """What the logits of these ids are made from, a row for each."""
        raise NotImplementedError

    def held_out(self, present: Present) -> Tensor:
        """The probabilities that each labelled node gets without its own label, by ascending id."""
        raise NotImplementedError
