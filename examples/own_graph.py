"""Keep a model current on a graph that arrives as CSV files.

Writes Cora as three batches of new classes with a third of the labels hidden, learns them day by
day, and scores the predictions of the hidden labels. Each step names its command-line twin.

    python examples/own_graph.py FOLDER [DATA_SET]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import cgl_ext as cgl

DAYS = ("monday", "tuesday", "wednesday")


def write_batches(folder: Path, source: str) -> None:
    """Write DAY_nodes.csv, DAY_edges.csv, and the hidden labels as hidden.csv."""
    data = cgl.load_dataset(source)
    x = data.x.toarray() if scipy.sparse.issparse(data.x) else data.x.numpy()
    y, edges = data.y.numpy(), data.edge_index.numpy()
    ids = np.char.add("paper-", np.arange(len(y)).astype(str))
    labels = np.char.add("topic ", y.astype(str))
    hidden = np.random.default_rng(0).permutation(len(y)) < len(y) // 3
    day = y.clip(0) * len(DAYS) // (y.max() + 1)

    nodes = pd.DataFrame(x.astype(int) if (x % 1 == 0).all() else x).add_prefix("word_")
    nodes.insert(0, "id", ids)
    nodes.insert(1, "label", np.where(hidden | (y < 0), "", labels))
    links = pd.DataFrame({"source": ids[edges[0]], "target": ids[edges[1]]})
    folder.mkdir(parents=True)
    for number, name in enumerate(DAYS):
        nodes[day == number].to_csv(folder / f"{name}_nodes.csv", index=False)
        # An edge arrives with the later of its two nodes.
        links[day[edges].max(0) == number].to_csv(folder / f"{name}_edges.csv", index=False)
    truth = pd.DataFrame({"id": ids, "label": labels})
    truth[hidden & (y >= 0)].to_csv(folder / "hidden.csv", index=False)


def main(folder: str | Path, source: str = "cora") -> float:
    """Run the three days in a new `folder`, and return the accuracy on the hidden labels."""
    folder = Path(folder)
    write_batches(folder, source)
    state = folder / "state"

    for name in DAYS:
        # cgl learn state --nodes monday_nodes.csv --edges monday_edges.csv
        learner = cgl.Learner.load(state) if state.exists() else cgl.Learner()
        cgl.learn_files(
            learner, nodes=folder / f"{name}_nodes.csv", edges=folder / f"{name}_edges.csv"
        )
        learner.save(state)
        print(f"{name}: {learner.num_nodes} nodes, {len(learner.classes)} classes")

    # cgl predict state --top 2
    learner = cgl.Learner.load(state)
    print(cgl.predict_table(learner, top=2).head())

    # cgl evaluate state; cgl evaluate state --labels hidden.csv
    expected, found = (
        cgl.evaluate(learner, labels)["accuracy"] for labels in (None, folder / "hidden.csv")
    )
    print(f"{found:.1f}% of the hidden labels are right; the learner expected {expected:.1f}%")
    return found / 100


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
