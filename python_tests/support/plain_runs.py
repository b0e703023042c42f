"""Runs a Learner beside the same strategy in dense float64 PyTorch, and compares every step."""

from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
import torch
from draws import recording_draws, stored_nodes
from formulas import formula

from cgl_ext import Learner
from cgl_ext.strategies import Task, make_strategy

EPOCHS, LR, WIDTH, TOLERANCE = 5, 0.02, 60, 2e-8
NEW_CLASSES = ([5, 2], [0, 7], [9, 4, 3], [6, 1])
RETURNING_CLASSES = ([5, 2], [2, 7], [5, 0, 7], [2, 5])


@dataclass(frozen=True)
class Setting:
    scenario: str = "class"
    sparse: bool = False
    isolated: bool = False
    directed: bool = False
    returning: bool = False  # classes come back
    norm: str = "sym"

    def __str__(self):
        flags = [name for name, value in vars(self).items() if value is True]
        return "-".join([self.scenario, self.norm, *flags])


SETTINGS = [
    Setting("class"),
    Setting("task", sparse=True),
    Setting("class", sparse=True, directed=True, returning=True),
    Setting("task", directed=True, returning=True, norm="sum"),
    Setting("class", sparse=True, isolated=True, norm="mean"),
    Setting("task", isolated=True),
]


def small_stream(setting, sizes=(30, 41, 36, 27)):
    """Tasks of uneven classes, half labelled, with repeated edges, self loops and lone nodes."""
    rng, stream, start = np.random.default_rng(0), [], 0
    tasks = RETURNING_CLASSES if setting.returning else NEW_CLASSES
    for size, classes in zip(sizes, tasks, strict=False):
        labels = np.resize([*classes, classes[0]], size)
        x = rng.normal(size=(size, WIDTH)) + np.sin(np.outer(labels + 1, np.arange(WIDTH)))
        kept = np.arange(WIDTH) == rng.integers(WIDTH, size=(size, 1))
        kept[np.arange(size), labels] = True
        x = sp.csr_array(2 * x * kept) if setting.sparse else torch.from_numpy(x / 3)
        edges = rng.integers(start, start + size, size=(2, size))
        if not setting.isolated:
            edges = np.hstack([edges, rng.integers(start + size, size=(2, size // 2))])
        train = np.sort(rng.permutation(size)[: size * 2 // 3])
        labelled = torch.from_numpy(start + train), torch.from_numpy(labels[train])
        stream.append(SimpleNamespace(x=x, edge_index=torch.from_numpy(edges), train=labelled))
        start += size
    return stream


def features_of(stream):
    return torch.cat([torch.as_tensor(a.x.toarray() if sp.issparse(a.x) else a.x) for a in stream])


def flat(weights, classes=None):
    first, last = weights[:2], [w[..., :classes] for w in weights[2:]]
    return torch.cat([w.detach().cpu().flatten() for w in (*first, *last)])


def learner_for(name, setting, device="cpu", seed=0, **settings):
    return Learner(
        make_strategy(name, **settings),
        device=device,
        seed=seed,
        scenario=setting.scenario,
        directed=setting.directed,
        **({} if name == "tem" else {"norm": setting.norm}),
        hidden=12,
        epochs=EPOCHS,
        lr=LR,
        dtype="float64",
    )


def buffer_of(learner):
    """A copy of the state that holds what the strategy replays."""
    state = learner.strategy.parts()[0].state
    return {
        key: state[key].cpu().clone() for key in ("memory", "rows", "subgraphs") if key in state
    }


class Comparison:
    """Our run of a stream: the weights after every step, and the scores after every task.

    Reading the weights makes the loop catch up on the steps that it has put off. So with
    `unwatched` they are read only after a task's last step.
    """

    def __init__(self, name, setting, settings, stream=None, device="cpu", unwatched=False):
        self.name, self.setting, self.settings = name, setting, settings
        self.stream = stream or small_stream(setting)
        self.learner = learner = learner_for(name, setting, device, **settings)
        self.trace, kept, states, starts = [], [], [], []
        restart = Task.restart

        def noted_restart(task):
            restart(task)
            starts.append([w.detach().cpu().clone() for w in task.model.parameters()])

        def note(done, epochs):
            if done == 1:
                states.append(buffer_of(learner))
            skipped = unwatched and done < epochs
            self.trace.append(None if skipped else flat(list(learner.model.parameters())))

        with recording_draws(learner) as draws, patch.object(Task, "restart", noted_restart):
            for a in self.stream:
                learner.learn(a.x, a.edge_index, labels=a.train, ids="global", progress=note)
                self.trace.append(learner.scores().cpu())
                kept.append(stored_nodes(learner).cpu())
            self.draws = SimpleNamespace(
                **draws()._asdict(), kept=kept, buffers=states, starts=starts
            )

    def plain_trace(self, **changes):
        """The same from the strategy's formula, which is left in `self.plain`."""
        x, classes = features_of(self.stream), len(self.learner.classes)
        settings = self.settings | changes
        self.plain = plain = formula(self.name)(
            x, classes, self.draws, self.setting, LR, **settings
        )
        trace = []
        for a in self.stream:
            plain.learn(a, EPOCHS, lambda: trace.append(flat(plain.weights, len(plain.classes))))
            order = torch.tensor(plain.classes).argsort()
            trace.append(plain.logits(plain.weights).detach()[:, order])
        assert sorted(plain.classes) == self.learner.classes.tolist()
        return trace

    def gaps(self, **options):
        pairs = zip(self.trace, self.plain_trace(**options), strict=True)
        return [0 if ours is None else float((ours - theirs).abs().max()) for ours, theirs in pairs]

    def assert_agrees(self):
        for at, gap in enumerate(self.gaps()):
            task, step = divmod(at, EPOCHS + 1)
            assert gap < TOLERANCE, f"task {task}, " + (
                f"step {step}" if step < EPOCHS else "scores"
            )

    def assert_depends_on(self, **change):
        """The comparison would notice a strategy that is wrong by this change of a setting."""
        assert max(self.gaps(**change)) > 10 * TOLERANCE, change
