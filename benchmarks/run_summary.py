"""The saved times of whole runs as Markdown."""

import json
from collections import defaultdict
from statistics import geometric_mean

from summary import table, times

TOLERANCE = 1e-2  # of the scores' norm, which allows for a ReLU that rounding flips
EDGES = "isolated", "evolving"


def key(run):
    return tuple(run[name] for name in ("graph", "epochs", "edges", "strategy", "side"))


def load(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {key(run): run for run in map(json.loads, lines)}


def disagrees(run):
    return not run.get("difference", 0) <= TOLERANCE


def ratio(run, runs, side="peer"):
    """How many times faster our side of this run's case is, if both are timed and agree."""
    peers_strategy = "joint" if run["strategy"] == "analytic" else run["strategy"]
    ours = runs.get(key(run | {"side": "ours"}))
    peer = runs.get(key(run | {"side": side, "strategy": peers_strategy}))
    return peer["seconds"] / ours["seconds"] if ours and peer and not disagrees(peer) else None


def name(run):
    return f"`{run['strategy']}`, {run['graph']}, {run['edges']}"


def line(run, runs):
    text = f"{name(run)}, {run['epochs']} epochs, {run['side']}: {run['seconds']:.2f} s"
    text += f", AP {run['ap']:.1f}"
    if "difference" in run:
        text += f", scores differ by {run['difference']:.0e}"
    return f"{text}   {times(ratio(run, runs))}".rstrip()


def means(runs):
    groups = defaultdict(list)
    for side in ("peer", "captured"):
        for run in runs.values():
            if run["side"] == "ours" and (found := ratio(run, runs, side)):
                work = f"gradient strategies, {run['features']} features"
                work = "`analytic` against `joint`" if run["strategy"] == "analytic" else work
                groups[work + ", captured peer" * (side != "peer")].append((found, name(run)))
    rows = [
        (work, len(found), times(geometric_mean(r for r, _ in found)), f"{times(least)}: {case}")
        for work, found in groups.items()
        for least, case in [min(found)]
    ]
    return table("Times faster than the peer", ("runs", "cases", "geometric mean", "worst"), rows)


def grid(runs, title, cell):
    ours = [run for run in runs.values() if run["side"] == "ours"]
    columns = list(dict.fromkeys((run["graph"], run["epochs"]) for run in ours))
    rows = []
    for strategy in dict.fromkeys(run["strategy"] for run in ours):
        pairs = [[runs.get((*c, edges, strategy, "ours")) for edges in EDGES] for c in columns]
        cells = (" / ".join((run and cell(run)) or "–" for run in pair) for pair in pairs)
        rows.append((f"`{strategy}`", *cells))
    header = "strategy", *(f"{graph}, {epochs} epochs" for graph, epochs in columns)
    return table(f"{title}, with {' / '.join(EDGES)} edges", header, rows)


def agreement(runs):
    checked = [run for run in runs.values() if "difference" in run]
    if wrong := [name(run) for run in checked if disagrees(run)]:
        return f"**The peer's scores differ from ours, so these are left out:** {'; '.join(wrong)}."
    most = max((run["difference"] for run in checked), default=None)
    return (
        checked and f"From the same draws, the scores differ by at most {most:.1e} of their norm."
    )


def report(runs):
    if not runs:
        raise SystemExit("there are no results yet")
    machines = sorted({f"{run['machine']}." for run in runs.values()})
    ratios = grid(runs, "Each ratio", lambda run: times(ratio(run, runs)))
    seconds = grid(runs, "Our seconds", lambda run: f"{run['seconds']:.2f}")
    return "\n\n".join(filter(None, [*machines, agreement(runs), means(runs), ratios, seconds]))
