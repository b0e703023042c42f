"""Every gradient strategy as its formula is printed: dense matrices, the whole graph, and one term
in the loss for each penalty. It shares no code with cgl_ext, and takes its random choices as given.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from scipy.optimize import nnls
from torch import Tensor
from torch.nn import functional

FIRST_RATE = 0.005


def normalised(links, norm):
    degree = links.sum(1, keepdim=True)
    return {"sym": links / (degree * degree.T).sqrt(), "mean": links / degree, "sum": links}[norm]


class Graph(NamedTuple):
    inputs: Tensor  # what the first layer multiplies
    spread: Tensor  # the output layer's aggregation

    @staticmethod
    def without_edges(inputs):
        return Graph(inputs, torch.eye(len(inputs), dtype=inputs.dtype))


@dataclass(eq=False)
class Bare:
    x: Tensor  # every node's features, in order of arrival
    max_classes: int
    draws: Any  # the first weights, what each task keeps and replays, and the nodes SSRM probes
    setting: Any  # the scenario, the norm and whether edges are directed
    lr: float

    def __post_init__(self):
        self.start_from(self.draws.weights)
        self.links = torch.eye(len(self.x), dtype=self.x.dtype)  # [target, source]
        self.label, self.task_of = torch.full((2, len(self.x)), -1)
        self.in_task = torch.zeros(0, self.max_classes, dtype=torch.bool)
        self.classes, self.nodes, self.task, self.graph = [], 0, -1, None
        self.memory, self.penalties = self.label[:0], []

    def start_from(self, weights):
        # The columns of classes yet to come are zero and get no gradient, so Adam leaves them.
        last = [functional.pad(w, (0, self.max_classes - w.shape[-1])) for w in weights[2:]]
        self.weights = [w.to(self.x, copy=True).requires_grad_() for w in (*weights[:2], *last)]
        self.optimizer = self.adam(self.weights)

    def adam(self, weights):
        return torch.optim.Adam(weights, lr=self.lr, weight_decay=5e-4, fused=True)

    def graph_of(self, links, x):
        matrix = normalised(links, self.setting.norm)
        return Graph(matrix @ x, matrix)

    def learn(self, arrival, epochs, on_step):
        self.task, self.old_classes = self.task + 1, len(self.classes)
        self.nodes = n = self.nodes + arrival.x.shape[0]
        source, target = arrival.edge_index
        self.links[target, source] = 1
        if not self.setting.directed:
            self.links[source, target] = 1
        self.previous, self.graph = self.graph, self.graph_of(self.links[:n, :n], self.x[:n])
        self.train, labels = arrival.train
        self.classes += sorted(set(labels.tolist()) - set(self.classes))
        self.label[self.train] = torch.tensor([self.classes.index(c) for c in labels.tolist()])
        self.task_of[self.train] = self.task
        self.in_task = functional.pad(self.in_task, (0, 0, 0, 1))
        self.in_task[-1, self.label[self.train]] = True
        self.before_task()
        for _ in range(epochs):
            self.step()
            on_step()
        self.after_task()

    def logits(self, weights, graph=None):
        inputs, spread = graph or self.graph
        hidden = (inputs @ weights[0] + weights[1]).relu()
        return (spread @ (hidden @ weights[2]) + weights[3])[:, : len(self.classes)]

    def balanced(self, logits, nodes):
        """The mean over classes of their mean loss; in the task scenario, first within a task."""
        labels, groups = self.label[nodes], torch.zeros_like(nodes)
        if self.setting.scenario == "task":
            groups = self.task_of[nodes]
            logits = logits.masked_fill(~self.in_task[groups, : len(self.classes)], -torch.inf)
        same_group = groups[:, None] == groups
        inverse = 1 / (same_group & (labels[:, None] == labels)).sum(1).double()
        weights = inverse / (same_group * inverse).sum(1) / len(groups.unique())
        return functional.cross_entropy(logits, labels, reduction="none") @ weights

    def task_loss(self, weights, nodes=None):
        nodes = self.train if nodes is None else nodes
        return self.balanced(self.logits(weights)[nodes], nodes)

    def loss(self, weights):
        return self.task_loss(weights)

    def gradients(self, loss, **options):
        return torch.autograd.grad(loss, self.weights, materialize_grads=True, **options)

    def step(self):
        penalty = sum((f * (w - anchor) ** 2).sum() for f, w, anchor in self.penalties)
        self.descend(self.gradients(self.loss(self.weights) + penalty))

    def descend(self, gradients):
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient.contiguous()
        self.optimizer.step()

    def drawn(self, nodes):
        """Those of the present task's training nodes that are among `nodes`."""
        return self.train[torch.isin(self.train, nodes.cpu())]

    def remember(self, budget=None):
        """Keep what the learner kept. A class has its whole budget, from old and new nodes."""
        candidates = torch.cat([self.memory, self.train])
        kept = torch.isin(candidates, self.draws.kept[self.task])
        if budget is not None:
            labels = self.label[candidates]
            assert labels.bincount(kept).tolist() == labels.bincount().clamp(max=budget).tolist()
        self.memory = candidates[kept]
        return kept

    def stored_in(self, task):
        return self.memory[self.task_of[self.memory] == task]

    def before_task(self):
        pass

    def after_task(self):
        pass


class Joint(Bare):
    def loss(self, weights):
        return self.task_loss(weights, (self.label >= 0).nonzero()[:, 0])


@dataclass(eq=False)
class EWC(Bare):
    strength: float = 1e4

    def protect(self, importance):
        pairs = zip(importance, self.weights, strict=True)
        self.penalties += [(f, w, w.detach().clone()) for f, w in pairs]

    def after_task(self):
        self.protect([self.strength * g**2 for g in self.gradients(self.task_loss(self.weights))])


class MAS(EWC):
    totals, seen = (0, 0, 0, 0), 0

    def after_task(self):
        logits = self.logits(self.weights)[self.train]
        if self.setting.scenario == "task":
            logits = logits[:, self.in_task[-1, : len(self.classes)]]
        gradients, size = self.gradients(logits.square().mean()), len(self.train)
        self.totals = [t + size * g**2 for t, g in zip(self.totals, gradients, strict=True)]
        self.seen, self.penalties = self.seen + size, []
        self.protect([self.strength * total / self.seen for total in self.totals])


@dataclass(eq=False)
class TWP(EWC):
    lambda_l: float = 1e4
    lambda_t: float = 1e4
    beta: float = 0.01

    def loss(self, weights):
        gradients = self.gradients(self.task_loss(weights), create_graph=True)
        return self.task_loss(weights) + self.beta * sum(g.abs().sum() for g in gradients)

    def after_task(self):
        h = self.graph.inputs @ self.weights[0] + self.weights[1]
        scores = functional.leaky_relu(h[self.train].tanh() @ h.T, 0.2)
        attention = scores.masked_fill(self.graph.spread[self.train] == 0, -torch.inf).softmax(1)
        of_loss, of_topology = map(self.gradients, (self.task_loss(self.weights), attention.norm()))
        pairs = zip(of_loss, of_topology, strict=True)
        self.protect([self.lambda_l * a**2 + self.lambda_t * b**2 for a, b in pairs])


@dataclass(eq=False)
class LwF(Bare):
    weight: float = 1.0
    temperature: float = 2.0

    def softened(self, weights):
        return self.logits(weights)[self.train, : self.old_classes] / self.temperature

    def before_task(self):
        self.targets = self.softened(self.weights).detach().softmax(1)

    def loss(self, weights):
        distilled = -(self.targets * self.softened(weights).log_softmax(1)).sum(1).mean()
        return self.task_loss(weights) + self.weight * distilled


@dataclass(eq=False)
class GEM(Bare):
    margin: float = 0.5
    memories: int = 100

    projections = 0

    def step(self):
        losses = [self.task_loss(self.weights, self.stored_in(task)) for task in range(self.task)]
        losses.append(self.loss(self.weights))
        rows = torch.stack([torch.cat([g.flatten() for g in self.gradients(v)]) for v in losses])
        old, gradient = rows[:-1], rows[-1]
        if (old @ gradient < 0).any():
            self.projections += 1
            gradient = gradient + self.dual(old @ old.T, old @ gradient) @ old
        pieces = gradient.split([w.numel() for w in self.weights])
        self.descend([piece.view_as(w) for piece, w in zip(pieces, self.weights, strict=True)])

    def dual(self, gram, products):
        """argmin v'(gram + ridge)v / 2 + products'v over v >= margin, as least squares."""
        matrix = gram + 1e-3 * torch.eye(len(gram), dtype=gram.dtype)
        root, linear = torch.linalg.cholesky(matrix), products + self.margin * matrix.sum(1)
        excess, _ = nnls(root.T.numpy(), -torch.linalg.solve(root, linear).numpy())
        return torch.from_numpy(excess) + self.margin

    def after_task(self):
        self.remember()


@dataclass(eq=False)
class ERGNN(Bare):
    budget: int = 10
    variant: str = "default"

    def before_task(self):
        if self.variant == "cglb":
            self.remember(self.budget)

    def loss(self, weights):
        replays = [self.memory] if self.task else []
        if self.variant == "cglb" and self.setting.scenario == "task":
            replays = filter(len, map(self.stored_in, range(self.task)))
        loss, b = self.task_loss(weights), len(self.memory) / (len(self.memory) + len(self.train))
        for nodes in replays:
            logits = self.logits(weights, Graph.without_edges(self.x[nodes]))
            loss = b * loss + (1 - b) * self.balanced(logits, nodes)
        return loss

    def after_task(self):
        if self.variant != "cglb":
            self.remember(self.budget)


@dataclass(eq=False)
class MetaCLGraph(Bare):
    budget: int = 10
    update: str = "adam"
    second_order: bool = False
    paper_rate: float = 1.0
    paper_rate_lr: float = 100.0
    paper_clip: float | None = 0.5

    def before_task(self):
        first = FIRST_RATE if self.update == "adam" else self.paper_rate
        if not self.task:
            self.rates = [torch.full_like(w, first, requires_grad=True) for w in self.weights]
            self.rate_optimizer = self.adam(self.rates)
        for rate in self.rates[2:]:  # weight decay has moved the rates of classes yet to come
            rate.data[..., self.old_classes :] = first
            for name, moment in self.rate_optimizer.state[rate].items():
                if name != "step":
                    moment[..., self.old_classes :] = 0
        self.count, self.means, self.squares = 0, [0] * 4, [0] * 4
        tasks = self.task_of[self.memory]
        links = self.links[self.memory][:, self.memory] * (tasks[:, None] == tasks)
        self.buffer = self.graph_of(links, self.x[self.memory])

    def loss(self, weights):
        logits = torch.cat([self.logits(weights)[self.train], self.logits(weights, self.buffer)])
        return self.balanced(logits, torch.cat([self.train, self.memory]))

    def inner_adam(self, at, gradient):
        gradient = gradient.clamp(-0.15, 0.15)
        mean = 0.9 * self.means[at] + 0.1 * gradient
        square = 0.99 * self.squares[at] + 0.01 * gradient**2
        self.means[at], self.squares[at] = mean.detach(), square.detach()
        return mean / (1 - 0.9**self.count) / (square / (1 - 0.99**self.count) + 1e-8).sqrt()

    def clip(self, gradients):
        norm = torch.cat([g.detach().flatten() for g in gradients]).norm()
        return min(1, (self.paper_clip or torch.inf) / (norm + 1e-6))

    def step(self):
        self.count += 1
        inner = self.gradients(self.task_loss(self.weights), create_graph=self.second_order)
        rates = self.rates
        if self.update == "adam":
            inner = [self.inner_adam(*pair) for pair in enumerate(inner)]
            rates = [functional.leaky_relu(rate, 0.2) for rate in rates]
        else:
            inner = [self.clip(inner) * gradient for gradient in inner]
        self.fast = [w - r * g for w, r, g in zip(self.weights, rates, inner, strict=True)]
        self.optimizer.zero_grad()
        self.rate_optimizer.zero_grad()
        self.loss(self.fast).backward()
        if self.update == "adam":
            for optimizer in self.optimizer, self.rate_optimizer:
                torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 2.0)
                optimizer.step()
            return
        clip = self.clip([w.grad for w in self.weights])
        for w, fast, rate in zip(self.weights, self.fast, self.rates, strict=True):
            w.data.copy_(fast.data - rate.data.relu() * clip * w.grad)
            rate.data.sub_(self.paper_rate_lr * clip * rate.grad)

    def after_task(self):
        if self.update == "adam":  # it is the fast weights that this update trains
            for w, fast in zip(self.weights, self.fast, strict=True):
                w.data.copy_(fast.data)
        self.remember(self.budget)


@dataclass(eq=False)
class TEM(Bare):
    budget: int = 400

    rows = ()

    def graph_of(self, links, x):
        matrix = 0.95 * normalised(links, "sym")
        return Graph.without_edges(matrix @ (matrix @ x + 0.05 * x) + 0.05 * x)

    def loss(self, weights):
        graph = Graph.without_edges(torch.cat([self.graph.inputs[self.train], *self.rows]))
        return self.balanced(self.logits(weights, graph), torch.cat([self.train, self.memory]))

    def after_task(self):
        rows = torch.cat([*self.rows, self.graph.inputs[self.train]])
        self.rows = (rows[self.remember(self.budget)],)


@dataclass(eq=False)
class SSM(Bare):
    budget: int = 10
    neighbours: tuple = (5, 5)

    def before_task(self):
        self.subgraphs = []
        for centre in self.memory:
            owner, source, target = self.draws.buffers[self.task]["subgraphs"]
            source, target = source[owner == centre], target[owner == centre]
            assert self.links[target, source].all()
            links = torch.eye(self.nodes, dtype=self.x.dtype)
            links[target, source] = 1
            links = links if self.setting.directed else links.maximum(links.T)
            inputs, spread = self.graph_of(links, self.x[: self.nodes])
            read = spread[centre] != 0
            self.subgraphs.append(Graph(inputs[read], spread[centre, read][None]))

    def loss(self, weights):
        replayed = [self.logits(weights, subgraph) for subgraph in self.subgraphs]
        logits = torch.cat([self.logits(weights)[self.train], *replayed])
        return self.balanced(logits, torch.cat([self.train, self.memory]))

    def after_task(self):
        self.remember(self.budget)


@dataclass(eq=False)
class CaT(Bare):
    """The synthetic rows are given. Each has the label of the node that it started from."""

    budget: int = 10
    encoders: int = 0

    def before_task(self):
        self.remember(self.budget)

    def synthetic(self, weights):
        buffer = self.draws.buffers[self.task]
        return self.logits(weights, Graph.without_edges(buffer["rows"])), buffer["memory"][0]

    def loss(self, weights):
        return self.balanced(*self.synthetic(weights))


class PUMA(CaT):
    def before_task(self):
        super().before_task()
        self.start_from(self.draws.starts[self.task])


@dataclass(eq=False)
class DeLoMe(CaT):
    tau: float = 1.0

    def before_task(self):
        pass

    def loss(self, weights):
        logits, nodes = self.logits(weights)[self.train], self.train
        if self.task:
            logits, nodes = map(
                torch.cat, zip((logits, nodes), self.synthetic(weights), strict=True)
            )
        labels, tasks = self.label[nodes], self.task_of[nodes]
        logits = logits + self.tau * (labels.bincount().double() / len(labels)).log()
        if self.setting.scenario == "task":
            logits = logits.masked_fill(~self.in_task[tasks, : len(self.classes)], -torch.inf)
        return sum(
            functional.cross_entropy(logits[tasks == t], labels[tasks == t]) for t in tasks.unique()
        )

    def after_task(self):
        self.remember(self.budget)


def mean_kernel(x, y):
    distances = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")
    return sum((-alpha * distances).exp().mean() for alpha in (1, 0.1, 0.01))


@dataclass(eq=False)
class SSRM(Bare):
    """Listed before another strategy among a class's bases, it wraps that strategy."""

    shift_weight: float = 0.5
    task_weight: float = 0.1

    def loss(self, weights):
        loss, old = super().loss(weights), self.draws.kept[self.task - 1]
        if not self.task:
            return loss
        previous, present = (
            g.inputs @ weights[0] + weights[1] for g in (self.previous, self.graph)
        )
        before, new = previous[old].relu(), self.drawn(self.draws.probed)
        terms = [(self.task_weight, present[new].relu())]
        if not torch.allclose(self.previous.inputs[old], self.graph.inputs[old], 0, 1e-12):
            terms.append((self.shift_weight, present[old].relu()))
        for weight, z in terms:
            mmd2 = mean_kernel(before, before) + mean_kernel(z, z) - 2 * mean_kernel(before, z)
            loss = loss + weight * mmd2
        return loss


KINDS = Bare, Joint, EWC, MAS, LwF, GEM, TWP, ERGNN, MetaCLGraph, TEM, SSM, CaT, PUMA, DeLoMe


def formula(name):
    """The class of the strategy called `name`, such as "gem+ssrm"."""
    inner, wrapped, _ = name.partition("+ssrm")
    kind = next(kind for kind in KINDS if kind.__name__.lower() == inner)
    return dataclass(eq=False)(type(name, (SSRM, kind), {})) if wrapped else kind
