"""Saved benchmark results as Markdown."""

import json
import statistics
from collections import defaultdict
from typing import NamedTuple

# (work, peer; None for each case's fastest): the geometric mean and the least case aimed for
TARGETS = {
    "cpu": {
        ("aggregation", None): (3, 1.3),
        ("layer", None): (3, 1.2),
        ("growth", None): (30, None),
        ("mmd2", None): (2, 1.5),
        ("mmd_test", None): (2, 1),
        ("radius_count", "cdist"): (8, 3),
        ("radius_count", None): (None, None),
    },
    "cuda": {
        ("aggregation", None): (2, 1),
        ("layer", None): (2, 1),
        ("growth", None): (10, None),
        ("mmd2", None): (3, 1),
        ("mmd_test", None): (3, 1),
        ("radius_count", "cdist"): (10, 2),
        ("radius_count", None): (None, None),
    },
}


class Ratios(NamedTuple):
    """How many times faster than a peer each case of one kind of work is."""

    work: str
    peer: str | None
    by_case: dict[str, float]
    target: float | None
    least_target: float | None

    @property
    def mean(self):
        return statistics.geometric_mean(self.by_case.values())


def load(paths):
    """The cases in these files, all of one device. A later result replaces an earlier one."""
    lines = [line for path in paths for line in path.read_text().splitlines()]
    cases = list({(c["name"], c["device"]): c for c in map(json.loads, lines)}.values())
    if len({case["device"] for case in cases}) != 1:
        raise ValueError("expected results of one device" if cases else "there are no results")
    return cases


def by_work(cases):
    groups = defaultdict(list)
    for case in cases:
        groups[case["work"]].append(case)
    return groups


def fastest(case):
    return min(case["peers"], key=lambda name: case["peers"][name]["seconds"])


def ratio(case, peer=None):
    return case["peers"][peer or fastest(case)]["seconds"] / case["seconds"]


def ratios(cases):
    """A row for each target, then one for each other kind of work that has peers."""
    targets, groups = TARGETS[cases[0]["device"]], by_work(c for c in cases if c["peers"])
    aimed = {work for work, _ in targets}
    targets = targets | {(work, None): (None, None) for work in groups if work not in aimed}
    rows = []
    for (work, peer), target in targets.items():
        found = {c["name"]: ratio(c, peer) for c in groups[work] if not peer or peer in c["peers"]}
        if found:
            rows.append(Ratios(work, peer, found, *target))
    return rows


def over_floor(case):
    """The time over the longer of moving the least bytes and doing the least operations."""
    return case["seconds"] / max(n / case["machine"][unit] for unit, n in case["floor"].items())


def times(value):
    return "" if value is None else f"{value:.{2 if value < 3 else 1 if value < 30 else 0}f}x"


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):,g} {unit}"


def megabytes(figures):
    return f"{figures['peak_bytes'] / 1e6:,.0f} MB" if "peak_bytes" in figures else ""


def table(title, header, rows, note=""):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n\n".join(filter(None, [f"## {title}", note, "\n".join(lines)])) if lines[2:] else ""


def ratio_table(cases):
    def row(r):
        worst = min(r.by_case, key=r.by_case.get)
        least = f" ({r.least_target}x)" if r.least_target else ""
        target = f"{r.target}x{least}" if r.target else ""
        met = r.target and r.mean >= r.target and r.by_case[worst] >= (r.least_target or 0)
        figures = len(r.by_case), times(r.mean), f"{times(r.by_case[worst])} `{worst}`"
        return r.work, r.peer or "fastest", *figures, target, target and ("yes" if met else "no")

    header = "work", "peer", "cases", "geometric mean", "worst case", "target (least)", "met"
    return table("Times faster than the peer", header, map(row, ratios(cases)))


def floor_table(cases):
    rows = []
    for work, group in by_work(case for case in cases if case.get("floor")).items():
        overs = [over_floor(case) for case in group]
        longest = max(group, key=lambda case: case["seconds"])
        spread = map(times, (statistics.geometric_mean(overs), min(overs), max(overs)))
        rows.append((work, *spread, f"{times(over_floor(longest))} `{longest['name']}`"))
    header = "kernel", "geometric mean", "nearest", "farthest", "longest case"
    note = "A case that fits the cache, or skips work that the count includes, can be below 1x."
    return table("Time over the floor", header, rows, note)


def alone_table(cases):
    rows = [
        (case["work"], f"`{case['name']}`", duration(case["seconds"]), megabytes(case))
        for case in cases
        if not case["peers"] and case["work"] != "failed"
    ]
    return table("Work without a peer", ("work", "case", "time", "peak memory"), rows)


def memory_table(cases):
    rows = []
    for work, group in by_work(c for c in cases if c["peers"] and "peak_bytes" in c).items():
        most = max(group, key=lambda case: case["peak_bytes"])
        peer = most["peers"][fastest(most)]
        rows.append((work, f"`{most['name']}`", megabytes(most), megabytes(peer)))
    note = "Beyond the inputs, in the case where ours is largest."
    return table("Peak memory", ("work", "case", "ours", "fastest peer"), rows, note)


def case_table(cases):
    def row(case):
        peer = case["peers"][fastest(case)]
        floor = times(over_floor(case)) if case.get("floor") else ""
        timing = duration(case["seconds"]), duration(peer["seconds"]), times(ratio(case))
        return f"`{case['name']}`", fastest(case), *timing, floor, megabytes(case), megabytes(peer)

    header = (
        "case",
        "fastest peer",
        "ours",
        "peer",
        "ratio",
        "over floor",
        "memory",
        "peer's memory",
    )
    return table("Every case", header, (row(case) for case in cases if case["peers"]))


def hardware(cases):
    machines = {case["machine"]["name"]: case["machine"] for case in cases}.values()
    return "\n\n".join(
        f"{m['name']}: {m['bytes'] / 1e9:,.0f} GB/s through memory, "
        f"{m['flops'] / 1e9:,.0f} GFLOP/s in a matrix product."
        for m in machines
    )


def failures(cases):
    names = [f"`{case['name']}`" for case in by_work(cases)["failed"]]
    return f"**Failed, and missing below:** {', '.join(names)}." if names else ""


def overview(cases):
    """Everything but the table of cases."""
    head = "# Benchmarks", hardware(cases), failures(cases)
    tables = (make(cases) for make in (ratio_table, floor_table, memory_table, alone_table))
    return "\n\n".join(filter(None, [*head, *tables]))
