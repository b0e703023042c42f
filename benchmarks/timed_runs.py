"""The time of a whole run, measured outright or composed from a few steps of its tasks.

A task takes a fixed time (growth, preparation, sampling, evaluation) plus a time for each epoch.
Both show in a short task: the second half of its epochs gives the step, and the rest is fixed.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
import torch
from baselines.strategies import plain_strategy
from draws import recording_draws
from measure import flushing_denormals, now

from cgl_ext import Learner
from cgl_ext.data import Protocol, cut_tasks
from cgl_ext.learner import loop

EPOCHS = 200
COMPARED_TASKS = 2  # in a composed run, both sides take the same steps on these first tasks


class Cost(NamedTuple):
    fixed: float
    step: float


class Timing(NamedTuple):
    seconds: float  # of the run at EPOCHS a task
    scores: torch.Tensor  # of the test nodes, after the last task that both sides learned alike


def timed_task(learn, evaluate, epochs, device):
    """The cost of `learn(on_step)` and `evaluate()`, and the latter's result."""
    marks = {}

    def mark(done, _=None):
        if done in (epochs // 2, epochs):
            marks[done] = now(device)

    start = now(device)
    learn(mark)
    scores = evaluate().cpu()
    seconds = now(device) - start
    step = (marks[epochs] - marks[epochs // 2]) / (epochs - epochs // 2)
    return Cost(seconds - epochs * step, step), scores


def whole(costs):
    return float(sum(cost.fixed + EPOCHS * cost.step for cost in costs))


@dataclass
class Tasks:
    """A data set's tasks in the class scenario, cut before any timing."""

    dataset: object
    edges: str
    device: torch.device
    arrivals: list = field(init=False)

    def __post_init__(self):
        self.arrivals = list(cut_tasks(self.dataset, Protocol(edges=self.edges)))
        self.tested = [arrival.test.nodes for arrival in self.arrivals]

    def timed(self, learner, index, epochs):
        """One task of a `Learner`, with `epochs` for its own number of epochs."""
        arrival = self.arrivals[index]
        learner.training = replace(learner.training, epochs=epochs)

        def learn(mark):
            batch = arrival.x, arrival.edge_index
            learner.learn(*batch, labels=arrival.train, ids="global", progress=mark)

        with patch.object(loop, "CHECK_EVERY", min(loop.CHECK_EVERY, epochs // 2)):
            return timed_task(learn, self.evaluation(learner, index), epochs, self.device)

    def evaluation(self, trainer, index):
        return lambda: trainer.scores(torch.cat(self.tested[: index + 1]))

    def dense_features(self):
        rows = [a.x.toarray() if sp.issparse(a.x) else a.x for a in self.arrivals]
        return torch.cat([torch.as_tensor(part) for part in rows]).to(self.device)


@dataclass
class Run:
    """One strategy on `tasks`, with `epochs` really taken a task."""

    tasks: Tasks
    strategy: str
    epochs: int

    @property
    def compared(self):
        return len(self.tasks.arrivals) if self.epochs == EPOCHS else COMPARED_TASKS

    def ours(self):
        """Learns every task. It goes first, because the peer repeats its draws."""
        tasks = self.tasks
        learner = Learner(self.strategy, device=tasks.device, capture=tasks.device.type == "cuda")
        with recording_draws(learner, tasks.arrivals[0]) as draws:
            timed = []
            for index in range(len(tasks.arrivals)):
                # A task's first steps are slower: where steps are short, take more of them.
                short = index >= self.compared and timed[-1][0].step < 0.002
                timed.append(tasks.timed(learner, index, max(self.epochs, 40 * short)))
            self.draws, self.classes = draws(), learner.classes.cpu()
        return Timing(whole(cost for cost, _ in timed), timed[self.compared - 1][1])

    def sizes(self):
        """For each task, how many rows a step of the peer passes back through."""
        own = np.array([arrival.x.shape[0] for arrival in self.tasks.arrivals])
        evolving, name = self.tasks.edges == "evolving", self.strategy.partition("+")[0]
        if name == "tem":  # its batch has no graph
            trained = np.array([len(arrival.train.nodes) for arrival in self.tasks.arrivals])
            kept = [a.train.labels.bincount().clamp(max=400).sum() for a in self.tasks.arrivals]
            return trained + np.cumsum([0, *kept[:-1]])
        if name == "gem" and evolving:
            return own.cumsum() * np.arange(1, len(own) + 1)
        return own.cumsum() if evolving or name in ("joint", "gem") else own

    @flushing_denormals()
    def peer(self, x, capture=False):
        """Learns the compared tasks, and of the others the smallest, the median and the largest.
        The rest are only taken in, and their costs interpolated by size."""
        tasks, sizes = self.tasks, self.sizes()
        ranked = self.compared + sizes[self.compared :].argsort()
        sampled = ranked[[0, len(ranked) // 2, -1]] if len(ranked) else []
        learned = {*range(self.compared), *sampled}
        isolated = tasks.edges == "isolated"
        peer = plain_strategy(self.strategy)(
            x, len(self.classes), self.draws, isolated=isolated, capture=capture
        )
        costs, scores = {}, {}
        for index, arrival in enumerate(tasks.arrivals):
            if index not in learned:
                peer.skip(arrival, build=peer.isolated or index + 1 in learned)
                continue
            epochs = self.epochs
            if index >= self.compared and x.is_cpu:  # half a second's worth, and at least two
                last = max(costs)
                expected = costs[last].step * sizes[index] / sizes[last]
                epochs = 2 * int(np.clip(0.25 / expected, 1, 20))
            costs[index], scores[index] = timed_task(
                partial(peer.learn, arrival, epochs),
                tasks.evaluation(peer, index),
                epochs,
                x.device,
            )
        known = sorted(learned - {0}, key=lambda index: sizes[index])  # task 0 has nothing to keep
        columns = np.array([costs[index] for index in known]).T
        for index in set(range(len(sizes))) - learned:
            costs[index] = Cost(*(np.interp(sizes[index], sizes[known], c) for c in columns))
        return Timing(whole(costs.values()), scores[self.compared - 1])
