"""Time whole runs through `cgl.run`, beside the same strategy in careful plain PyTorch.

Each time is appended to the results file at once, so the table can be measured in pieces. A later
time replaces an earlier one of the same case, side and number of epochs.
"""

import argparse
import json
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import run_summary
import torch
from agreement import peers_data, scores_from_the_same_draws
from baselines.strategies import PEERS
from measure import flushing_denormals, machine_name, measured
from workloads import labelled_part, workload

import cgl_ext as cgl

# Epochs a task. The large graphs get few, so that the whole table takes minutes on two cores.
TABLE = {"citeseer": 200, "coauthor_cs": 20, "cora70": 10, "amazon_computers": 10, "arxiv": 2}
OTHERS = {"cora": 100, "pubmed": 20, "squirrel": 50, "corafull": 4}
STRATEGIES = [*PEERS, "analytic"]
SETTINGS = {"ergnn+ssrm": {"shift_weight": 0.5, "task_weight": 0.1}}  # both of the paper's terms
CHECKED_CLASSES, CHECKED_EPOCHS = 4, 3


def parse():
    def names(known):
        def split(text):
            if unknown := set(text.split(",")) - set(known):
                raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: not in {', '.join(known)}")
            return text.split(",")

        return split

    parser = argparse.ArgumentParser(description=__doc__)
    policies, graphs = ["isolated", "evolving"], TABLE | OTHERS
    add = parser.add_argument
    add("--graphs", type=names(graphs), default=list(TABLE), help=", ".join(graphs))
    add("--edges", type=names(policies), default=policies, help=", ".join(policies))
    add("--strategies", type=names(STRATEGIES), default=STRATEGIES, help=", ".join(STRATEGIES))
    add("--sides", type=names(["ours", "peer"]), default=["ours", "peer"], help="ours, peer")
    add("--epochs", type=int, help=f"a task; by default {graphs}")
    add("--classes", type=int, help="keep only each graph's first classes, and so its first tasks")
    add("--device", default="cpu")
    add("--results", type=Path, default=Path("results/runs.jsonl"))
    add("--missing", action="store_true", help="skip what the results file holds already")
    add("--summary", action="store_true", help="time nothing, and print the results as tables")
    return parser.parse_args()


def our_run(dataset, edges, strategy, epochs, device):
    settings = SETTINGS.get(strategy, {}) | ({"epochs": epochs} if strategy in PEERS else {})
    result = cgl.run(dataset, strategy, edges=edges, device=device, progress=False, **settings)
    return result["results"][0]["ap"]


@flushing_denormals()
def peers_run(data, edges, strategy, epochs, device, capture):
    options = {"isolated": edges == "isolated", "epochs": epochs, "capture": capture}
    return PEERS[strategy](data, device=device, **options, **SETTINGS.get(strategy, {})).run()


def difference(small, edges, strategy, device):
    """How far the peer's scores are from ours after a few steps, as a share of their norm."""
    settings, training = SETTINGS.get(strategy, {}), {"epochs": CHECKED_EPOCHS, "device": device}
    ours, theirs = scores_from_the_same_draws(small, edges, strategy, settings, **training)
    return float((ours - theirs).norm() / theirs.norm())


def time_graph(graph, options, done):
    """Yields the figures of each chosen run on one graph."""
    dataset = labelled_part(workload(graph), options.classes)
    data, small = peers_data(dataset), labelled_part(dataset, CHECKED_CLASSES)
    device, epochs = options.device, options.epochs or (TABLE | OTHERS)[graph]
    graph += f", {options.classes} classes" if options.classes else ""
    features = "dense" if isinstance(data.x, torch.Tensor) else "sparse"
    for edges, strategy, side in product(options.edges, options.strategies, options.sides):
        if side == "peer" and strategy not in PEERS:
            if "joint" in options.strategies:
                continue
            strategy = "joint"  # the peer of a strategy that takes no steps
        case = {"graph": graph, "epochs": epochs, "edges": edges, "strategy": strategy}
        if run_summary.key(case | {"side": side}) in done:
            continue
        # The short run also pays for imports and first calls, which count for neither side.
        if side == "ours":
            our_run(small, edges, strategy, 1, device)
            calls = {side: partial(our_run, dataset, edges, strategy, epochs, device)}
        else:
            case["difference"] = difference(small, edges, strategy, device)
            call = partial(peers_run, data, edges, strategy, epochs, device)
            calls = {side: partial(call, False)}
            if device != "cpu" and PEERS[strategy].capturable:
                calls["captured"] = partial(call, True)
        for name, call in calls.items():
            ap, seconds, _ = measured(call, torch.device(device), memory=False)
            yield case | {"features": features, "side": name, "seconds": seconds, "ap": ap}


def main():
    options = parse()
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    runs = run_summary.load(options.results)
    if options.summary:
        return print(run_summary.report(runs))
    options.results.parent.mkdir(parents=True, exist_ok=True)
    done, failed = set(runs) if options.missing else (), False
    machine = machine_name(torch.device(options.device))
    for graph in options.graphs:
        for run in time_graph(graph, options, done):
            runs[run_summary.key(run)] = run = run | {"machine": machine}
            with options.results.open("a") as file:
                print(json.dumps(run), file=file)
            print(run_summary.line(run, runs), flush=True)
            failed |= run_summary.disagrees(run)
    if failed:
        raise SystemExit("a peer's scores differ from ours, so its time says nothing")


if __name__ == "__main__":
    main()
