"""A strategy with its model and optimiser, and how they take on one task."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext.features import FeatureStore
from cgl_ext.graph import Graph
from cgl_ext.learner.labels import Labels
from cgl_ext.learner.loop import Progress, require_finite, train
from cgl_ext.learner.reads import Replay
from cgl_ext.learner.seeding import DrawingFrom, seeded_torch
from cgl_ext.learner.stopping import EarlyStopping
from cgl_ext.learner.training import Training
from cgl_ext.nn import BACKBONES, Adapter, Backbone
from cgl_ext.nn.plan import ForwardPlan
from cgl_ext.strategies import Examples, Strategy, Task
from cgl_ext.strategies.optimizer import Adam


@dataclass
class Trainer:
    """The part of a learner that learns. The graph, the features and the labels are handed in."""

    strategy: Strategy
    backbone: str | Adapter | None
    training: Training
    device: torch.device
    seed: int
    scenario: str
    model: Backbone | None = None  # It is built when the first label arrives.
    adam: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # What a run should tell its user.
    _replay: Replay | None = None

    def learn_task(
        self,
        graph: Graph,
        previous_graph: Graph,
        features: FeatureStore,
        labels: Labels,
        nodes: Tensor,
        given: Tensor,
        progress: Progress | None = None,
        validation: tuple[Tensor, Tensor] | None = None,
    ) -> Labels:
        """Train on the new labels `given` of `nodes`, and return `labels` with them added.

        `validation` is other nodes and their labels, which only early stopping reads.
        """
        index, old_classes = len(labels.tasks), len(labels.classes)
        labels, columns = labels.with_task(nodes, given)
        with self._seeded(len(labels.tasks)) as (draws, generator), torch.enable_grad():
            if self.model is None:
                self.model = self._build_model(features, labels, draws)
            model = self.model
            model.grow(len(labels.classes))
            task = Task(
                index=index,
                examples=Examples(nodes, columns, torch.full_like(nodes, index)),
                scenario=self.scenario,
                task_classes=labels.tasks,
                num_old_classes=old_classes,
                graph=graph,
                previous_graph=previous_graph,
                store=features,
                plan=ForwardPlan(model),
                generator=generator,
                lr=self.training.lr,
                weight_decay=self.training.weight_decay,
                notes=self.notes,
                _restart=partial(self._restart, model, features, labels, draws),
            )
            self.strategy.before_task(model, task)
            replay = Replay.of(task, self.strategy)
            if self.strategy.takes_steps:
                stopping = EarlyStopping.of(task, labels, validation, self.training.patience)
                weights = model.weights() | task.objective.tensors
                optimizer = Adam(self.adam, weights, task.lr, task.weight_decay)
                with model.training_with(draws):
                    train(self.strategy, task, optimizer, self.training, draws, progress, stopping)
            self.strategy.after_task(model, task)
            require_finite(task, "the weights", *model.parameters())
        self._replay = replay
        return labels

    def neighbourhood_bytes(self) -> int:
        """What the last task's replay read from the graph, beyond the replayed nodes' own rows."""
        return self._replay.neighbourhood_bytes() if self._replay else 0

    def state_dict(self) -> dict[str, Any]:
        """All that was learned. It shares live tensors."""
        return {
            "model": None if self.model is None else dict(self.model.state_dict()),
            "adam": self.adam,
            "strategy": self.strategy.state,
        }

    def load_state_dict(
        self, state: dict[str, Any], features: FeatureStore, labels: Labels
    ) -> None:
        """Go on from `state`, whose tensors are on the device and become the trainer's own."""
        self.model = None
        if state["model"] is not None:
            with self._seeded(len(labels.tasks)) as (draws, _):
                self.model = self._build_model(features, labels, draws)
            self.model.load_state_dict(state["model"])
        self.adam, self.strategy.state = state["adam"], state["strategy"]

    @contextmanager
    def _seeded(self, tasks: int) -> Iterator[tuple[torch.Generator, torch.Generator]]:
        """The generators of the loop and of the strategy. They follow from the seed and the task's
        number alone, so no random state has to be kept."""
        seeds = np.random.SeedSequence([self.seed, tasks]).generate_state(2).tolist()
        with seeded_torch(seeds[0], self.device) if self._is_foreign else nullcontext():
            yield torch.Generator().manual_seed(seeds[0]), torch.Generator().manual_seed(seeds[1])

    @property
    def _is_foreign(self) -> bool:
        """Whether a user's own code runs, which may draw from torch's global generators."""
        modules = [type(part).__module__ for part in self.strategy.parts()]
        built_in = all(module.startswith("cgl_ext.") for module in modules)
        return isinstance(self.backbone, Adapter) or not built_in

    def _restart(
        self, model: Backbone, features: FeatureStore, labels: Labels, draws: torch.Generator
    ) -> None:
        model.load_state_dict(self._build_model(features, labels, draws).state_dict())
        self.adam = {}

    def _build_model(
        self, features: FeatureStore, labels: Labels, draws: torch.Generator
    ) -> Backbone:
        shape = self.training.architecture(features.width, len(labels.classes))
        with nullcontext() if self._is_foreign else DrawingFrom(draws):
            if isinstance(self.backbone, Adapter):
                model: Backbone = copy.deepcopy(self.backbone).build(shape)
            elif self.backbone is None:
                model = self.strategy.build_model(shape)
            else:
                model = BACKBONES[self.backbone](shape)
        return model.to(self.device, features.dtype).eval()
