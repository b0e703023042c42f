"""A step can be replayed as a CUDA graph only if it neither reads a value nor rebinds its state."""

from dataclasses import dataclass

import pytest
import torch
from streams import EVERY_STRATEGY, batches, small_learner, trained
from torch.utils._python_dispatch import TorchDispatchMode

from cgl_ext import Strategy
from cgl_ext.learner import loop
from cgl_ext.learner.tree import map_tensors

GRADIENT_STRATEGIES = [name for name in EVERY_STRATEGY if name != "analytic"]


@dataclass
class ReadsItsLoss(Strategy):
    def loss(self, step, task_loss):
        return task_loss * (2 if task_loss > 1 else 1)


class Waits(TorchDispatchMode):
    """Records the torch calls that would wait for a GPU, or copy from the host."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if function is torch.ops.aten.index.Tensor:  # tagged for the sake of masks alone
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = waiting & set(function.tags) or function is torch.ops.aten.lift_fresh.default
        if waits:
            self.found.append(str(function))
        return function(*args, **(kwargs or {}))


def watch_late_steps(learner, stream, monkeypatch):
    """What the steps after the warm-up wait for. They must also leave the state in its place."""
    update, waits = learner.strategy.take_step, Waits()

    def addresses():
        return map_tensors(learner.state_dict(), torch.Tensor.data_ptr)

    def watched(step):
        step.task.steps = getattr(step.task, "steps", 0) + 1
        if step.task.steps <= loop.WARM_UP:
            return update(step)
        before = addresses()
        with waits:
            loss = update(step)
        assert addresses() == before
        return loss

    monkeypatch.setattr(learner.strategy, "take_step", watched)
    for batch in stream:
        learner.learn(*batch)
    return waits.found


@pytest.mark.parametrize("strategy", GRADIENT_STRATEGIES)
@pytest.mark.parametrize("sparse", [False, True])
def test_no_built_in_step_waits_for_the_device(strategy, sparse, monkeypatch):
    learner = small_learner(strategy, epochs=loop.WARM_UP + 1)
    assert watch_late_steps(learner, batches(2, sparse=sparse), monkeypatch) == []


def test_the_watch_sees_a_step_that_waits(monkeypatch):
    learner = small_learner(ReadsItsLoss(), epochs=loop.WARM_UP + 1)
    assert watch_late_steps(learner, batches(1), monkeypatch)


@pytest.mark.parametrize("strategy", GRADIENT_STRATEGIES)
@pytest.mark.parametrize("sparse", [False, True])
def test_replayed_steps_match_eager_ones_and_the_cpu(strategy, sparse, gpu):
    stream, settings = batches(sparse=sparse), {"epochs": 10, "dtype": "float64"}
    replayed = trained(strategy, stream, device=gpu, capture=True, **settings)
    assert replayed.notes == []
    for device in (gpu, "cpu"):
        eager = trained(strategy, stream, device=device, **settings)
        torch.testing.assert_close(replayed.scores(), eager.scores(), check_device=False)


def test_a_step_that_cannot_be_captured_runs_eagerly_and_says_so(gpu):
    learner = trained(ReadsItsLoss(), device=gpu, epochs=10, capture=True)
    assert "eagerly" in learner.notes[0]
    assert torch.equal(learner.scores(), trained(ReadsItsLoss(), device=gpu, epochs=10).scores())
