"""Writers of small data sets in the published formats, and what the tests of readers share."""

import gzip
import pickle
import sys
from collections import defaultdict

import numpy as np
import pytest
import scipy.sparse as sp

from cgl_ext.data import generate

SMALL = generate(nodes=60, classes=3, features=5, degree=4)
X, EDGES, Y = SMALL.x.numpy(), SMALL.edge_index.numpy(), SMALL.y.numpy()
YEARS = 2000 + SMALL.time.numpy()


def write_planetoid(folder, name="cora"):
    folder.mkdir(parents=True, exist_ok=True)
    tested = np.random.default_rng(0).permutation(np.arange(40, 60))
    one_hot = np.eye(3, dtype=np.int32)[Y]
    graph = defaultdict(list, {node: EDGES[1, EDGES[0] == node].tolist() for node in range(60)})
    parts = {"allx": sp.csr_matrix(X[:40]), "tx": sp.csr_matrix(X[tested]), "graph": graph}
    parts |= {"ally": one_hot[:40], "ty": one_hot[tested]}
    for part, value in parts.items():
        (folder / f"ind.{name}.{part}").write_bytes(pickle.dumps(value, protocol=2))
    np.savetxt(folder / f"ind.{name}.test.index", tested, fmt="%d")
    return folder


def adjacency():
    return sp.coo_matrix((np.ones(EDGES.shape[1]), EDGES), shape=(60, 60))


def write_csr_npz(path, **replaced):
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = {"labels": Y, "idx_to_node": np.array({0: "a pickle"})}
    for prefix, matrix in (("adj", adjacency().tocsr()), ("attr", sp.csr_matrix(X))):
        for part in ("data", "indices", "indptr", "shape"):
            arrays[f"{prefix}_{part}"] = getattr(matrix, part)
    np.savez(path, **arrays | replaced)
    return path


def write_reddit(folder):
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "reddit_data.npz", feature=X.astype(np.float64), label=Y)
    sp.save_npz(folder / "reddit_graph.npz", adjacency())
    return folder


def write_ogb(folder):
    (folder / "raw").mkdir(parents=True, exist_ok=True)
    (folder / "processed").mkdir(exist_ok=True)
    (folder / "RELEASE_v1.txt").touch()
    tables = {"edge": EDGES.T, "node-label": Y, "node-feat": X, "node_year": YEARS}
    tables |= {"num-node-list": [60], "num-edge-list": [EDGES.shape[1]]}
    for name, table in tables.items():
        with gzip.open(folder / "raw" / f"{name}.csv.gz", "wt") as file:
            np.savetxt(file, table, fmt="%.9g", delimiter=",")
    return folder


def import_ogb():
    """Importing ogb asks the network for its newest version, unless `outdated` is missing."""
    sys.modules["outdated"] = None
    return pytest.importorskip("ogb.nodeproppred")


def dense(x):
    return x.toarray() if sp.issparse(x) else np.asarray(x)


def pairs(edge_index):
    return set(map(tuple, np.asarray(edge_index).T.tolist()))


def assert_is_small(dataset):
    np.testing.assert_array_equal(dense(dataset.x), X)
    np.testing.assert_array_equal(dataset.y, Y)
    assert pairs(dataset.edge_index) == pairs(EDGES)
