"""Small task streams for the tests of the learner."""

import torch

from cgl_ext import Learner
from cgl_ext.learner import Training
from cgl_ext.strategies import STRATEGY_NAMES, make_strategy

WITH_BACKBONE = [name for name in STRATEGY_NAMES if not make_strategy(name).has_model]
EVERY_STRATEGY = [*STRATEGY_NAMES, *(f"{name}+ssrm" for name in WITH_BACKBONE)]


def batches(tasks=3, size=40, sparse=False, seed=0):
    """`(x, edge_index, y)` for tasks of two new classes; edges mostly join nodes of one class."""
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return torch.rand(*shape, generator=generator)

    width = 300 if sparse else 12
    y = torch.arange(tasks * size) // size * 2 + torch.arange(tasks * size) % 2
    if sparse:
        x = (
            uniform(len(y), width) < 0.005 + 0.5 * (torch.arange(width) // 10 == y[:, None])
        ).float()
    else:
        x = uniform(len(y), width) + 2 * (torch.arange(width) // 2 == y[:, None])
    edges = (uniform(len(y), len(y)) < 0.004 + 0.1 * (y == y[:, None])).nonzero().T
    arrival = edges.amax(0) // size
    return [
        (x[t * size : (t + 1) * size], edges[:, arrival == t], y[t * size : (t + 1) * size])
        for t in range(tasks)
    ]


def quick_settings(name):
    """Settings that make the strategy of this name cheap."""
    quick = {"analytic": {"width": 64}, "delome": {"encoders": 2}}
    quick["cat"] = quick["puma"] = {"encoders": 2, "encoder_width": 16}
    return quick.get(name.removesuffix("+ssrm"), {})


def small_learner(strategy="ergnn", **settings):
    """A quick learner. A setting that the strategy does not use is left out."""
    if isinstance(strategy, str):
        strategy = make_strategy(strategy, **quick_settings(strategy))
    ignored = vars(Training()).keys() - Training.used_by(strategy)
    settings = {"epochs": 3, "hidden": 16, "device": "cpu", **settings}
    return Learner(strategy, **{key: settings[key] for key in settings.keys() - ignored})


def trained(strategy="ergnn", stream=None, **settings):
    learner = small_learner(strategy, **settings)
    for batch in stream or batches():
        learner.learn(*batch)
    return learner


def assert_same_state(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)
