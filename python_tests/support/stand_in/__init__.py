"""A stand-in for a GPU, on which the Python that handles CUDA tensors runs without one.

Inside `with stand_in() as machine:` torch seems to have a GPU. Its tensors are CPU tensors whose
storage carries a tag. They refuse what CUDA tensors refuse, their native calls go to the emulated
CUDA kernels, and `machine` lists the launches and host waits that they would cause. It knows
nothing of streams, memory or speed, so a run on it is never a run on a GPU.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from cgl_ext import _C
from cgl_ext.learner import device
from stand_in.calls import Calls
from stand_in.machine import EMULATED, Machine
from stand_in.native import native_functions
from stand_in.operators import Operators
from stand_in.rules import Generator
from stand_in.runtime import Stream, runtime

AVAILABLE = EMULATED in _C.build_info()["cpu_backends"]


@contextmanager
def stand_in(gpus=1, emulate=True):
    """Without `emulate`, native calls go to the CPU kernels, which suits long runs."""
    machine = Machine(gpus, emulate)
    calls = Calls(machine)
    run_backward = torch.autograd._engine_run_backward

    def backward(*args, **kwargs):
        # torch sets a function mode aside while it handles a call, and backward is such a call.
        with calls:
            return run_backward(*args, **kwargs)

    with ExitStack() as stack:
        for change in (
            patch.multiple(torch.cuda, **runtime(machine)),
            patch.object(torch.accelerator, "current_stream", Stream),
            patch.object(torch, "Generator", Generator),
            patch.multiple(_C, **native_functions(machine)),
            patch.object(torch.autograd, "_engine_run_backward", backward),
            # The ops take a slower route when they see a dispatch mode, so ours must not count.
            patch("cgl_ext._torch._len_torch_dispatch_stack", _other_modes),
            patch.object(device, "_verdicts", {}),
            patch.object(device, "_said", set()),
            Operators(machine, calls),
            calls,
        ):
            stack.enter_context(change)
        yield machine


def _other_modes():
    return max(torch._C._len_torch_dispatch_stack() - 1, 0)
