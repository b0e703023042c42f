"""Times cgl_ext beside its peers, in one process and on the same inputs."""

import ctypes
import gc
import re
import statistics
import time
from pathlib import Path

import pytest
import torch

PROCESS = Path("/proc/self")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu or cuda")
    parser.addoption("--quick", action="store_true", help="only the cases marked quick")
    parser.addoption("--seconds", type=float, default=0.5, help="time given to each contender")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: one of the few cases that --quick runs")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if item.get_closest_marker("quick")]


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("device"))


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", (PROCESS / "status").read_text())[1])


def measured(call, device):
    """One call's result, seconds, and most memory held beyond what was held before."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
    else:
        ctypes.CDLL(None).malloc_trim(0)
        (PROCESS / "clear_refs").write_text("5")  # resets the high-water mark
        before = resident("VmRSS")
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else resident("VmHWM")
    return result, seconds, max(0, peak - before)


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@pytest.fixture
def versus(benchmark, device, request):
    """`versus(work, ours, peers, agree, floor=None)` times `ours()` and each of `peers[name]()`.

    `work` names the row of the summary. `agree(our_result, their_result)` asserts that the answers
    match. `floor` is the least `{"bytes": ..., "flops": ...}` that the work needs.
    """
    budget = request.config.getoption("seconds")

    def finished(call):
        def run():
            result = call()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            return result

        return run if device.type == "cuda" else call

    def rounds(call):
        return max(2, min(1000, int(budget / seconds_of(call))))

    def compare(work, ours, peers, agree, floor=None):
        ours = finished(ours)
        answer, _, peak = measured(ours, device)
        info = {
            "work": work,
            "device": device.type,
            "peak_bytes": peak,
            "floor": floor,
            "peers": {},
        }
        for name, peer in peers.items():
            peer = finished(peer)
            theirs, _, peak = measured(peer, device)
            agree(answer, theirs)
            del theirs
            times = [seconds_of(peer)]  # the first call, which may compile, is never counted
            while sum(times) < budget and len(times) < 1000:
                times.append(seconds_of(peer))
            info["peers"][name] = {"seconds": statistics.median(times), "peak_bytes": peak}
        benchmark.group = work
        benchmark.extra_info.update(info)
        benchmark.pedantic(ours, rounds=rounds(ours))

    return compare


def pytest_terminal_summary(terminalreporter, config):
    for bench in config._benchmarksession.benchmarks:
        if bench and bench.extra_info.get("peers"):
            ours = bench.stats.median
            peers = bench.extra_info["peers"].items()
            ratios = ", ".join(f"{peer['seconds'] / ours:.2f}x {name}" for name, peer in peers)
            terminalreporter.write_line(f"{bench.name}: {ours * 1e3:.3f} ms; {ratios}")
