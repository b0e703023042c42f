"""A whole run while another program keeps one core busy.

The peer is the same run with one thread fewer, which is all that the lost core should cost. Run
this again with CGL_SHARE_CORES=0 to see what OpenMP does when it is left to itself.
"""

import subprocess
import sys
from functools import partial

import pytest
import torch
from workloads import workload

from cgl_ext import Learner


@pytest.fixture(params=["idle", "busy"])
def neighbour(request):
    if request.param == "idle":
        yield
        return
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as loop:
        yield
        loop.kill()


@pytest.mark.parametrize(("strategy", "settings"), [("ergnn", {"epochs": 200}), ("stacked", {})])
def bench_shared_cores(versus, device, neighbour, strategy, settings):
    threads, data = torch.get_num_threads(), workload("citeseer")
    if device.type != "cpu" or threads == 1:
        pytest.skip("needs a CPU run with several threads")

    def learn(count):
        torch.set_num_threads(count)
        learner = Learner(strategy, device="cpu", **settings)
        learner.learn(data.x, data.edge_index, data.y)
        torch.set_num_threads(threads)
        return learner.predict()

    def agree(ours, theirs):
        assert (ours == theirs).float().mean() > 0.98

    peers = {"one thread fewer": partial(learn, threads - 1)}
    versus("shared cores", partial(learn, threads), peers, agree)
