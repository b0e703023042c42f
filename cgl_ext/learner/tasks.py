"""A strategy with its model and optimiser, and how they take on one task."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext.features import FeatureStore
from cgl_ext.graph import Graph
from cgl_ext.learner.labels import Labels
from cgl_ext.learner.loop import Progress, require_finite, train
from cgl_ext.learner.training import Training
from cgl_ext.nn import BACKBONES, Adapter, Backbone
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
    model: Backbone | None = None  # built when the first label arrives
    adam: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what a run should tell its user

    def learn_task(
        self,
        graph: Graph,
        previous_graph: Graph,
        features: FeatureStore,
        labels: Labels,
        nodes: Tensor,
        given: Tensor,
        progress: Progress | None,
    ) -> Labels:
        """Train on the new labels `given` of `nodes`, and return `labels` with them added."""
        index, old_classes = len(labels.tasks), len(labels.classes)
        labels, columns = labels.with_task(nodes, given)
        with self._seeded(len(labels.tasks)) as generator, torch.enable_grad():
            if self.model is None:
                self.model = self._build_model(features, labels)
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
                model=model,
                generator=generator,
                lr=self.training.lr,
                weight_decay=self.training.weight_decay,
            )
            self.strategy.before_task(model, task)
            if self.strategy.takes_steps:
                optimizer = Adam(self.adam, model.weights(), task.lr, task.weight_decay)
                model.train()
                train(self.strategy, task, optimizer, self.training, progress, self._note)
                model.eval()
            self.strategy.after_task(model, task)
            require_finite(task, "the weights", *model.parameters())
        return labels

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
            with self._seeded(len(labels.tasks)):
                self.model = self._build_model(features, labels)
            self.model.load_state_dict(state["model"])
        self.adam, self.strategy.state = state["adam"], state["strategy"]

    @contextmanager
    def _seeded(self, tasks: int) -> Iterator[torch.Generator]:
        """Seeds torch for a task from the seed and the task's number alone, so no random state
        has to be kept, and leaves the caller's random state as it was."""
        seeds = np.random.SeedSequence([self.seed, tasks]).generate_state(2).tolist()
        gpus = [self.device.index] if self.device.type == "cuda" else []
        with torch.random.fork_rng(gpus):
            for generator in (
                torch.default_generator,
                *(torch.cuda.default_generators[i] for i in gpus),
            ):
                generator.manual_seed(seeds[0])
            yield torch.Generator().manual_seed(seeds[1])

    def _build_model(self, features: FeatureStore, labels: Labels) -> Backbone:
        shape = self.training.architecture(features.width, len(labels.classes))
        if isinstance(self.backbone, Adapter):
            model: Backbone = copy.deepcopy(self.backbone).build(shape)
        elif self.backbone is None:
            model = self.strategy.build_model(shape)
        else:
            model = BACKBONES[self.backbone](shape)
        return model.to(self.device, features.dtype).eval()

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
