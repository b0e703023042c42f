"""The real graphs on which `stacked` is compared with its peers, and their splits."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer
from workloads import in_root, workload

from cgl_ext.data import load_dataset

# The design of `stacked` was chosen on validation nodes of the first group, and held on the second.
DESIGNED_ON = (
    "tolokers",
    "minesweeper",
    "squirrel_filtered",
    "citeseer_gnn_benchmark",
    "cora70",
    "airports",
    "citeseer_m10",
    "dblp_coauthors",
)
HELD_ON = ("cora", "pubmed", "twitch", "amazon_computers", "coauthor_cs")

_TABLES = {
    "airports": lambda nodes: nodes[["runways", "longest", "elev"]].to_numpy(np.float32),
    "citeseer_m10": lambda nodes: CountVectorizer(binary=True).fit_transform(nodes["title"]),
    "dblp_coauthors": lambda nodes: np.zeros((len(nodes), 0), np.float32),
}


class RealGraph(NamedTuple):
    x: np.ndarray | sp.csr_array
    edge_index: np.ndarray
    y: np.ndarray  # Classes count from 0.

    def adjacency(self):
        source, target = self.edge_index[:, self.edge_index[0] != self.edge_index[1]]
        ends = source.astype(np.int32), target.astype(np.int32)
        listed = sp.csr_array((np.ones(len(source)), ends), shape=(len(self.y),) * 2)
        return (listed + listed.T > 0).astype(np.float32)

    def part(self, name):
        """The mask of the "train" half of the nodes, or of the "validation" or "test" quarter."""
        low, high = {"train": (0, 0.5), "validation": (0.5, 0.75), "test": (0.75, 1)}[name]
        draw = np.random.default_rng(0).random(len(self.y))
        return (low <= draw) & (draw < high)

    def shown(self, per_class=None, seed=0):
        """The labels of the training nodes, or of `per_class` of each class, and -1 elsewhere."""
        nodes = np.random.default_rng(seed).permutation(self.part("train").nonzero()[0])
        y = np.full_like(self.y, -1)
        for label in range(self.y.max() + 1):
            y[nodes[self.y[nodes] == label][:per_class]] = label
        return y


@cache
def real_graph(name):
    """One of the graphs above, or "arxiv", whose features are generated."""
    if name in _TABLES:
        nodes, edges = _read(name, "nodes.csv.gz"), _read(name, "edges.csv.gz")
        ids = pd.Index(nodes["id"])
        x, y = _TABLES[name](nodes), nodes["label"]
        edge_index = np.stack([ids.get_indexer(edges[end]) for end in ("source", "target")])
    elif name == "twitch":
        y = _read(name, "target.csv").sort_values("id")["target"]
        cells = _read(name, "features.csv").drop_duplicates()
        x = sp.coo_array((cells["value"], (cells["node_id"], cells["feature_id"])))
        edge_index = _read(name, "edges.csv").to_numpy().T
    elif name in ("tolokers", "minesweeper", "squirrel_filtered"):
        arrays = np.load(in_root(f"{name}.npz"))
        x, edge_index, y = arrays["node_features"], arrays["edges"].T, arrays["node_labels"]
    else:
        entry = name if name in ("cora", "pubmed") else f"{name}.npz"
        data = workload(name) if name == "arxiv" else load_dataset(in_root(entry))
        x, edge_index, y = data.x, data.edge_index.numpy(), data.y.numpy()
    x = sp.csr_array(x, dtype=np.float32) if sp.issparse(x) else np.asarray(x, np.float32)
    return RealGraph(x, edge_index, np.unique(y, return_inverse=True)[1])


def _read(folder, file):
    return pd.read_csv(in_root(folder) / file, keep_default_na=False)
