"""A two-layer GCN trained task after task in careful plain PyTorch, with no code of cgl_ext.

It normalises each graph once into a CSR matrix, propagates the dense features once, multiplies
before it aggregates the logits, and steps with fused Adam. A step computes the whole visible graph:
with isolated edges, that of the present task and of whatever the strategy replays.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from baselines.grow import entry_keys, normalised

WARM_UP = 3  # eager steps before a capture


class Draws(NamedTuple):
    """The random choices of another trainer, which make two runs comparable."""

    weights: list[Tensor]  # [features, hidden], [hidden], [hidden, classes], [classes]
    stored: Tensor  # the nodes that it ever remembered
    probed: Tensor  # those that it compared with old ones under SSRM


@dataclass(eq=False)
class Graph:
    propagated: Tensor  # the first layer's input
    spread: Callable[[Tensor], Tensor] = lambda x: x  # the product with the normalised matrix
    keys: Tensor | None = None  # target << 32 | source, with the self loops


class Batch(NamedTuple):
    parts: list[tuple[Graph, Tensor]]  # the rows of each graph, in the order of the labels
    labels: Tensor
    weights: Tensor
    barred: Tensor | None  # in the task scenario, the columns outside each row's task


class SymmetricProduct(torch.autograd.Function):
    """torch's own backward would transpose the matrix at every call."""

    @staticmethod
    def forward(ctx, matrix, x):
        ctx.matrix = matrix
        return matrix @ x.contiguous()

    @staticmethod
    def backward(ctx, grad):
        return None, SymmetricProduct.apply(ctx.matrix, grad)


class Model:
    """The network at some weights. It computes each graph once."""

    def __init__(self, weights, classes):
        self.weights, self.classes, self.outputs = weights, classes, {}

    def first_layer(self, propagated):
        return torch.addmm(self.weights[1], propagated, self.weights[0])

    def hidden(self, propagated):
        return self.first_layer(propagated).relu_()

    def output(self, graph):
        if graph not in self.outputs:
            weight, bias = (w[..., : self.classes] for w in self.weights[2:])
            self.outputs[graph] = graph.spread(self.hidden(graph.propagated) @ weight) + bias
        return self.outputs[graph]

    def logits(self, parts):
        return torch.cat([self.output(graph).index_select(0, rows) for graph, rows in parts])

    def loss(self, batch):
        logits = self.logits(batch.parts)
        if batch.barred is not None:
            logits = logits.masked_fill(batch.barred, -torch.inf)
        return functional.cross_entropy(logits, batch.labels, reduction="none") @ batch.weights


@dataclass(eq=False)
class Trainer:
    """The `bare` strategy, and the hooks of the others."""

    x: Tensor  # every node's features, in order of arrival
    max_classes: int
    draws: Draws
    scenario: str = "class"
    isolated: bool = False
    capture: bool = False
    lr: float = 0.005
    weight_decay: float = 5e-4

    capturable = True

    def __post_init__(self):
        # Columns of classes to come are zero and get no gradient, so Adam leaves them alone.
        first, last = self.draws.weights[:2], self.draws.weights[2:]
        last = [functional.pad(w, (0, self.max_classes - w.shape[-1])) for w in last]
        self.weights = [w.to(self.x, copy=True).requires_grad_() for w in (*first, *last)]
        self.optimizer = self.adam(self.weights)
        self.label, self.task_of = torch.full((2, len(self.x)), -1, device=self.x.device)
        self.in_task = self.x.new_zeros(0, self.max_classes, dtype=torch.bool)
        self.classes, self.starts, self.keys = [], [0], []
        self.memory = self.label[:0]
        self.span = lru_cache(None if self.isolated else 3)(self.build_graph)

    def adam(self, weights):
        settings = {"lr": self.lr, "weight_decay": self.weight_decay}
        return torch.optim.Adam(weights, fused=True, capturable=self.capture, **settings)

    def entries(self, edge_index, nodes):
        return entry_keys(edge_index, nodes)

    def operator(self, keys, size):
        """The distinct keys, and the product with their normalised matrix."""
        keys, matrix = normalised(keys, size)
        matrix = matrix.to(self.x.dtype)
        return keys, lambda x: SymmetricProduct.apply(matrix, x)

    def graph_from(self, keys, x):
        keys, spread = self.operator(keys, len(x))
        return Graph(spread(x), spread, keys)

    def build_graph(self, first, last):
        start, end = self.starts[first], self.starts[last + 1]
        keys = torch.cat(self.keys[first : last + 1]) - (start << 32 | start)
        return self.graph_from(keys, self.x[start:end])

    def parts(self, nodes, previous=False):
        """Where `nodes`, which are in order of task, lie in today's graph or the previous one."""
        if not self.isolated:
            return [(self.span(0, self.task - previous), nodes)]
        starts = torch.tensor(self.starts, device=nodes.device)
        arrived = torch.bucketize(nodes, starts, right=True) - 1
        return [
            (self.span(task, task), nodes[arrived == task] - self.starts[task])
            for task in arrived.unique().tolist()
        ]

    def propagated(self, nodes, previous=False):
        return torch.cat([graph.propagated[rows] for graph, rows in self.parts(nodes, previous)])

    def batch(self, nodes, parts=None):
        """A class-balanced loss over `nodes`; in the task scenario, the mean of one a task."""
        labels, tasks = self.label[nodes], self.task_of[nodes]
        groups = tasks if self.scenario == "task" else torch.zeros_like(tasks)
        weights = self.x.new_empty(len(nodes))
        for group in groups.unique():
            own = labels[groups == group]
            inverse = 1 / own.bincount()[own].to(weights)
            weights[groups == group] = inverse / inverse.sum() / len(groups.unique())
        barred = ~self.in_task[tasks, : len(self.classes)] if self.scenario == "task" else None
        return Batch(parts or self.parts(nodes), labels, weights, barred)

    def model(self, weights=None):
        return Model(weights or self.weights, len(self.classes))

    def gradients(self, loss, **options):
        return torch.autograd.grad(loss, self.weights, materialize_grads=True, **options)

    def drawn(self, nodes):
        """Those of the present task's training nodes that are among `nodes`."""
        return self.train[torch.isin(self.train, nodes.to(self.train))]

    def arrive(self, arrival):
        """Take in a task's nodes, edges and labels."""
        self.task, self.old_classes = len(self.keys), len(self.classes)
        self.starts.append(self.starts[-1] + arrival.x.shape[0])
        new = torch.arange(*self.starts[-2:], device=self.x.device)
        self.keys.append(self.entries(arrival.edge_index.to(new), new))
        self.train, labels = (part.to(new) for part in arrival.train)
        self.classes += sorted(set(labels.unique().tolist()) - set(self.classes))
        self.label[self.train] = (labels[:, None] == new.new_tensor(self.classes)).nonzero()[:, 1]
        self.task_of[self.train] = self.task
        self.in_task = functional.pad(self.in_task, (0, 0, 0, 1))
        self.in_task[-1, self.label[self.train]] = True

    def skip(self, arrival, build):
        """Take in a task untrained, so that later tasks cost what they would in a whole run."""
        self.arrive(arrival)
        self.keep(self.drawn(self.draws.stored))
        if build:
            self.parts(self.train)

    def keep(self, nodes):
        self.memory = torch.cat([self.memory, nodes])

    def learn(self, arrival, epochs, on_step=lambda done: None):
        self.arrive(arrival)
        self.main = self.batch(self.train)
        self.before_task()
        step = self.step
        for done in range(1, epochs + 1):
            if self.capture and done == WARM_UP + 1:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    self.step()
                step = graph.replay
            step()
            on_step(done)
        self.after_task()

    def step(self):
        self.descend(self.gradients(self.loss(self.model())))

    def descend(self, gradients):
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient.contiguous()
        self.optimizer.step()

    def before_task(self):
        pass

    def loss(self, model):
        return model.loss(self.main)

    def after_task(self):
        pass

    @torch.no_grad()
    def scores(self, nodes):
        return self.model().logits(self.parts(nodes.to(self.x.device)))
