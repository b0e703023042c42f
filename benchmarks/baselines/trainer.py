"""A whole run in the class scenario, in careful plain PyTorch with no code of cgl_ext.

It does all that `cgl.run` does: it splits the nodes, cuts the tasks, measures how far each batch
shifts the old nodes, trains, and scores every task's validation and test nodes after each task.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn import functional

from baselines.fields import Field, Part, Sparse, cheapest_factors, picker
from baselines.mmd import whole

TRAIN, VALIDATION, TEST = range(3)
WARM_UP = 3  # eager steps before a CUDA graph is captured
SHIFT_SAMPLE = 256


class Data(NamedTuple):
    """A graph as the peer's user would store it. Loading is timed on neither side."""

    x: Tensor | sp.csr_array
    links: sp.csr_array  # symmetric, with self loops; only the pattern is read
    y: np.ndarray  # labels from 0, with no gap
    task_of_class: np.ndarray  # rising

    @staticmethod
    def of(x, edge_index, y, task_of_class):
        x = x if sp.issparse(x) else sp.csr_array(x.numpy())
        x = x if x.nnz < 0.15 * np.prod(x.shape) else torch.from_numpy(x.toarray())
        ends = edge_index.int().numpy()
        links = sp.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(y), len(y)))
        links = links + links.T + sp.eye_array(len(y), dtype=bool, format="csr")
        return Data(x, links, y.numpy(), np.asarray(task_of_class))


class Draws(NamedTuple):
    """Another trainer's random choices. A run that repeats them must give the same scores."""

    weights: list[Tensor]  # [features, hidden], [hidden], [hidden, classes], [classes]
    stored: Tensor  # every node that it remembered
    probed: Tensor  # the new nodes that SSRM compared with old ones
    roles: np.ndarray | None = None  # TRAIN, VALIDATION or TEST for each node, in order of arrival


def within_groups(links, group):
    """`links` without the entries that join two groups."""
    same = np.repeat(group, np.diff(links.indptr)) == group.take(links.indices)
    links = sp.csr_array((same, links.indices.copy(), links.indptr.copy()), links.shape)
    links.eliminate_zeros()
    return links


@dataclass(eq=False)
class Trainer:
    """The `bare` strategy, and the hooks of the others. Nodes are numbered in order of arrival."""

    data: Data
    isolated: bool = False
    epochs: int = 200
    hidden: int = 256
    lr: float = 0.005
    weight_decay: float = 5e-4
    dtype: str = "float32"
    device: str = "cpu"
    capture: bool = False
    draws: Draws | None = None

    capturable = True

    def run(self):
        """The last task's mean test accuracy. `self.rows` and `self.shifts` have the rest."""
        self.cut()
        self.start_weights()
        self.memory = np.empty(0, np.int64)
        self.rows, self.shifts, self.tested = [], [], []
        self.graph = self.normalised(self.links) if self.isolated else None
        for task, end in enumerate(self.ends):
            self.task, self.previous = task, self.graph
            if not self.isolated:
                self.graph = self.normalised(self.links[:end, :end])
                self.measure_shift()
            self.learn()
            self.evaluate()
        return self.rows[-1][TEST].mean()

    def cut(self):
        x, links, y, task_of_class = self.data
        self.rng = np.random.default_rng(0)
        order = task_of_class[y].argsort(stable=True)
        self.y = y[order]
        self.task_of = task_of_class[self.y]
        self.ends = np.bincount(self.task_of).cumsum()
        self.like = torch.empty(0, dtype=getattr(torch, self.dtype), device=self.device)
        self.x = x[order] if sp.issparse(x) else x[torch.from_numpy(order)].to(self.like)
        links = within_groups(links, task_of_class[y].astype(np.int16)) if self.isolated else links
        links, place = links[order], order.argsort().astype(np.int32)
        self.links = sp.csr_array(
            (links.data, place.take(links.indices), links.indptr), links.shape
        )
        ranks = self.ranks_in_class(np.arange(len(y)), self.rng.random(len(y)))
        fifth = ((np.bincount(y) + 2) // 5)[self.y]
        roles = np.select([ranks < fifth, ranks < 2 * fifth], [TEST, VALIDATION], TRAIN)
        self.roles = self.draws.roles if self.draws else roles

    def ranks_in_class(self, nodes, keys):
        """How many of `nodes` with the same label have a lower key."""
        order = np.lexsort([keys, self.y[nodes]])
        labels, ranks = self.y[nodes][order], np.empty(len(nodes), np.int64)
        ranks[order] = np.arange(len(nodes)) - labels.searchsorted(labels)
        return ranks

    def normalised(self, links, width=None):
        degrees = np.diff(links.indptr)
        scale = degrees.astype(self.dtype) ** -0.5
        values = np.repeat(scale, degrees) * scale.take(links.indices)
        shape = links.shape[0], width or len(self.y)
        return sp.csr_array((values, links.indices, links.indptr), shape)

    def start_weights(self):
        """The columns of classes yet to come are zero and get no gradient, so Adam leaves them."""
        generator, weights = torch.Generator().manual_seed(0), []
        first_classes = np.count_nonzero(self.data.task_of_class == 0)
        for rows, columns in (self.x.shape[1], self.hidden), (self.hidden, first_classes):
            weight = torch.empty(rows, columns).uniform_(-1, 1, generator=generator) / rows**0.5
            weights += [weight, torch.zeros(columns)]
        weights = self.draws.weights if self.draws else weights
        last = [functional.pad(w, (0, self.y.max() + 1 - first_classes)) for w in weights[2:]]
        last[0] = last[0].T.contiguous()
        self.weights = [w.to(self.like, copy=True).requires_grad_() for w in (*weights[:2], *last)]
        self.optimizer, self.classes = self.adam(self.weights), 0

    def adam(self, weights, **options):
        options |= {"lr": self.lr, "weight_decay": self.weight_decay, "capturable": self.capture}
        return torch.optim.Adam(weights, fused=True, **options)

    def tensor(self, array):
        return torch.from_numpy(array).to(self.device)

    def pick(self, nodes):
        return picker(nodes, len(self.y), self.dtype)

    def field(self, *parts, repeated=True):
        head, mix = Part.joined(parts)
        factors = cheapest_factors(self.x, [mix], self.weights[0], repeated)
        return Field(factors, Sparse(head, self.like))

    def field_of(self, nodes, repeated=True):
        return self.field(Part.on_graph(self.graph, nodes), repeated=repeated)

    def embed(self, graph, nodes):
        factors = cheapest_factors(self.x, [graph[nodes]], self.weights[0], False)
        return Field(factors).hidden(self.weights)

    def targets(self, nodes):
        """[classes, nodes]: minus each node's weight in a class-balanced loss, at its label."""
        labels, targets = self.y[nodes], np.zeros((self.classes, len(nodes)), self.dtype)
        counts = np.bincount(labels)
        targets[labels, np.arange(len(nodes))] = -1 / (counts[labels] * np.count_nonzero(counts))
        return self.tensor(targets)

    def cross_entropy(self, logits, targets):
        return logits.log_softmax(0).flatten() @ targets.flatten()

    def gradients(self, loss, **options):
        return torch.autograd.grad(loss, self.weights, materialize_grads=True, **options)

    def learn(self):
        self.old_classes = self.classes
        self.classes = np.count_nonzero(self.data.task_of_class <= self.task)
        self.train = np.flatnonzero((self.roles == TRAIN) & (self.task_of == self.task))
        self.before_task()
        step = self.step
        for epoch in range(self.epochs):
            if self.capture and epoch == WARM_UP:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    self.step()
                step = graph.replay
            step()
        self.after_task()

    def before_task(self):
        self.main, self.wanted = self.field_of(self.train), self.targets(self.train)

    def logits(self):
        return self.main.logits(self.weights, self.classes)

    def loss(self):
        return self.cross_entropy(self.logits(), self.wanted)

    def step(self):
        self.descend(self.gradients(self.loss()))

    def descend(self, gradients):
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient.contiguous()
        self.optimizer.step()
        for weight in self.weights:  # the next gradient can then take the same, cached memory
            weight.grad = None

    def after_task(self):
        pass

    def accuracies(self, nodes, scores):
        """The class-balanced accuracy of each task among `nodes`."""
        labels, right = self.y[nodes], scores.argmax(1) == self.y[nodes]
        by_class = 100 * np.bincount(labels, right) / np.bincount(labels)
        tasks = self.data.task_of_class[: len(by_class)]
        return np.bincount(tasks, by_class) / np.bincount(tasks)

    def scored(self, field):
        return field.logits(self.weights, self.classes).cpu().numpy().T

    @torch.no_grad()
    def measure_shift(self):
        if self.task:
            nodes = np.flatnonzero((self.roles == TEST) & (self.task_of == 0))
            accuracy = self.accuracies(nodes, self.scored(self.field_of(nodes, repeated=False)))
            old = self.ends[self.task - 1]
            sample = self.rng.choice(old, min(old, SHIFT_SAMPLE), replace=False)
            states = (self.embed(graph, sample) for graph in (self.previous, self.graph))
            self.shifts.append((accuracy[0], float(whole(*states, "laplacian"))))

    @torch.no_grad()
    def evaluate(self):
        """An isolated task's field is built once; an evolving graph needs a new one each time."""
        nodes = np.flatnonzero(self.roles[: self.ends[self.task]] != TRAIN)
        if self.isolated:
            self.tested.append(self.field_of(nodes[self.task_of[nodes] == self.task]))
        fields = self.tested or [self.field_of(nodes, repeated=False)]
        self.scores = np.concatenate([self.scored(field) for field in fields])
        own = {role: self.roles[nodes] == role for role in (VALIDATION, TEST)}
        self.rows.append({r: self.accuracies(nodes[at], self.scores[at]) for r, at in own.items()})
