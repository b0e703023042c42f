"""Every gradient strategy in plain PyTorch, from its formula.

They are the peers of whole runs and, in float64, the tests' oracles. A costly sampler is run so
that its time counts, but the nodes kept are those in `draws`, so that the results can be compared.
"""

from dataclasses import dataclass

import torch
from scipy.optimize import nnls
from torch.nn import functional

from baselines.coverage import by_cdist
from baselines.mmd import kernel_sum
from baselines.trainer import Graph, Trainer

FIRST_RATE = 0.005
SOURCE = (1 << 32) - 1  # the source's bits in an edge's key


@dataclass(eq=False)
class Remembering(Trainer):
    budget: int = 10

    def priority(self):
        """ER-GNN's coverage: how many nodes of other classes lie near each training node."""
        x, labels = self.x[self.train], self.label[self.train]
        sample = torch.randperm(len(x), device=x.device)[:256]
        between = torch.cdist(x[sample], x[sample])[labels[sample, None] != labels[sample]]
        return by_cdist(x, labels, between.quantile(0.1) if len(between) else 0.0)

    def remember(self):
        ranked = self.train[self.priority().argsort()]
        labels = self.label[ranked]
        own = torch.cat([ranked[labels == label][: self.budget] for label in labels.unique()])
        chosen = self.drawn(self.draws.stored)
        assert len(chosen) == len(own), "the other trainer stored another number of nodes"
        self.keep(chosen)

    def of_task(self, task):
        return self.memory[self.task_of[self.memory] == task]


class Joint(Trainer):
    def __post_init__(self):
        self.isolated = False  # all tasks are visible, and one matrix is quicker than many
        super().__post_init__()

    def before_task(self):
        self.main = self.batch((self.label >= 0).nonzero()[:, 0])


@dataclass(eq=False)
class EWC(Trainer):
    strength: float = 1e4

    pull = None  # the penalties' gradient is pull[0] * w - pull[1], however many there are

    def protect(self, importance, replace=False):
        """Add sum(importance * (w - the present w) ** 2) to all later losses."""
        if replace or self.pull is None:
            self.pull = [w.new_zeros(2, *w.shape) for w in self.weights]
        for pull, f, w in zip(self.pull, importance, self.weights, strict=True):
            pull[0].add_(f, alpha=2)
            pull[1].addcmul_(f, w.detach(), value=2)

    @torch.no_grad()
    def descend(self, gradients):
        for g, pull, w in zip(gradients, self.pull or (), self.weights, strict=False):
            g.addcmul_(pull[0], w).sub_(pull[1])
        super().descend(gradients)

    def after_task(self):
        self.protect([self.strength * g**2 for g in self.gradients(self.model().loss(self.main))])


class MAS(EWC):
    totals, seen = (0, 0, 0, 0), 0

    def after_task(self):
        logits = self.model().logits(self.main.parts)
        logits = logits if self.main.barred is None else logits[~self.main.barred]
        gradients, size = self.gradients(logits.square().mean()), len(self.train)
        self.totals = [t + size * g**2 for t, g in zip(self.totals, gradients, strict=True)]
        self.seen += size
        self.protect([self.strength / self.seen * total for total in self.totals], replace=True)


@dataclass(eq=False)
class TWP(EWC):
    lambda_l: float = 1e4
    lambda_t: float = 1e4
    beta: float = 0.01

    def loss(self, model):
        gradients = self.gradients(model.loss(self.main), create_graph=True)
        return super().loss(model) + self.beta * sum(g.abs().sum() for g in gradients)

    def attention(self, model):
        ((graph, rows),) = self.main.parts
        keys = graph.keys[torch.isin(graph.keys >> 32, rows)]
        target, h = keys >> 32, model.first_layer(graph.propagated)
        scores = (h.index_select(0, keys & SOURCE) * h.tanh().index_select(0, target)).sum(1)
        scores, zeros = functional.leaky_relu(scores, 0.2), h.new_zeros(len(h))
        top = zeros.scatter_reduce(0, target, scores.detach(), "amax", include_self=False)
        powers = (scores - top[target]).exp()
        return powers / zeros.index_add(0, target, powers)[target]

    def after_task(self):
        of_loss = self.gradients(self.model().loss(self.main))
        of_topology = self.gradients(self.attention(self.model()).norm())
        pairs = zip(of_loss, of_topology, strict=True)
        self.protect([self.lambda_l * a**2 + self.lambda_t * b**2 for a, b in pairs])


@dataclass(eq=False)
class LwF(Trainer):
    weight: float = 1.0
    temperature: float = 2.0

    def softened(self, model):
        return model.logits(self.main.parts)[:, : self.old_classes] / self.temperature

    @torch.no_grad()
    def before_task(self):
        self.targets = self.softened(self.model()).softmax(1) if self.task else None

    def loss(self, model):
        if self.targets is None:
            return super().loss(model)
        distilled = functional.cross_entropy(self.softened(model), self.targets)
        return super().loss(model) + self.weight * distilled


@dataclass(eq=False)
class GEM(Trainer):
    margin: float = 0.5
    memories: int = 100

    capturable = False  # the QP is solved on the host
    projections = 0

    def before_task(self):
        tasks = self.task_of[self.memory]
        self.old = [self.batch(self.memory[tasks == task]) for task in range(self.task)]
        self.rows = self.x.new_empty(self.task + 1, sum(w.numel() for w in self.weights))

    def step(self):
        model = self.model()
        losses = [*map(model.loss, self.old), self.loss(model)]
        for row, loss in zip(self.rows, losses, strict=True):
            torch.cat([g.flatten() for g in self.gradients(loss, retain_graph=True)], out=row)
        old, gradient = self.rows[:-1], self.rows[-1]
        products = old @ gradient
        if (products < 0).any():
            self.projections += 1
            gradient.addmv_(old.T, self.dual(old @ old.T, products).to(old))
        pieces = gradient.split([w.numel() for w in self.weights])
        self.descend([piece.view_as(w) for piece, w in zip(pieces, self.weights, strict=True)])

    def dual(self, gram, products):
        """argmin v'(gram + ridge)v / 2 + products'v over v >= margin, as least squares."""
        matrix = gram.double().cpu() + 1e-3 * torch.eye(len(gram), dtype=torch.float64)
        linear = products.double().cpu() + self.margin * matrix.sum(1)
        root = torch.linalg.cholesky(matrix)
        excess, _ = nnls(root.T.numpy(), -torch.linalg.solve(root, linear).numpy())
        return torch.from_numpy(excess) + self.margin

    def after_task(self):
        self.keep(self.drawn(self.draws.stored))


@dataclass(eq=False)
class ERGNN(Remembering):
    variant: str = "default"

    def before_task(self):
        if self.variant == "cglb":
            self.remember()
        groups = [self.memory] if self.task else []
        if self.variant == "cglb" and self.scenario == "task":
            groups = [self.of_task(task) for task in range(self.task)]
        self.replays = [self.batch(nodes, whole(Graph(self.x[nodes]))) for nodes in groups]

    def loss(self, model):
        loss, b = model.loss(self.main), len(self.memory) / (len(self.memory) + len(self.train))
        for replay in self.replays:
            loss = b * loss + (1 - b) * model.loss(replay)
        return loss

    def after_task(self):
        if self.variant != "cglb":
            self.remember()


@dataclass(eq=False)
class MetaCLGraph(Remembering):
    update: str = "adam"
    second_order: bool = False

    def __post_init__(self):
        super().__post_init__()
        self.rates = [torch.full_like(w, FIRST_RATE, requires_grad=True) for w in self.weights]
        self.rate_optimizer = self.adam(self.rates)

    def buffer(self):
        """The stored nodes, with the edges among those of one task."""
        place = torch.full_like(self.label, -1)
        place[self.memory] = torch.arange(len(self.memory), device=place.device)
        keys = torch.cat(self.keys)
        keys = keys[place[keys >> 32] >= 0]
        target, source = keys >> 32, keys & SOURCE
        kept = (place[source] >= 0) & (self.task_of[source] == self.task_of[target])
        return self.graph_from((place[target] << 32 | place[source])[kept], self.x[self.memory])

    def before_task(self):
        for rate in self.rates[2:]:  # weight decay has moved the rates of classes yet to come
            rate.data[..., self.old_classes :] = FIRST_RATE
            for name, moment in self.rate_optimizer.state[rate].items():
                if name != "step":
                    moment[..., self.old_classes :] = 0
        self.own, self.count = self.main, self.x.new_zeros(())
        self.moments = [w.new_zeros(2, *w.shape) for w in self.weights]
        if len(self.memory):
            nodes = torch.cat([self.train, self.memory])
            self.main = self.batch(nodes, self.own.parts + whole(self.buffer()))

    def inner_adam(self, gradient, moments):
        gradient = gradient.clamp(-0.15, 0.15)
        mean = moments[0].lerp_(gradient.detach(), 0.1)
        square = moments[1].mul_(0.99).addcmul_(gradient.detach(), gradient.detach(), value=0.01)
        if self.second_order:  # the same values, as functions of this step's gradient
            mean = mean + 0.1 * (gradient - gradient.detach())
            square = square + 0.01 * (gradient**2 - gradient.detach() ** 2)
        root = (square / (1 - 0.99**self.count)).add_(1e-8).sqrt_()
        return (mean / root).div_(1 - 0.9**self.count)

    def step(self):
        self.count += 1
        inner = self.gradients(self.model().loss(self.own), create_graph=self.second_order)
        rates = self.rates
        if self.update == "adam":
            inner = [self.inner_adam(*pair) for pair in zip(inner, self.moments, strict=True)]
            rates = [functional.leaky_relu(rate, 0.2) for rate in rates]
        fast = [
            w.addcmul(r, g, value=-1) for w, r, g in zip(self.weights, rates, inner, strict=True)
        ]
        self.optimizer.zero_grad()
        self.rate_optimizer.zero_grad()
        self.loss(self.model(fast)).backward()
        if self.update == "adam":
            for optimizer in self.optimizer, self.rate_optimizer:
                torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 2.0)
                optimizer.step()
            self.last_fast = [w.detach() for w in fast]
            return
        with torch.no_grad():
            for w, ahead, rate in zip(self.weights, fast, self.rates, strict=True):
                torch.addcmul(ahead, rate.relu(), w.grad, value=-1, out=w)
                rate.sub_(rate.grad, alpha=self.lr)

    def after_task(self):
        if self.update == "adam":  # it is the fast weights that this update trains
            for w, fast in zip(self.weights, self.last_fast, strict=True):
                w.data.copy_(fast)
        self.remember()


@dataclass(eq=False)
class TEM(Remembering):
    budget: int = 400

    rows = ()

    def graph_from(self, keys, x):
        graph = super().graph_from(keys, x)
        once = graph.propagated.lerp_(x, 0.05)
        return Graph(graph.spread(once).lerp_(x, 0.05), keys=graph.keys)

    def priority(self):
        ((graph, rows),) = self.parts(self.train)
        degrees = (graph.keys >> 32).bincount()[rows]
        return self.x.new_empty(len(rows)).exponential_() / degrees

    def before_task(self):
        rows = torch.cat([self.propagated(self.train), *self.rows])
        self.main = self.batch(torch.cat([self.train, self.memory]), whole(Graph(rows)))

    def keep(self, nodes):
        super().keep(nodes)
        self.rows = (*self.rows, self.propagated(nodes))

    def after_task(self):
        self.remember()


@dataclass(eq=False)
class SSRM(Trainer):
    """Listed before another strategy among a class's bases, it wraps that strategy."""

    shift_weight: float = 0.5
    task_weight: float = 0.1

    def before_task(self):
        super().before_task()
        old = self.draws.stored.to(self.train).sort().values
        old = old[(self.task_of[old] >= 0) & (self.task_of[old] < self.task)]
        self.terms = []
        if len(old):
            self.before = self.propagated(old, previous=True)
            self.terms.append((self.task_weight, self.propagated(self.drawn(self.draws.probed))))
            if not torch.equal(after := self.propagated(old), self.before):
                self.terms.append((self.shift_weight, after))

    def loss(self, model):
        loss = super().loss(model)
        if self.terms:
            before = model.hidden(self.before)
            within = self.mean_kernel(before, before)
        for weight, rows in self.terms:
            z = model.hidden(rows)
            mmd2 = within + self.mean_kernel(z, z) - 2 * self.mean_kernel(before, z)
            loss = loss + weight * mmd2
        return loss

    def mean_kernel(self, x, y):
        return kernel_sum(x, y, "laplacian") / (len(x) * len(y))


def whole(graph):
    return [(graph, torch.arange(len(graph.propagated), device=graph.propagated.device))]


KINDS = {kind.__name__.lower(): kind for kind in (Joint, EWC, MAS, LwF, GEM, TWP, ERGNN)}
KINDS |= {"bare": Trainer, "metaclgraph": MetaCLGraph, "tem": TEM}


def plain_strategy(name, *mixins):
    """The class of the strategy called `name`, whose methods `mixins` may override."""
    inner, wrapped, _ = name.partition("+ssrm")
    bases = (*mixins, *([SSRM] if wrapped else []), KINDS[inner])
    return dataclass(eq=False)(type(name, bases, {}))
