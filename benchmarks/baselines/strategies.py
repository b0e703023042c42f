"""Every gradient strategy as its best plain-PyTorch user would write it, in its default variant."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from scipy.optimize import nnls
from torch.nn import functional

from baselines.coverage import coverage_counts
from baselines.fields import Field, Part, Sparse, applied, cheapest_factors, compact
from baselines.mmd import kernel_sum, within_sum
from baselines.trainer import TRAIN, Trainer, within_groups

FIRST_RATE = 0.005  # MetaCLGraph's rate for each weight
RESTART = 0.05  # the share of a node's own features in each of TEM's propagations
MOST_NEW_NODES = 1000  # that SSRM compares with the old ones


class Joint(Trainer):
    def before_task(self):
        self.train = np.flatnonzero(self.roles[: self.ends[self.task]] == TRAIN)
        super().before_task()


@dataclass(eq=False)
class LwF(Trainer):
    weight: float = 1.0
    temperature: float = 2.0

    @torch.no_grad()
    def before_task(self):
        super().before_task()
        if self.task:
            soft = (self.logits()[: self.old_classes] / self.temperature).softmax(0)
            self.soft = soft * (-self.weight / len(self.train))

    def loss(self):
        if not self.task:
            return super().loss()
        logits = self.logits()
        distilled = self.cross_entropy(logits[: self.old_classes] / self.temperature, self.soft)
        return self.cross_entropy(logits, self.wanted) + distilled


@dataclass(eq=False)
class EWC(Trainer):
    """However many penalties there are, their gradient is `stiffness * w - pull`."""

    strength: float = 1e4

    stiffness = pull = ()

    def protect(self, gradients, strength):
        """Add `strength * sum(gradient ** 2 * (w - the present w) ** 2)` to all later losses."""
        if not self.stiffness:
            self.stiffness, self.pull = ([*map(torch.zeros_like, self.weights)] for _ in range(2))
        for g, s, p, w in zip(gradients, self.stiffness, self.pull, self.weights, strict=True):
            s.add_(g.square_(), alpha=2 * strength)
            p.addcmul_(g, w.detach(), value=2 * strength)

    @torch.no_grad()
    def descend(self, gradients):
        for g, s, p, w in zip(gradients, self.stiffness, self.pull, self.weights, strict=False):
            g.addcmul_(s, w).sub_(p)
        super().descend(gradients)

    def after_task(self):
        self.protect(self.gradients(self.loss()), self.strength)


class MAS(EWC):
    seen = 0

    def after_task(self):
        self.seen += len(self.train)
        share = len(self.train) / self.seen
        for stiffness in self.stiffness:
            stiffness.mul_(1 - share)
        self.protect(self.gradients(self.logits().square().mean()), share * self.strength)
        for s, p, w in zip(self.stiffness, self.pull, self.weights, strict=True):
            torch.mul(s, w.detach(), out=p)


@dataclass(eq=False)
class TWP(EWC):
    lambda_l: float = 1e4
    lambda_t: float = 1e4
    beta: float = 0.01

    def step(self):
        # The gradient of beta |g| is that of g along beta sign(g), so the norm is never summed.
        loss = self.loss()
        slopes = self.gradients(loss, create_graph=True)
        along = [torch.ones_like(loss), *(g.detach().sign().mul_(self.beta) for g in slopes)]
        self.descend(self.gradients([loss, *slopes], grad_outputs=along))

    def attention_norm(self):
        """A scalar with the gradient of the attention's norm. No row is stored for an edge."""
        head, used = compact(self.graph[self.train])
        head.sort_indices()
        sources = self.main.before_relu(self.weights)
        targets = sources[self.tensor(used.searchsorted(self.train))].tanh()
        columns, offsets, values = Sparse(head, self.like).rows
        edges = torch.sparse_csr_tensor(
            offsets, columns, values, head.shape, check_invariants=False
        )
        products = torch.sparse.sampled_addmm(edges, targets.detach(), sources.detach().T, beta=0)
        products = products.values().detach().requires_grad_()
        scores, lengths = functional.leaky_relu(products, 0.2), offsets.diff().long()
        top = torch.segment_reduce(scores.detach(), "max", lengths=lengths)
        powers = (scores - top.repeat_interleave(lengths)).exp()
        totals = torch.segment_reduce(powers, "sum", lengths=lengths).repeat_interleave(lengths)
        head.data = torch.autograd.grad((powers / totals).norm(), products)[0].cpu().numpy()
        return (targets * (Sparse(head, self.like) @ sources)).sum()

    def after_task(self):
        self.protect(self.gradients(self.loss()), self.lambda_l)
        self.protect(self.gradients(self.attention_norm()), self.lambda_t)


@dataclass(eq=False)
class Remembering(Trainer):
    budget: int = 10

    def choose(self):
        """In each class, the nodes with the fewest of other classes near them."""
        rows = self.x[self.train if sp.issparse(self.x) else self.tensor(self.train)]
        counts = coverage_counts(rows, self.y[self.train], self.like)
        keys = counts + self.rng.random(len(counts))
        return self.train[self.ranks_in_class(self.train, keys) < self.budget]

    def own_or_drawn(self, own, kind):
        """The nodes that this run chose, or as many that the run it repeats chose instead."""
        if not self.draws:
            return own
        drawn = np.intersect1d(self.train, getattr(self.draws, kind).cpu())
        assert len(drawn) == len(own), f"the other trainer {kind} another number of nodes"
        return drawn

    def after_task(self):
        self.chosen = self.own_or_drawn(self.choose(), "stored")
        self.memory = np.concatenate([self.memory, self.chosen])


@dataclass(eq=False)
class GEM(Remembering):
    margin: float = 0.5
    memories: int = 100

    capturable = False  # its quadratic programme is solved on the host
    flat = None

    def choose(self):
        keys = self.rng.random(len(self.train))
        return self.train[(self.ranks_in_class(self.train, keys) + keys).argsort()[: self.memories]]

    def before_task(self):
        super().before_task()
        groups = (self.memory[self.task_of[self.memory] == task] for task in range(self.task))
        self.batches = [(self.field_of(nodes), self.targets(nodes)) for nodes in groups]
        self.batches.append((self.main, self.wanted))
        if self.flat is None:
            self.flat = self.like.new_empty(len(self.ends), sum(w.numel() for w in self.weights))

    def step(self):
        if not self.task:
            return super().step()
        for row, (field, targets) in zip(self.flat, self.batches, strict=False):
            loss = self.cross_entropy(field.logits(self.weights, self.classes), targets)
            torch.cat([g.flatten() for g in self.gradients(loss)], out=row)
        old, gradient = self.flat[: self.task], self.flat[self.task]
        products = old @ gradient
        if (products < 0).any():
            gram = (old @ old.T).double().cpu().numpy() + 1e-3 * np.eye(self.task)
            root, linear = (
                np.linalg.cholesky(gram),
                products.cpu().numpy() + self.margin * gram.sum(1),
            )
            excess = nnls(root.T, np.linalg.solve(root, -linear))[0]
            gradient.addmv_(old.T, self.tensor(excess + self.margin).to(old))
        pieces = gradient.split([w.numel() for w in self.weights])
        self.descend([piece.view_as(w) for piece, w in zip(pieces, self.weights, strict=True)])


class ERGNN(Remembering):
    def parts(self):
        parts = [Part.on_graph(self.graph, self.train)]
        if self.task:
            alone = sp.eye_array(len(self.memory), dtype=self.dtype, format="csr")
            parts.append(Part(alone, self.pick(self.memory)))
        return parts

    def before_task(self):
        self.main, self.wanted = self.field(*self.parts()), self.targets(self.train)
        if self.task:
            b = len(self.memory) / (len(self.memory) + len(self.train))
            self.wanted = torch.cat([b * self.wanted, (1 - b) * self.targets(self.memory)], dim=1)


@dataclass(eq=False)
class SSRM(ERGNN):
    shift_weight: float = 0.5
    task_weight: float = 0.1

    def parts(self):
        """The new nodes' hidden states are in the task's field already; the old ones' are added."""
        parts, self.terms = super().parts(), []
        if not self.task:
            return parts
        new = self.own_or_drawn(self.rng.permutation(self.train)[:MOST_NEW_NODES], "probed")
        graphs = [self.previous] if self.isolated else [self.previous, self.graph]
        old = sp.vstack([graph[self.memory] for graph in graphs], "csr")
        first_old = sum(part.mix.shape[0] for part in parts)
        places = compact(self.graph[self.train])[1].searchsorted(new)
        self.probed = self.tensor(np.concatenate([first_old + np.arange(old.shape[0]), places]))
        self.terms = [(self.shift_weight, len(self.memory))] * (not self.isolated)
        self.terms.append((self.task_weight, len(new)))
        return [*parts, Part(sp.csr_array((0, old.shape[0]), dtype=self.dtype), old)]

    def loss(self):
        if not self.terms:
            return super().loss()
        hidden = self.main.hidden(self.weights)
        loss = self.cross_entropy(self.main.logits(self.weights, self.classes, hidden), self.wanted)
        sizes = [len(self.memory), *(size for _, size in self.terms)]
        before, *others = hidden.index_select(0, self.probed).split(sizes)
        k = len(before)
        within = within_sum(before, "laplacian") / k**2  # both discrepancies have this term
        for (weight, m), z in zip(self.terms, others, strict=True):
            own, cross = within_sum(z, "laplacian"), kernel_sum(before, z, "laplacian")
            loss = loss + weight * (within + own / m**2 - cross * (2 / (k * m)))
        return loss


class MetaCLGraph(Remembering):
    """First order, with Adam. The rates' gradient is written out, which saves autograd's copies."""

    def start_weights(self):
        super().start_weights()
        self.rates = [torch.full_like(w, FIRST_RATE) for w in self.weights]
        self.rate_optimizer = self.adam(self.rates, maximize=True)
        self.buffers = [w.new_empty(4, *w.shape) for w in self.weights]

    def before_task(self):
        super().before_task()
        self.meta, self.meta_wanted, self.count = self.main, self.wanted, self.like.new_zeros(())
        for buffers in self.buffers:
            buffers[:2].zero_()
        if not self.task:
            return
        for rate in self.rates[2:]:  # weight decay has moved the rates of the classes yet to come
            rate[self.old_classes :] = FIRST_RATE
            for moment in ("exp_avg", "exp_avg_sq"):
                self.rate_optimizer.state[rate][moment][self.old_classes :] = 0
        links = within_groups(self.links[self.memory][:, self.memory], self.task_of[self.memory])
        among = self.normalised(links, len(self.memory))
        replay = Part(among, among @ self.pick(self.memory))
        self.meta = self.field(Part.on_graph(self.graph, self.train), replay)
        self.meta_wanted = self.targets(np.concatenate([self.train, self.memory]))

    def step(self):
        self.count += 1
        first, second = (1 - 0.9**self.count) ** 2, 1 - 0.99**self.count
        inner, self.fast = self.gradients(self.loss()), []
        for g, w, rate, buffers in zip(inner, self.weights, self.rates, self.buffers, strict=True):
            mean, square, direction, fast = buffers.data
            mean.lerp_(g.clamp_(-0.15, 0.15), 0.1)
            square.mul_(0.99).addcmul_(g, g, value=0.01)
            torch.addcmul(1e-8 * first, square, first / second, out=direction).rsqrt_().mul_(mean)
            torch.ops.aten.leaky_relu.out(rate, 0.2, out=fast)
            torch.addcmul(w.detach(), fast, direction, value=-1, out=fast)
            self.fast.append(fast.detach().requires_grad_())
        loss = self.cross_entropy(self.meta.logits(self.fast, self.classes), self.meta_wanted)
        for at, g in enumerate(torch.autograd.grad(loss, self.fast)):
            rate, slope = self.rates[at], self.buffers[at][2].mul_(g)
            torch.ops.aten.leaky_relu_backward.grad_input(slope, rate, 0.2, False, grad_input=slope)
            self.weights[at].grad, rate.grad = g.contiguous(), slope
        for optimizer, group in (self.optimizer, self.weights), (self.rate_optimizer, self.rates):
            # Fused Adam divides by `grad_scale`, so clipping needs no pass of its own.
            norm = sum(w.grad.flatten() @ w.grad.flatten() for w in group).sqrt()
            scale = ((norm + 1e-6) / 2).clamp(min=1)
            optimizer.grad_scale = scale.float()
            optimizer.step()

    def after_task(self):
        for weight, fast in zip(self.weights, self.fast, strict=True):
            weight.data.copy_(fast.data)
        super().after_task()


@dataclass(eq=False)
class TEM(Remembering):
    """With sparse features it stores each row's mixing coefficients, not the filled-in row."""

    budget: int = 400

    stored = ()

    def mixes(self, graph, nodes):
        """Two propagations with restart, as two matrices."""
        head, used = compact(graph[nodes])
        once = (1 - RESTART) * graph[used] + RESTART * self.pick(used)
        own = sp.eye_array(len(nodes), dtype=self.dtype, format="csr")
        twice = sp.hstack([(1 - RESTART) * head, RESTART * own], "csr")
        return [sp.vstack([once, self.pick(nodes)], "csr"), twice]

    def field_of(self, nodes, repeated=True, graph=None):
        mixes = self.mixes(self.graph if graph is None else graph, nodes)
        return Field(cheapest_factors(self.x, mixes, self.weights[0], repeated))

    def embed(self, graph, nodes):
        return self.field_of(nodes, False, graph).hidden(self.weights)

    def before_task(self):
        once, twice = self.mixes(self.graph, self.train)
        if sp.issparse(self.x):
            self.own = twice @ once
            mix = sp.vstack([self.own, *self.stored], "csr")
            self.main = Field(cheapest_factors(self.x, [mix], self.weights[0], True))
        else:
            self.own = applied([Sparse(once, self.like), Sparse(twice, self.like)], self.x)
            self.main = Field([torch.cat([self.own, *self.stored])])
        self.wanted = self.targets(np.concatenate([self.train, self.memory]))

    def choose(self):
        keys = self.rng.exponential(size=len(self.train)) / np.diff(self.graph.indptr)[self.train]
        return self.train[self.ranks_in_class(self.train, keys) < self.budget]

    def after_task(self):
        super().after_task()
        self.stored = *self.stored, self.own[self.train.searchsorted(self.chosen)]


KINDS = Joint, EWC, MAS, LwF, TWP, GEM, ERGNN
PEERS = {"bare": Trainer} | {kind.__name__.lower(): kind for kind in KINDS}
PEERS |= {"ergnn+ssrm": SSRM, "metaclgraph": MetaCLGraph, "tem": TEM}
