"""A node classifier kept up to date on a growing graph."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.features import FeatureStore
from cgl_ext.features.validation import as_chunk
from cgl_ext.graph import Graph, GrowingGraph
from cgl_ext.learner import inputs
from cgl_ext.learner.device import pick_device
from cgl_ext.learner.labels import Labels
from cgl_ext.learner.loop import Progress
from cgl_ext.learner.tasks import Trainer
from cgl_ext.learner.training import Training
from cgl_ext.learner.tree import map_tensors
from cgl_ext.nn import BACKBONES, Adapter, Backbone
from cgl_ext.nn.field import View
from cgl_ext.strategies import Strategy, make_strategy


class Learner:
    """Learns batch after batch of a growing graph, without retraining on the earlier ones.

    `strategy` is a name or a `Strategy`, and `backbone` a name or a module: the learner works on
    its own copies, `learner.strategy` and `learner.model`. Other keywords are `Training`'s.

    >>> learner = Learner("ergnn", epochs=50)
    >>> learner.learn(torch.eye(4), [[0, 2], [1, 3]], [7, -1, 9, -1])
    tensor([0, 1, 2, 3])
    >>> learner.predict([1, 3]).tolist()
    [7, 9]
    """

    def __init__(
        self,
        strategy: str | Strategy = "analytic",
        *,
        backbone: str | nn.Module | None = None,
        device: str | torch.device = "auto",
        seed: int = 0,
        scenario: str = "class",
        directed: bool = False,
        **settings: Any,
    ) -> None:
        strategy = make_strategy(strategy) if isinstance(strategy, str) else strategy
        if not isinstance(strategy, Strategy):
            raise TypeError(f"strategy must be a name or a Strategy object, got {strategy!r}")
        if scenario not in ("class", "task", "time"):
            raise unknown("scenario", scenario, ["class", "task", "time"])
        whole = isinstance(seed, int | np.integer)
        require(whole and seed >= 0, f"seed must be a whole number of at least 0, got {seed!r}")
        self.strategy = strategy.fresh()
        self.backbone = _checked_backbone(backbone, strategy)
        self.training = Training.named(settings)
        self.device = pick_device(device)
        self.seed, self.scenario = int(seed), scenario
        self.batches: list[dict[str, Any]] = []  # how many nodes, edges and labels each one added
        self.extras: dict[str, Any] = {}  # names from files, and where the state was saved

        self.growing = GrowingGraph(directed=directed, device=self.device)
        self.features = FeatureStore(0, getattr(torch, self.training.dtype), self.device)
        self.trained_graph = self.graph  # as it was at the last task
        self.labels = Labels.none(self.device)
        self.trainer = Trainer(
            self.strategy, self.backbone, self.training, self.device, self.seed, scenario
        )

    @property
    def model(self) -> Backbone | None:
        """The model, once a label has arrived."""
        return self.trainer.model

    @property
    def notes(self) -> list[str]:
        """What a run should tell its user."""
        return self.trainer.notes

    @property
    def graph(self) -> Graph:
        """Today's graph."""
        return self.growing.graph

    @property
    def num_nodes(self) -> int:
        return self.graph.num_nodes

    @property
    def num_tasks(self) -> int:
        """How many batches brought labels."""
        return len(self.labels.tasks)

    @property
    def classes(self) -> Tensor:
        """The labels seen so far, in the order of the columns of `scores` and `predict_proba`."""
        return self.labels.classes.clone()

    @property
    def stored_bytes(self) -> int:
        """What the strategy keeps between tasks, with the features of the nodes it remembers."""
        return self.strategy.stored_bytes(self.features.width * self.features.dtype.itemsize)

    @torch.inference_mode(False)
    def learn(
        self,
        x: Any = None,
        edge_index: Any = None,
        y: Any = None,
        *,
        labels: tuple[Any, Any] | None = None,
        ids: str | None = None,
        progress: Progress | None = None,
    ) -> Tensor:
        """Add a batch, train on its labels as one task, and return the new nodes' ids.

        Each part is optional. `x` has a row for each new node: an array, a tensor or a SciPy sparse
        matrix. `edge_index` is [2, edges] in whole-graph ids, where the new nodes start at
        `num_nodes`, unless `ids="batch"`. `y` labels the new nodes, with -1 for unknown, and
        `labels=(nodes, labels)` any nodes. If anything fails, the learner is as it was.
        """
        old, features = self.num_nodes, self._with_batch(x)
        new = len(features) - old
        edges = inputs.as_edges(edge_index, old, new, ids, self.device)
        nodes, given = self.labels.news(y, labels, old, new)
        old_edges = self.graph.num_edges
        with self._all_or_nothing(trains=len(nodes) > 0):
            if new or edges.numel():
                self.growing.grow(new, edges)
                self.features = features
            if len(nodes):
                self._learn_task(nodes, given, progress)
            added = (self.graph.num_edges - old_edges) // (1 if self.graph.directed else 2)
            self.batches.append({"nodes": new, "edges": added, "labels": len(nodes)})
        return torch.arange(old, old + new, device=self.device)

    def scores(self, nodes: Any = None) -> Tensor:
        """The logits of `nodes` (ids or a mask; all by default) on today's graph, a column for
        each of `classes`. It costs their receptive field."""
        return self._evaluate(nodes, hidden=False)

    def embed(self, nodes: Any = None) -> Tensor:
        """The last hidden layer of `nodes`."""
        return self._evaluate(nodes, hidden=True)

    def predict_proba(self, nodes: Any = None, classes: Any = None) -> Tensor:
        """Probabilities, a column for each of `self.classes`; zero outside `classes` if given."""
        return self.labels.restrict(self.scores(nodes), classes).softmax(1)

    def predict(self, nodes: Any = None, classes: Any = None) -> Tensor:
        """Each node's most likely label, among `classes` if given."""
        return self.labels.classes[self.labels.restrict(self.scores(nodes), classes).argmax(1)]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write everything to the folder `path`. A kill leaves its old state or the new, whole.

        A folder that holds batches which this learner lacks is refused, unless `overwrite`.
        """
        from cgl_ext.learner import storage

        storage.save(self, path, overwrite)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | torch.device = "auto",
        strategy: str | Strategy | None = None,
        backbone: nn.Module | None = None,
    ) -> Learner:
        """Open a saved state. It names no code: pass your own strategy or backbone again."""
        from cgl_ext.learner import storage

        return storage.load(cls, path, device, strategy, backbone)

    def state_dict(self) -> dict[str, Any]:
        """All that was learned, without the graph and the features. It shares live tensors."""
        return {"labels": self.labels.state_dict(), **self.trainer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`. The learner must hold the graph of that state's last task."""
        state = map_tensors(state, lambda tensor: tensor.detach().to(self.device, copy=True))
        self.labels = Labels(**state["labels"])
        self.trainer.load_state_dict(state, self.features, self.labels)
        self.trained_graph = self.graph

    def _with_batch(self, x: Any) -> FeatureStore:
        features = self.features
        chunk = None if x is None else as_chunk(x, features.dtype, self.device)
        if chunk is None or len(chunk) == 0:
            return features
        width = chunk.shape[1]
        require(
            features.width in (0, width),
            f"x has {width} features, but earlier batches had {features.width}",
        )
        return replace(features, width=width).append(chunk)

    @contextmanager
    def _all_or_nothing(self, trains: bool) -> Iterator[None]:
        graph, trained_graph, features = self.graph, self.trained_graph, self.features
        state = map_tensors(self.state_dict(), Tensor.clone) if trains else None
        try:
            yield
        except BaseException:
            self.growing.rewind(graph)
            self.features = features
            if state is not None:
                self.load_state_dict(state)
            self.trained_graph = trained_graph
            raise

    def _learn_task(self, nodes: Tensor, given: Tensor, progress: Progress | None) -> None:
        self.labels = self.trainer.learn_task(
            self.graph, self.trained_graph, self.features, self.labels, nodes, given, progress
        )
        map_tensors(self.strategy.state, id)  # refuses now what could not be saved or rolled back
        self.trained_graph = self.graph

    @torch.no_grad()
    def _evaluate(self, nodes: Any, hidden: bool) -> Tensor:
        if self.model is None:
            raise InputError("nothing has been learned yet: no batch so far had a label")
        if nodes is None:
            rows, place = torch.arange(self.num_nodes, device=self.device), slice(None)
        else:
            nodes = inputs.as_nodes(nodes, self.num_nodes, self.device)
            rows, place = nodes.unique(return_inverse=True)
        # With no node asked for, node 0 gives the result its width.
        views = [View(self.graph, rows if len(rows) else rows.new_zeros(1), self.features)]
        if hidden:
            return self.model(self.model.prepare([], views)).hidden[place]
        return self.model(self.model.prepare(views)).logits[place]


def _checked_backbone(backbone: str | nn.Module | None, strategy: Strategy) -> str | Adapter | None:
    if strategy.has_model:
        require(
            backbone is None,
            f"{type(strategy).__name__} brings its own model and takes no backbone: "
            'name a strategy that does, such as "ergnn"',
        )
        return None
    if isinstance(backbone, nn.Module):
        return copy.deepcopy(backbone if isinstance(backbone, Adapter) else Adapter(backbone))
    name = "gcn" if backbone is None else str(backbone).lower()
    if name not in BACKBONES:
        raise unknown("backbone", backbone, BACKBONES)
    return name
