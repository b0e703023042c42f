"""A `Learner`'s random choices, read through its public hooks, for a plain trainer to repeat."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from baselines.trainer import Draws

from cgl_ext.strategies import Task


def stored_nodes(learner):
    memory = learner.strategy.memory or getattr(learner.strategy, "inner", learner.strategy).memory
    return memory.nodes if memory else learner.classes[:0]


@contextmanager
def recording_draws(learner):
    """Yields a function that gives the draws of the tasks that a new `learner` has learned."""
    kind, weights, probed = type(learner.strategy), [], [learner.classes[:0].to(learner.device)]
    prepare, declare = kind.before_task, Task.probe

    def before_task(strategy, model, task):
        if not weights:
            weights.extend(weight.detach().clone() for weight in model.parameters())
        prepare(strategy, model, task)

    def probe(task, nodes, **options):
        probed.append(nodes[torch.isin(nodes, task.examples.nodes)])
        return declare(task, nodes, **options)

    with patch.object(kind, "before_task", before_task), patch.object(Task, "probe", probe):
        yield lambda: Draws(weights, stored_nodes(learner), torch.cat(probed))
