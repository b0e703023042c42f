"""Prints the times of `stacked` for docs/performance.md.

fit      one fit on each graph, beside LightGBM and the plain-PyTorch `joint`
update   batches of 100 nodes on a loaded state of arxiv, and the prediction of one node
scale    time and memory of one fit on generated graphs of arxiv's size and of ten times that
"""

import argparse
import statistics
import tempfile
import warnings
from functools import partial

import numpy as np
import scipy.sparse
import torch
from baselines import classifiers
from measure import flushing_denormals, machine_name, measured, seconds_of
from real_graphs import DESIGNED_ON, real_graph
from stacked_accuracy import score

from cgl_ext import Learner
from cgl_ext.data import generate

CPU = torch.device("cpu")
# Here the peers would take minutes. With fewer rounds their times are lower bounds.
SHORTER = {
    "cora70": {"lightgbm": {"rounds": 10}},
    "arxiv": {"lightgbm": {"rounds": 5}, "joint": {"epochs": 20}},
}
BATCH, BATCHES, ARXIV_NODES = 100, 20, 169_343


def learned(x, edge_index, y, strategy="stacked"):
    learner = Learner(strategy, device="cpu")
    learner.learn(x, edge_index, y)
    return learner


def probabilities(x, edge_index, y):
    return learned(x, edge_index, y).predict_proba().numpy()


def time_fits(names):
    """Each side goes from arrays to the probabilities of the hidden nodes."""
    for name in names:
        graph = real_graph(name)
        y, test, adjacency = graph.shown(), graph.part("test"), graph.adjacency()
        calls = {"stacked": partial(probabilities, graph.x, graph.edge_index, y)}
        for peer in ("lightgbm", "joint"):
            options = SHORTER.get(name, {}).get(peer, {})
            call = partial(getattr(classifiers, peer), graph.x, adjacency, y, **options)
            calls[f"{peer} {options or ''}".strip()] = flushing_denormals()(call)
        for side, call in calls.items():
            result, seconds, _ = measured(call, CPU, memory=False)
            figure = score(result[test], graph.y[test])
            print(f"{name}, {side}: {seconds:.2f} s, score {figure:.1f}")


def time_updates():
    """The last nodes of a random order arrive in batches, with edges and half their labels."""
    graph = real_graph("arxiv")
    order = np.random.default_rng(0).permutation(len(graph.y))
    x, y, edges = graph.x[order], graph.shown()[order], order.argsort()[graph.edge_index]
    newest, first = edges.max(0), len(y) - BATCH * BATCHES

    def batch(start, end):
        return x[start:end], edges[:, (start <= newest) & (newest < end)], y[start:end]

    with tempfile.TemporaryDirectory() as folder:
        learned(*batch(0, first)).save(folder)
        learner, times = Learner.load(folder, device="cpu"), []
        for start in range(first, len(y), BATCH):
            times.append(seconds_of(partial(learner.learn, *batch(start, start + BATCH))))
        anew, fit, _ = measured(partial(learned, x, edges, y), CPU, memory=False)
        agreement = float((learner.predict() == anew.predict()).float().mean())
        print(f"a fit: {fit:.2f} s; each batch:", *(f"{seconds:.2f}" for seconds in times))
        print(f"median {statistics.median(times):.2f} s, mean {statistics.mean(times):.2f} s")
        print(f"{agreement:.2%} of the predictions are those of one batch")
    # The time of a prediction by `analytic` does not depend on how many labels it has learned.
    analytic = learned(x, edges, np.where(np.arange(len(y)) < 2000, y, -1), "analytic")
    for name, model in (("stacked", learner), ("analytic", analytic)):
        times = [seconds_of(partial(model.predict, [node])) for node in range(200)]
        print(f"one node, {name}: {statistics.median(times) * 1e3:.3f} ms")


def time_sizes():
    for nodes in (ARXIV_NODES, 10 * ARXIV_NODES):
        data = generate(nodes, classes=40, features=128, degree=13.7, skew=1.1)
        y = data.y.masked_fill(torch.arange(nodes) % 2 == 1, -1)
        _, seconds, peak = measured(partial(learned, data.x, data.edge_index, y), CPU)
        print(f"{nodes:,} nodes: {seconds:.1f} s, {peak / 1e9:.2f} GB")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", choices=["fit", "update", "scale"])
    parser.add_argument("--graphs", nargs="+", default=[*DESIGNED_ON, "arxiv"], help="for fit")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    print(machine_name(CPU))
    # Imports and first calls count for no side.
    x, y = np.random.default_rng(0).random((300, 4), np.float32), np.arange(300) % 3 - 1
    probabilities(x, None, y)
    classifiers.joint(x, scipy.sparse.eye_array(300, format="csr"), y, epochs=1)
    works = {"fit": partial(time_fits, options.graphs), "update": time_updates, "scale": time_sizes}
    works[options.work]()


if __name__ == "__main__":
    main()
