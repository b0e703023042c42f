"""A learner's settings, what it holds, and its way to and from a folder."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.features import FeatureStore
from cgl_ext.graph import Graph, GrowingGraph
from cgl_ext.learner import recipe as recipes
from cgl_ext.learner.device import pick_device
from cgl_ext.learner.fitting import ByRefitting, ByTasks
from cgl_ext.learner.holdings import Holdings
from cgl_ext.learner.labels import Labels
from cgl_ext.learner.tasks import Trainer
from cgl_ext.nn import BACKBONES, Adapter, Backbone
from cgl_ext.state import loading, saving
from cgl_ext.state.snapshot import BatchRecord, Recipe, Snapshot
from cgl_ext.state.tree import map_tensors
from cgl_ext.strategies import Strategy, make_strategy
from cgl_ext.strategies.closed_form.present import Refitting

# The fields that a Snapshot and Holdings have in common.
_HELD = ("graph", "trained_graph", "features", "hashed", "edition", "texts", "names", "batches")


class LearnerBase:
    """`Learner` without the methods that change it and those that predict."""

    def __init__(
        self,
        strategy: str | Strategy = recipes.DEFAULT_STRATEGY,
        *,
        backbone: str | nn.Module | None = None,
        device: str | torch.device = "auto",
        seed: int = 0,
        scenario: str = "class",
        directed: bool = False,
        **settings: Any,
    ) -> None:
        if scenario not in ("class", "task", "time"):
            raise unknown("scenario", scenario, ["class", "task", "time"])
        whole = isinstance(seed, int | np.integer)
        require(whole and seed >= 0, f"seed must be a whole number of at least 0, got {seed!r}")
        self.device = pick_device(device)
        self.seed, self.scenario = int(seed), scenario
        self._start_over(strategy, backbone, settings)
        self.growing = GrowingGraph(directed=directed, device=self.device)
        self.held = Holdings.none(self.growing.graph, getattr(torch, self.training.dtype))
        self._results = torch.device("cpu")  # where results go
        self._versions = saving.Versions()

    @property
    def graph(self) -> Graph:
        """Today's graph. A removed node is still in it, without edges."""
        return self.held.graph

    @property
    def num_nodes(self) -> int:
        """How many nodes have come, with any that were removed: the next one gets this number."""
        return self.graph.num_nodes

    @property
    def num_tasks(self) -> int:
        """How many batches brought labels. After a refit, all before it count as one."""
        return len(self.held.labels.tasks)

    @property
    def classes(self) -> Tensor:
        """The labels in ascending order, which is that of the columns of `predict_proba`."""
        return self.held.labels.classes.sort().values.to(self._results)

    @property
    def batches(self) -> tuple[BatchRecord, ...]:
        """How many nodes, edges and labels each batch added."""
        return self.held.batches

    @property
    def features(self) -> FeatureStore:
        """The nodes' features, as the strategy reads them."""
        fitting = self._fitting
        return fitting.features(self.held) if isinstance(fitting, ByTasks) else self.held.features

    @property
    def model(self) -> Backbone | None:
        """The backbone that the strategy trains, once a label has arrived. `stacked` has none."""
        return self._fitting.trainer.model if isinstance(self._fitting, ByTasks) else None

    @property
    def notes(self) -> list[str]:
        """What a run should tell its user."""
        return self._fitting.trainer.notes if isinstance(self._fitting, ByTasks) else []

    @property
    def stored_bytes(self) -> int:
        """What the strategy keeps between tasks, with the features of the nodes it remembers."""
        return self.strategy.stored_bytes(self.features.width * self.features.dtype.itemsize)

    @property
    def replay_bytes(self) -> int:
        """`stored_bytes`, plus the neighbours' features and the edges that the replay read from
        the graph in the last task that this object learned."""
        by_tasks = (
            isinstance(self._fitting, ByTasks) and self._fitting.trainer.neighbourhood_bytes()
        )
        return self.stored_bytes + by_tasks

    @property
    def recipe(self) -> Recipe:
        """The settings, as a state keeps them."""
        own = {"seed": self.seed, "scenario": self.scenario, "directed": self.graph.directed}
        return recipes.recipe_of(self.strategy, self.backbone, self.training, **own)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write everything to the folder `path`. A kill leaves its old state or the new, whole.

        A folder that holds changes which this learner lacks is refused, unless `overwrite`.
        """
        model, held = self.state_dict(), self.held
        snapshot = Snapshot(
            recipe=self.recipe,
            labels=model["labels"].pop("known"),
            classes=held.labels.classes.tolist(),
            removed=held.removed,
            model=model,
            **{name: getattr(held, name) for name in _HELD},
        )
        saving.save(snapshot, path, self._versions, overwrite)

    @classmethod
    @torch.inference_mode(False)
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | torch.device = "auto",
        strategy: str | Strategy | None = None,
        backbone: nn.Module | None = None,
    ) -> Self:
        """Open a saved state. It names no code: pass your own strategy or backbone again."""
        device = pick_device(device)
        snapshot, growing, versions = loading.load(path, device)
        saved = snapshot.recipe
        try:
            learner = cls(**recipes.arguments_of(saved, strategy, backbone), device=device)
            recipes.require_alike(saved, learner.recipe)
        except InputError as error:
            raise InputError(f"cannot open the state in {os.fspath(path)}: {error}") from None
        state = map_tensors(snapshot.model, lambda tensor: tensor.to(device))
        learner.growing, learner._versions = growing, versions
        learner.held = Holdings(
            labels=Labels(**state["labels"], known=snapshot.labels.to(device)),
            removed=snapshot.removed.to(device),
            **{name: getattr(snapshot, name) for name in _HELD},
        )
        try:
            learner._fitting.load_state_dict(state, learner.held)
        except RuntimeError as error:
            if not saved.own_backbone and not saved.own_strategy:
                raise
            raise InputError(
                f"the weights in {os.fspath(path)} do not fit this model: {error}"
            ) from None
        return learner

    def state_dict(self) -> dict[str, Any]:
        """All that was learned, without the graph and the features. It shares live tensors."""
        return {"labels": self.held.labels.state_dict(), **self._fitting.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`. The learner must hold the graph of that state's last task."""
        state = map_tensors(state, lambda tensor: tensor.detach().to(self.device, copy=True))
        self.held = replace(self.held, labels=Labels(**state["labels"]), trained_graph=self.graph)
        self._fitting.load_state_dict(state, self.held)

    def _start_over(
        self, strategy: str | Strategy, backbone: str | nn.Module | None, settings: dict[str, Any]
    ) -> None:
        """Take a strategy that has learned nothing."""
        strategy = make_strategy(strategy) if isinstance(strategy, str) else strategy
        if not isinstance(strategy, Strategy):
            raise TypeError(f"strategy must be a name or a Strategy object, got {strategy!r}")
        self.strategy = strategy.fresh()
        self.backbone = _checked_backbone(backbone, strategy)
        self.training = recipes.checked_training(settings, strategy)
        self._fitting: ByRefitting | ByTasks
        if isinstance(self.strategy, Refitting):
            self._fitting = ByRefitting(self.strategy, self.seed)
        else:
            choices = self.backbone, self.training, self.device, self.seed, self.scenario
            self._fitting = ByTasks(Trainer(self.strategy, *choices))

    @contextmanager
    def _all_or_nothing(self, trains: bool = True) -> Iterator[None]:
        """Undo everything if the change within fails. `trains` says that it may alter the model."""
        before, fitting, held = dict(vars(self)), self._fitting, self.held
        state = fitting.backup() if trains or isinstance(fitting, ByRefitting) else None
        try:
            yield
        except BaseException:
            vars(self).update(before)
            self.growing.rewind(held.graph)
            if state is not None:
                fitting.load_state_dict(state, held)
            raise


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
