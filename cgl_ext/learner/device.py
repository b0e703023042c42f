"""The choice of a device. A GPU is used only once a trial on it has given the CPU's answer."""

import logging
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError, require, unknown
from cgl_ext.graph import Graph
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.mmd import mmd2

CPU = torch.device("cpu")
LEAST_CAPABILITY = (8, 0)  # The tensor-core kernels use instructions that came with it.


class Gpu(NamedTuple):
    """What the trial found out about one GPU."""

    device: torch.device
    fault: str | None  # why it cannot be used, in one line
    error: Exception | None = None


_verdicts: dict[torch.device, Gpu] = {}
_said: set[str] = set()


def pick_device(device: str | torch.device) -> torch.device:
    """`"auto"` is the current GPU if it works, and else the CPU. A named GPU has to work."""
    if device == "auto":
        if torch.cuda.device_count() == 0:
            return CPU
        gpu = probe(torch.device("cuda"))
        if gpu.fault:
            _say_once(f"cgl_ext: using the CPU, because {gpu.fault}")
        return CPU if gpu.fault else gpu.device
    try:
        device = torch.device(device)
    except RuntimeError:
        raise unknown("device", device, ["auto", "cpu", "cuda"]) from None
    if device.type == "cpu":
        return CPU
    require(device.type == "cuda", f"device must be auto, cpu or cuda, got {device}")
    require((device.index or 0) < torch.cuda.device_count(), f"torch finds no device {device}")
    gpu = probe(device, again=True)
    if gpu.fault:
        raise InputError(f"{device} cannot be used, because {gpu.fault}") from gpu.error
    return gpu.device


def usable_gpus() -> list[torch.device]:
    """Every GPU that passes the trial."""
    return [gpu.device for gpu in all_gpus() if not gpu.fault]


def all_gpus() -> list[Gpu]:
    """Every GPU that torch counts, whether or not it works."""
    return [probe(torch.device("cuda", index)) for index in range(torch.cuda.device_count())]


def gpu_names() -> list[str]:
    """The names of the GPUs, or none where CUDA cannot start. It runs nothing on them."""
    try:
        _start_cuda()
    except RuntimeError:
        return []
    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]


def probe(device: torch.device, again: bool = False) -> Gpu:
    """Try a GPU, once. With `again` a failure is tried anew, since it may only have been full."""
    try:
        _start_cuda()
        index = torch.cuda.current_device() if device.index is None else device.index
    except RuntimeError as error:
        return Gpu(device, f"CUDA does not start: {_first_line(error)}", error)
    device = torch.device("cuda", index)
    if device not in _verdicts or (again and _verdicts[device].fault):
        try:
            _verdicts[device] = Gpu(device, _fault(device))
        except RuntimeError as error:
            _verdicts[device] = Gpu(device, f"the GPU failed a trial: {_first_line(error)}", error)
    return _verdicts[device]


def _start_cuda() -> None:
    # torch counts GPUs without CUDA, so it also counts those whose driver is too old to start.
    if torch.cuda.device_count() > 0:
        with warnings.catch_warnings(action="ignore"):  # The error says what they would.
            torch.cuda.init()


def _fault(device: torch.device) -> str | None:
    build = _C.build_info()
    if not build["cuda_architectures"]:
        return f"cgl_ext was built without CUDA ({build['without_cuda']})"
    if (capability := torch.cuda.get_device_capability(device)) < LEAST_CAPABILITY:
        return "the GPU has compute capability {}.{}, and 8.0 is needed".format(*capability)
    if not torch.allclose(_trial(device).cpu(), _trial(CPU), rtol=1e-3, atol=1e-4):
        return "a trial on the GPU gave another answer than the CPU"
    return None


def _trial(device: torch.device) -> Tensor:
    """Runs torch's kernels and ours, those on tensor cores too. It draws no random number."""
    nodes = torch.arange(48, device=device)
    x = torch.arange(48 * 8, dtype=torch.float32, device=device).sin().view(48, 8)
    graph = Graph.from_edge_index(torch.stack([nodes, (nodes * 7 + 1) % 48]), 48)
    hidden = gcn_aggregate(x, graph)
    return torch.cat([hidden.flatten(), mmd2(hidden[:20], x[20:] + 1)[None]])


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _say_once(line: str) -> None:
    if line not in _said:
        _said.add(line)
        logging.getLogger("cgl_ext").warning(line)
