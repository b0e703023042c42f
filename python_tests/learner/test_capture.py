"""Replaying a step as a CUDA graph: what it costs, and that it changes no result."""

from dataclasses import dataclass

import pytest
import torch
from step_launches import step_launches
from streams import EVERY_STRATEGY, batches, small_learner, trained

from cgl_ext import Strategy

# The most launches that a captured step may take, with dense and with sparse features.
MOST_LAUNCHES = {
    **dict.fromkeys(["bare", "joint", "ewc", "mas", "ergnn", "ssm"], (12, 10)),
    **dict.fromkeys(["cat", "puma"], (12, 12)),
    "delome": (29, 29),
    "lwf": (35, 33),
    "gem": (68, 30),
    "twp": (51, 43),
    "tem": (12, 12),
    "metaclgraph": (44, 42),
    **dict.fromkeys(["bare+ssrm", "joint+ssrm", "ewc+ssrm", "mas+ssrm"], (28, 24)),
    "ergnn+ssrm": (33, 29),
    "ssm+ssrm": (33, 29),
    **dict.fromkeys(["cat+ssrm", "puma+ssrm"], (28, 28)),
    "delome+ssrm": (38, 38),
    "lwf+ssrm": (44, 40),
    "gem+ssrm": (77, 47),
    "twp+ssrm": (67, 57),
    "metaclgraph+ssrm": (65, 61),
}
WITH_STEPS = [name for name in EVERY_STRATEGY if name not in ("analytic", "stacked")]


@dataclass
class ReadsItsLoss(Strategy):
    def loss(self, step, task_loss):
        return task_loss * (2 if task_loss > 1 else 1)


@dataclass
class WaitsOnlyWhenCaptured(Strategy):
    def loss(self, step, task_loss):
        if torch.cuda.is_current_stream_capturing():
            task_loss.item()
        return task_loss


@pytest.mark.parametrize("strategy", WITH_STEPS)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_a_step_takes_few_launches_and_no_wait(strategy, sparse, machine):
    launches = step_launches(machine, strategy, sparse)
    assert 0 < len(launches) <= MOST_LAUNCHES[strategy][sparse], launches
    assert machine.unordered == []


@pytest.mark.parametrize("strategy", WITH_STEPS)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_replayed_steps_match_eager_ones_and_the_cpu(strategy, sparse, gpu):
    stream, settings = batches(sparse=sparse), {"epochs": 6, "dtype": "float64"}
    replayed = trained(strategy, stream, device=gpu, capture=True, **settings)
    assert replayed.notes == []
    for device in (gpu, "cpu"):
        eager = trained(strategy, stream, device=device, **settings)
        torch.testing.assert_close(replayed.scores(), eager.scores(), check_device=False)


def test_a_step_that_waits_is_never_captured_and_says_so(gpu):
    learner = trained(ReadsItsLoss(), device=gpu, epochs=10, capture=True)
    assert "eagerly: they wait for the GPU" in learner.notes[0]
    assert torch.cuda.get_sync_debug_mode() == 0
    assert torch.equal(learner.scores(), trained(ReadsItsLoss(), device=gpu, epochs=10).scores())


def test_a_failed_capture_stops_the_task_and_undoes_it(machine):
    learner = small_learner(WaitsOnlyWhenCaptured(), device="cuda", epochs=10, capture=True)
    with pytest.raises(RuntimeError, match="pass capture=False"):
        learner.learn(*batches(1)[0])
    assert learner.num_nodes == learner.num_tasks == 0
