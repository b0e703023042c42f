"""The random choices of a `Learner`, for a plain trainer to repeat."""

from contextlib import contextmanager
from dataclasses import asdict
from unittest.mock import patch

import torch
from baselines.trainer import Draws

from cgl_ext import Learner
from cgl_ext.strategies import Strategy, Task


def first_weights(learner, arrival):
    """The weights that `learner` starts from, if `arrival` is its first task."""
    idle = learner.strategy.fresh() if learner.strategy.has_model else Strategy()
    idle.takes_steps = False
    twin = Learner(idle, device=learner.device, seed=learner.seed, **asdict(learner.training))
    twin.learn(arrival.x, arrival.edge_index, labels=arrival.train, ids="global")
    return [weight.detach() for weight in twin.model.parameters()]


def stored_nodes(learner):
    memory = learner.strategy.memory or getattr(learner.strategy, "inner", learner.strategy).memory
    return memory.nodes if memory else learner.classes[:0]


@contextmanager
def recording_draws(learner, first_arrival):
    """Yields a function that gives the draws of the tasks learned inside the context so far."""
    weights, declare = first_weights(learner, first_arrival), Task.probe
    probed = [learner.classes[:0]]

    def probe(task, nodes, **options):
        probed.append(nodes[torch.isin(nodes, task.examples.nodes)])
        return declare(task, nodes, **options)

    def draws():
        return Draws(weights, stored_nodes(learner), torch.cat(probed))

    with patch.object(Task, "probe", probe):
        yield draws
