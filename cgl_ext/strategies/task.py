"""All that a strategy may know about the present task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from cgl_ext._errors import require, unknown
from cgl_ext.features import FeatureStore
from cgl_ext.graph import Graph
from cgl_ext.nn.backbone import Backbone, Weights
from cgl_ext.nn.field import Cut, View, whole
from cgl_ext.ops.cross_entropy import cross_entropy
from cgl_ext.strategies.examples import Examples


@dataclass(eq=False)
class Probe:
    """Nodes whose hidden states steps may ask for."""

    view: View


@dataclass(eq=False)
class Batch:
    """Examples whose logits and loss steps may ask for."""

    view: View
    labels: Tensor
    weights: Tensor  # of each example in the loss
    mask: Tensor | None  # [examples, classes]: in the task scenario, each one's own task's classes


class Pass:
    """One forward pass for several batches and probes, prepared once."""

    def __init__(
        self, model: Backbone, parts: Sequence[Batch | Probe], sample: Cut = whole
    ) -> None:
        self.batches = [part for part in parts if isinstance(part, Batch)]
        self.probes = [part for part in parts if isinstance(part, Probe)]
        views = [batch.view for batch in self.batches], [probe.view for probe in self.probes]
        self.constants = model.prepare(*views, sample)

    def run(self, model: Backbone, weights: Weights | None) -> dict[Batch | Probe, Tensor]:
        """Each batch's logits and each probe's hidden states."""
        if weights is None:
            logits, hidden = model(self.constants)
        else:
            logits, hidden = torch.func.functional_call(model, weights, (self.constants,))
        found: dict[Batch | Probe, Tensor] = {}
        groups: Any = (self.batches, logits), (self.probes, hidden)
        for parts, rows in groups:
            if len(parts) == 1:
                found[parts[0]] = rows
            elif parts:
                sizes = [len(part.view.rows) for part in parts]
                found.update(zip(parts, rows.split(sizes), strict=True))
        return found


@dataclass(eq=False)
class Task:
    """One batch of labels on today's graph. It holds no other label and no later node."""

    index: int
    examples: Examples  # the task's training nodes
    scenario: str
    task_classes: Tensor  # bool [tasks so far, classes so far]: the classes each task had
    num_old_classes: int
    graph: Graph
    previous_graph: Graph  # as it was when the previous task was learned
    store: FeatureStore
    model: Backbone
    generator: torch.Generator  # on the CPU, seeded for this task
    lr: float
    weight_decay: float

    main: Batch = field(init=False)  # what the task loss is taken over
    penalty: tuple[Weights, Weights] | None = field(init=False, default=None)
    shared: list[Batch | Probe] = field(init=False, default_factory=list)
    passes: dict[Batch | Probe, Pass] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.main = self.batch(self.examples)

    def features(self, nodes: Tensor) -> Tensor:
        """The nodes' input features, dense."""
        return self.store.dense(nodes)

    def view(self, nodes: Tensor) -> View:
        return View(self.graph, nodes, self.store)

    def random(self, count: int) -> Tensor:
        """Seeded uniform numbers in [0, 1), the same on every device."""
        numbers = torch.rand(count, generator=self.generator, dtype=torch.float64)
        return numbers.to(self.store.device)

    def balance(self, examples: Examples) -> Tensor:
        """Loss weights that sum to 1 and are equal for each class; in the task scenario, equal
        for each task first."""
        classes = self.task_classes.shape[1]
        group = examples.tasks if self.scenario == "task" else torch.zeros_like(examples.tasks)
        cell = group * classes + examples.labels
        counts = torch.bincount(cell, minlength=self.task_classes.numel())
        present = counts.view(-1, classes).count_nonzero(dim=1)
        weights = 1 / (counts[cell] * present[group]).to(self.store.dtype)
        return weights / present.count_nonzero()

    def batch(
        self,
        examples: Examples,
        *,
        edges: Literal["all", "none", "own"] = "all",
        features: Tensor | None = None,
        separate: bool = False,
    ) -> Batch:
        """Declare examples for the steps to evaluate.

        They are seen on today's graph (`"all"`), alone (`"none"`, with `features` in place of
        their own if given), or with the edges among those of one task (`"own"`). Batches share one
        forward pass; one that gets its own backward pass is cheaper `separate`.
        """
        require(len(examples) > 0, "a batch needs at least one example")
        require(features is None or edges == "none", 'features= needs edges="none"')
        mask = self.task_classes[examples.tasks] if self.scenario == "task" else None
        view = self._seen(examples, edges, features)
        batch = Batch(view, examples.labels.contiguous(), self.balance(examples), mask)
        if not separate:
            self.shared.append(batch)
        return batch

    def probe(self, nodes: Tensor, *, previous: bool = False) -> Probe:
        """Declare distinct nodes whose hidden states the steps need, on today's graph or the
        `previous` one."""
        probe = Probe(View(self.previous_graph if previous else self.graph, nodes, self.store))
        self.shared.append(probe)
        return probe

    def train_on(self, examples: Examples) -> None:
        """Take the task loss over `examples` instead."""
        self.shared.remove(self.main)
        self.main = self.batch(examples)
        self.shared.insert(0, self.shared.pop())

    def share_loss(self, examples: Examples, batch: Batch) -> None:
        """Reweight the main batch and `batch`, of `examples`, so that their two losses add up to
        one class-balanced loss."""
        weights = self.balance(self.examples + examples)
        self.main.weights, batch.weights = weights.split([len(self.examples), len(examples)])

    def penalize(self, importance: Weights, anchor: Weights) -> None:
        """Add `sum(importance * (w - anchor) ** 2)` to the loss, inside the optimiser's pass."""
        self.penalty = importance, anchor

    def logits(self) -> Tensor:
        """The logits of the main batch at the present weights, outside a step."""
        return self.pass_of(self.main).run(self.model, None)[self.main]

    def loss(self) -> Tensor:
        """The task loss at the present weights, outside a step."""
        return batch_loss(self.main, self.logits())

    @torch.no_grad()
    def hidden(self, nodes: Tensor) -> Tensor:
        """The nodes' last hidden layer at the present weights, outside a step."""
        return self.model(self.model.prepare([], [self.view(nodes)])).hidden

    def pass_of(self, part: Batch | Probe) -> Pass:
        """The prepared pass that computes `part`."""
        if part not in self.passes:
            parts = (
                [p for p in self.shared if p not in self.passes] if part in self.shared else [part]
            )
            self.passes.update(dict.fromkeys(parts, Pass(self.model, parts)))
        return self.passes[part]

    def _seen(self, examples: Examples, edges: str, features: Tensor | None) -> View:
        if edges == "all":
            return self.view(examples.nodes)
        if edges == "own":
            edge_index = self.graph.subgraph(examples.nodes).edge_index()
            source, target = examples.tasks[edge_index]
            edge_index = edge_index[:, source == target]
        elif edges == "none":
            edge_index = examples.nodes.new_empty(2, 0)
        else:
            raise unknown("edges", edges, ["all", "none", "own"])
        graph = Graph.from_edge_index(edge_index, len(examples), directed=self.graph.directed)
        rows = torch.arange(len(examples), device=examples.nodes.device)
        if features is None:
            return View(graph, rows, self.store, examples.nodes)
        return View(graph, rows, FeatureStore.of(features))


def batch_loss(batch: Batch, logits: Tensor, weights: Tensor | None = None) -> Tensor:
    weights = batch.weights if weights is None else weights
    return cross_entropy(logits, batch.labels, weights, batch.mask)
