"""Time, peak memory, and the machine's own limits."""

import ctypes
import gc
import platform
import re
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from cgl_ext import _C

PROCESS = Path("/proc/self")


def now(device):
    """The time, once the device has finished its work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", (PROCESS / "status").read_text())[1])


def measured(call, device, memory=True):
    """One call's result, seconds, and most memory held beyond what was held before.

    Measuring memory first returns free pages to the system, which slows the call.
    """
    gc.collect()
    if not memory:
        start = now(device)
        return call(), now(device) - start, None
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
    else:
        _C.release_spare_memory()
        ctypes.CDLL(None).malloc_trim(0)
        (PROCESS / "clear_refs").write_text("5")  # resets the high-water mark
        before = resident("VmRSS")
    start = now(device)
    result = call()
    seconds = now(device) - start
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else resident("VmHWM")
    return result, seconds, max(0, peak - before)


@contextmanager
def flushing_denormals():
    """`torch.set_flush_denormal` on each OpenMP thread, as if a script had begun with it."""

    def on_each_thread(flush):
        call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: torch.set_flush_denormal(flush))
        ctypes.CDLL("libgomp.so.1").GOMP_parallel(call, None, torch.get_num_threads(), 0)

    on_each_thread(True)
    try:
        yield
    finally:
        on_each_thread(False)


def machine_name(device):
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}; torch {torch.__version__}"
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name, isa = model[1] if model else platform.machine(), _C.build_info()["isa"]
    return f"{name}, {torch.get_num_threads()} threads, {isa}; torch {torch.__version__}"


def machine(device):
    """The hardware, with its best rate for a pass over memory and for a float32 matrix product."""

    def best(call):
        return min(seconds_of(lambda: (call(), now(device))) for _ in range(6))

    side = 8192 if device.type == "cuda" else 2048
    memory = torch.ones(1 << 27, device=device)
    left, right, out = torch.randn(3, side, side, device=device)
    products = [lambda: torch.mm(left, right, out=out)]
    if device.type == "cpu":  # NumPy's BLAS is the faster one on some processors
        products.append(lambda: np.matmul(left.numpy(), right.numpy(), out=out.numpy()))
    return {
        "name": machine_name(device),
        "bytes": 2 * memory.nbytes / best(memory.neg_),  # read and written
        "flops": 2 * side**3 / min(map(best, products)),
    }
