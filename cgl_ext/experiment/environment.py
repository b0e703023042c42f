"""The machine and software behind a result."""

import platform
from typing import Any

import torch

from cgl_ext import _C, __version__
from cgl_ext.learner.device import gpu_names


def environment() -> dict[str, Any]:
    """Versions, the native build, threads and GPUs."""
    return {
        "cgl_ext": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "platform": platform.platform(),
        **_C.build_info(),
        "threads": torch.get_num_threads(),
        "gpus": gpu_names(),
    }


def arithmetic(device: torch.device) -> dict[str, Any]:
    """What decides a run's rounding: with the seed, it fixes every bit of the result."""
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "isa": _C.build_info()["isa"],
        "threads": torch.get_num_threads(),
    }
