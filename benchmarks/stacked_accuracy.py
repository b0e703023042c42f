"""Prints the accuracy tables of docs/stacked.md: `python benchmarks/stacked_accuracy.py`.

The peers take minutes, so `--cache FOLDER` keeps their predictions between runs.
"""

import argparse

import joblib
import numpy as np
import pandas as pd
from baselines import classifiers
from real_graphs import DESIGNED_ON, HELD_ON, real_graph
from sklearn.metrics import roc_auc_score

from cgl_ext import Learner

PEERS = ("logistic", "lightgbm", "propagation")
FEW, DRAWS = 20, 2  # The second table has this many labels a class, drawn this many times.


def peer_probabilities(peer, name, per_class, seed):
    graph = real_graph(name)
    return getattr(classifiers, peer)(graph.x, graph.adjacency(), graph.shown(per_class, seed))


def score(probabilities, y):
    """The AUC for two classes and otherwise the accuracy, in per cent."""
    if probabilities.shape[1] == 2:
        return 100 * roc_auc_score(y, probabilities[:, 1])
    return 100 * np.mean(probabilities.argmax(1) == y)


def calibration_error(probabilities, y):
    """The mean gap between confidence and accuracy, over 15 equal bins of the top probability."""
    top = probabilities.max(1)
    gaps = np.bincount(np.minimum(top * 15, 14).astype(int), top - (probabilities.argmax(1) == y))
    return np.abs(gaps).sum() / len(y)


def compare(name, part, peer, per_class=None, seed=0):
    """One row of a table."""
    graph = real_graph(name)
    y, scored = graph.shown(per_class, seed), graph.part(part)
    truth = graph.y[scored]
    others = PEERS if per_class is None else (*PEERS, "joint")
    row = {other: score(peer(other, name, per_class, seed)[scored], truth) for other in others}
    learner = Learner("stacked", device="cpu")
    learner.learn(graph.x, graph.edge_index, y)
    probabilities = learner.predict_proba().numpy()[scored]
    row["stacked"] = score(probabilities, truth)
    if per_class is None:
        row["own estimate"] = score(learner.held_out()[1].numpy(), y[y >= 0])
        row["calibration error, %"] = 100 * calibration_error(probabilities, truth)
    return pd.Series(row)


def show(title, rows):
    table = pd.DataFrame(rows).T
    table["over the best peer"] = table["stacked"] - table[list(PEERS)].max(axis=1)
    for label, names in (("designed on", DESIGNED_ON), ("held on", HELD_ON)):
        table.loc[f"mean, {label}"] = table[table.index.isin(names)].mean()
    print(title, table.dropna(how="all").round(1).to_string(), sep="\n", end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=[*DESIGNED_ON, *HELD_ON])
    parser.add_argument("--part", choices=["validation", "test"], default="test")
    parser.add_argument("--cache", help="a folder for the peers' predictions")
    options = parser.parse_args()
    peer = joblib.Memory(options.cache, verbose=0).cache(peer_probabilities)
    names, part = options.graphs, options.part
    show("Half the nodes labelled", {name: compare(name, part, peer) for name in names})
    few = {
        name: sum(compare(name, part, peer, FEW, seed) for seed in range(DRAWS)) / DRAWS
        for name in names
    }
    show(f"{FEW} labels a class", few)


if __name__ == "__main__":
    main()
