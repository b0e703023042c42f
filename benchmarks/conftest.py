"""Times cgl_ext beside its peers, in one process and on the same inputs."""

import json
import statistics
from pathlib import Path

import pytest
import torch
from measure import machine, measured, seconds_of

RECORDS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu or cuda")
    parser.addoption("--quick", action="store_true", help="only the cases marked quick")
    parser.addoption("--scale", action="store_true", help="only the largest streams")
    parser.addoption("--seconds", type=float, default=0.5, help="time given to each contender")
    parser.addoption("--results", type=Path, help="a file to append a JSON line a case to")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: one of the few cases that --quick runs")
    config.addinivalue_line("markers", "scale: runs only with --scale")
    config.stash[RECORDS] = []


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        quick, scale = (bool(item.get_closest_marker(name)) for name in ("quick", "scale"))
        return scale == config.getoption("scale") and quick >= config.getoption("quick")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A case that fails, as when the answers differ, must not just drop out of the means."""
    try:
        return (yield)
    except Exception:
        if "record" in item.funcargs:
            item.funcargs["record"]("failed", None)
        raise


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("device"))


@pytest.fixture(scope="session")
def save(request, device):
    """Keeps a case's figures, in the results file at once: a run that is cut short loses none."""
    path = request.config.getoption("results")
    hardware = machine(device) if path else None

    def keep(figures):
        request.config.stash[RECORDS].append(figures)
        if path:
            with path.open("a") as file:
                print(json.dumps(figures | {"machine": hardware}), file=file)

    return keep


@pytest.fixture
def record(save, device, request):
    """`record(work, seconds, peak_bytes=, peers=, ...)` for a case that times itself.

    `peers` has each peer's `{"seconds": ..., "peak_bytes": ...}`.
    """

    def keep(work, seconds, **figures):
        case = {"name": request.node.name.removeprefix("bench_"), "device": device.type}
        save(case | {"work": work, "seconds": seconds, "peers": {}} | figures)

    return keep


@pytest.fixture
def versus(benchmark, record, device, request):
    """`versus(work, ours, peers, agree, floor=None)` times `ours()` and each of `peers[name]()`.

    `work` names the row of the summary. `agree(our_result, their_result)` asserts that the answers
    match. `floor` is the least `{"bytes": ..., "flops": ...}` that the work needs.
    """
    budget = request.config.getoption("seconds")

    def finished(call):
        def run():
            result = call()
            torch.cuda.synchronize(device)
            return result

        return run if device.type == "cuda" else call

    def rounds(call):
        return max(2, min(1000, int(budget / seconds_of(call))))

    def compare(work, ours, peers=None, agree=None, floor=None):
        ours = finished(ours)
        answer, _, peak = measured(ours, device)
        info = {"peak_bytes": peak, "floor": floor, "peers": {}}
        for name, peer in (peers or {}).items():
            peer = finished(peer)
            theirs, first, peak = measured(peer, device)
            agree(answer, theirs)
            del theirs
            # A first call pays for warming up, which only a long one makes negligible.
            slow = first > 3 and name in ("eager", "cdist")
            times = [first if slow else seconds_of(peer)]
            while sum(times) < budget and len(times) < 1000:
                times.append(seconds_of(peer))
            info["peers"][name] = {"seconds": statistics.median(times), "peak_bytes": peak}
        benchmark.group = work
        benchmark.extra_info.update(info)
        benchmark.pedantic(ours, rounds=rounds(ours))
        record(work, benchmark.stats.stats.median, **info)

    return compare


def pytest_terminal_summary(terminalreporter, config):
    for case in (case for case in config.stash[RECORDS] if case["seconds"]):
        ours = case["seconds"]
        ratios = [f"{peer['seconds'] / ours:.2f}x {name}" for name, peer in case["peers"].items()]
        terminalreporter.write_line("; ".join([f"{case['name']}: {ours * 1e3:.3f} ms", *ratios]))
