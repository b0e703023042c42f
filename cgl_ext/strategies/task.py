"""All that a strategy may know about the present task, and what it may declare for its steps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from cgl_ext._errors import require, unknown
from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.graph import Graph
from cgl_ext.nn.backbone import Backbone, Weights
from cgl_ext.nn.field import View
from cgl_ext.nn.plan import ForwardPlan, Probe, Targets
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.objective import Objective, Penalty, Term

type Edges = Literal["all", "none", "own"] | Tensor
OWN_PREFIX = "strategy."  # It tells a strategy's trainable tensors from the model's weights.


@dataclass(frozen=True, eq=False)
class Task:
    """One batch of labels on today's graph. It holds no other label and no later node.

    What a strategy declares through it is collected in `plan` and `objective`.
    """

    index: int
    examples: Examples  # The task's training nodes.
    scenario: str
    task_classes: Tensor  # bool [tasks so far, classes so far]: the classes that each task had.
    num_old_classes: int
    graph: Graph
    previous_graph: Graph  # The graph as it was when the previous task was learned.
    store: FeatureStore
    plan: ForwardPlan
    generator: torch.Generator  # It is on the CPU, and seeded for this task.
    lr: float
    weight_decay: float
    notes: list[str]  # What a run should tell its user.
    _restart: Callable[[], None]
    objective: Objective = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "objective", Objective(self.targets(self.examples)))
        self.plan.share([self.main])

    @property
    def model(self) -> Backbone:
        return self.plan.model

    @property
    def main(self) -> Targets:
        """The batch that the task loss is taken over."""
        return self.objective.main

    @property
    def unlabelled(self) -> Tensor:
        """The nodes that have come since the previous task and are not among the examples."""
        first, end = self.previous_graph.num_nodes, self.graph.num_nodes
        nodes = torch.arange(first, end, device=self.store.device)
        return nodes[~torch.isin(nodes, self.examples.nodes)]

    def features(self, nodes: Tensor) -> Tensor:
        """The nodes' input features, dense."""
        return self.store.dense(nodes)

    def view(self, nodes: Tensor) -> View:
        """The nodes on today's graph."""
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
        edges: Edges = "all",
        features: Tensor | SparseRows | None = None,
        separate: bool = False,
    ) -> Targets:
        """Declare examples for the steps to evaluate.

        They are seen on today's graph (`"all"`), alone (`"none"`), with the edges among those of
        one task (`"own"`), or each on a subgraph of its own: then `edges` is `[3, E]` nodes, which
        are each edge's example, source and target. Alone, they may have other `features` than their
        own: dense rows, or sparse rows of coefficients, a column a node, that mix the nodes'
        features. Batches share one forward pass; one that gets its own backward pass is cheaper
        `separate`.
        """
        targets = self.targets(examples, self._seen(examples, edges, features))
        self.plan.add(targets, separate)
        return targets

    def probe(self, nodes: Tensor, *, previous: bool = False) -> Probe:
        """Declare distinct nodes whose hidden states the steps need, on today's graph or the
        `previous` one."""
        probe = Probe(View(self.previous_graph if previous else self.graph, nodes, self.store))
        self.plan.add(probe)
        return probe

    def train_on(
        self,
        examples: Examples,
        *,
        edges: Edges = "all",
        features: Tensor | SparseRows | None = None,
    ) -> None:
        """Take the task loss over `examples` instead, seen as in `batch`."""
        old = self.main
        self.objective.main = self.targets(examples, self._seen(examples, edges, features))
        self.plan.share([self.main, *(part for part in self.plan.shared if part is not old)])

    def restart(self) -> None:
        """Give the model new first weights, and the optimiser no history."""
        require(not self.plan.started, "restart() belongs in before_task")
        self._restart()

    def add_loss(self, name: str, term: Term) -> None:
        """Add a term to every step's loss: a batch's cross-entropy, or `term(step)`."""
        require(name not in self.objective.terms, f"this task has a loss term {name!r} already")
        self.objective.terms[name] = term

    def share_loss(self, examples: Examples, *batches: Targets) -> None:
        """Reweight the main batch and `batches`, which together hold `examples`, so that their
        losses add up to one class-balanced loss."""
        parts = [self.main, *batches]
        weights = self.balance(self.examples + examples).split([len(p.labels) for p in parts])
        for part, own in zip(parts, weights, strict=True):
            part.weights = own

    def penalize(self, importance: Weights, anchor: Weights) -> None:
        """Add `sum(importance * (w - anchor) ** 2)` to the loss, inside the optimiser's pass. The
        tensors are copied, and may cover only some of the weights."""
        weights, copies = self.model.weights(), Penalty({}, {})
        for name in importance:
            if name not in weights:
                raise unknown("weight", name, weights)
            for part, given, copy in zip(
                Penalty._fields, (importance, anchor), copies, strict=True
            ):
                shape = list(weights[name].shape)
                fits = name in given and list(given[name].shape) == shape
                require(fits, f"penalize: {part}[{name!r}] must have its weight's shape, {shape}")
                copy[name] = torch.empty_like(weights[name]).copy_(given[name].detach())
        self.objective.penalize(copies)

    def train(self, name: str, tensor: Tensor) -> Tensor:
        """Have this task's steps train a tensor of the strategy's own, in place, and return it."""
        like = self.store
        fits = tensor.is_leaf and tensor.is_contiguous() and tensor.device == like.device
        require(
            fits and tensor.dtype == like.dtype and not self.plan.started,
            f"train({name!r}) belongs in before_task, and needs a contiguous leaf tensor of "
            f"{like.dtype} on {like.device}",
        )
        self.objective.tensors[OWN_PREFIX + name] = tensor.requires_grad_()
        return tensor

    def logits(self) -> Tensor:
        """The logits of the main batch at the present weights, outside a step."""
        return self.plan.pass_of(self.main).run()[self.main]

    def loss(self) -> Tensor:
        """The task loss at the present weights, outside a step."""
        return self.main.loss(self.logits())

    @torch.no_grad()
    def hidden(self, nodes: Tensor) -> Tensor:
        """The nodes' last hidden layer at the present weights, outside a step."""
        return self.model(self.model.prepare([], [self.view(nodes)])).hidden

    @torch.no_grad()
    def probabilities(self, nodes: Tensor) -> Tensor:
        """The model's `[nodes, classes so far]` for distinct nodes, outside a step. In the task
        scenario only this task's classes have any."""
        logits = self.model(self.model.prepare([self.view(nodes)])).logits
        if self.scenario == "task":
            logits = logits.masked_fill(~self.task_classes[self.index], -torch.inf)
        return logits.softmax(dim=1)

    def note(self, text: str) -> None:
        """Tell the user something, once."""
        if text not in self.notes:
            self.notes.append(text)

    def targets(self, examples: Examples, view: View | None = None) -> Targets:
        """A class-balanced loss over `examples`, which is not declared to the steps."""
        mask = self.task_classes[examples.tasks] if self.scenario == "task" else None
        view = view or self.view(examples.nodes)
        return Targets(view, examples.labels.contiguous(), self.balance(examples), mask)

    def _seen(self, examples: Examples, edges: Edges, features: Tensor | SparseRows | None) -> View:
        require(len(examples) > 0, "a batch needs at least one example")
        require(features is None or edges == "none", 'features= needs edges="none"')
        if isinstance(edges, Tensor):
            return self._on_subgraphs(examples.nodes, edges)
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
        if isinstance(features, SparseRows):
            return View(graph, rows, self.store, features)
        shape, like = [len(examples), self.store.width], self.store
        require(
            (list(features.shape), features.dtype, features.device)
            == (shape, like.dtype, like.device),
            f"features= must be {shape} of {like.dtype} on {like.device}, "
            f"got {list(features.shape)} of {features.dtype} on {features.device}",
        )
        return View(graph, rows, FeatureStore.of(features.detach()))

    def _on_subgraphs(self, centres: Tensor, edges: Tensor) -> View:
        """The subgraphs side by side: a node that is in several of them has a copy in each."""
        size = self.graph.num_nodes
        fits = edges.dim() == 2 and len(edges) == 3 and edges.dtype == torch.int64
        require(
            fits
            and bool(((edges >= 0) & (edges < size)).all() & torch.isin(edges[0], centres).all()),
            "edges= must be int64 [3, E]: for each edge, the node of one of the examples, and then "
            "a source and a target among today's nodes",
        )
        ends = torch.cat([centres * size + centres, (edges[0] * size + edges[1:]).flatten()])
        copies, places = ends.unique(return_inverse=True)
        edge_index = places[len(centres) :].view(2, edges.shape[1])
        graph = Graph.from_edge_index(edge_index, len(copies), directed=self.graph.directed)
        return View(graph, places[: len(centres)], self.store, copies % size)
