import io
import os
import pickle
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from published_files import (
    EDGES,
    SMALL,
    YEARS,
    X,
    Y,
    assert_is_small,
    dense,
    import_ogb,
    pairs,
    write_csr_npz,
    write_ogb,
    write_planetoid,
    write_reddit,
)

from cgl_ext.data import Dataset, load_dataset, ogb_raw

PARTS = ("train", "val", "test")


def without_loops(edge_index):
    return {(u, v) for u, v in pairs(edge_index) if u != v}


@pytest.mark.parametrize("write", [write_planetoid, write_csr_npz, write_ogb, write_reddit])
def test_reads_each_format(tmp_path, write):
    assert_is_small(load_dataset(write(tmp_path / "graph.npz")))


@pytest.mark.filterwarnings("ignore:.*(numpy.core|align should be|scipy.sparse.csr)")
@pytest.mark.parametrize(("name", "skipped"), [("cora", 0), ("citeseer", 15), ("pubmed", 0)])
def test_planetoid_agrees_with_pyg(pyg, data_root, name, skipped):
    theirs = pyg.io.read_planetoid_data(data_root / name, name)
    ours = load_dataset(data_root / name)
    np.testing.assert_array_equal(dense(ours.x), theirs.x)
    assert without_loops(ours.edge_index) == pairs(theirs.edge_index)
    assert torch.equal(ours.y.clamp(min=0), theirs.y)
    assert (ours.name, (ours.y < 0).sum()) == (name, skipped)


def test_csr_npz_agrees_with_pyg(pyg, data_root):
    path = data_root / "citeseer_gnn_benchmark.npz"
    theirs = pyg.io.read_npz(path, to_undirected=False)
    ours = load_dataset("citeseer_gnn_benchmark", data_root)
    np.testing.assert_array_equal(dense(ours.x), theirs.x)
    assert without_loops(ours.edge_index) == pairs(theirs.edge_index)
    assert torch.equal(ours.y, theirs.y)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("name", ["arxiv", "products"])
@pytest.mark.parametrize("kind", ["NodePropPredDataset", "PygNodePropPredDataset"])
def test_ogb_agrees_with_its_own_objects(pyg, tmp_path, name, kind):
    ogb = import_ogb()
    graph = pyg.data
    ours = load_dataset(write_ogb(tmp_path / f"ogbn_{name}"))
    classes = [graph.data.DataEdgeAttr, graph.data.DataTensorAttr, graph.storage.GlobalStorage]
    with torch.serialization.safe_globals(classes):  # ogb reloads its cache as it writes it
        theirs = load_dataset(getattr(ogb, kind)(f"ogbn-{name}", str(tmp_path)))
    assert theirs.name == f"ogbn-{name}"
    assert torch.equal(ours.x, theirs.x)
    assert torch.equal(ours.y, theirs.y)
    back = set() if ours.directed else pairs(ours.edge_index.flip(0))
    assert pairs(ours.edge_index) | back == pairs(theirs.edge_index)
    if name == "arxiv":
        assert ours.time.tolist() == theirs.time.tolist() == YEARS.tolist()


def test_large_ogb_tables_are_parsed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(ogb_raw, "_CACHED_FROM_BYTES", 1000)  # only the features
    monkeypatch.setenv("CGL_CACHE", str(tmp_path / "cache"))
    folder = write_ogb(tmp_path / "arxiv")
    assert_is_small(load_dataset(folder))
    (cached,) = (tmp_path / "cache" / "parsed").iterdir()
    np.save(cached, -X)
    np.testing.assert_array_equal(load_dataset(folder).x, -X)
    os.utime(folder / "raw" / "node-feat.csv.gz", (1, 1))
    assert_is_small(load_dataset(folder))
    (cached,) = cached.parent.iterdir()
    cached.write_bytes(b"damaged")
    assert_is_small(load_dataset(folder))
    monkeypatch.setenv("CGL_CACHE", str(cached))  # no folder can be made there
    assert_is_small(load_dataset(folder))


def test_arxiv_topology(data_root):
    arxiv = load_dataset(data_root / "ogbn_arxiv_topology")
    assert (arxiv.x.shape, arxiv.edge_index.shape) == ((169_343, 0), (2, 1_166_243))
    assert (arxiv.num_classes, arxiv.time.max(), arxiv.directed) == (40, 2020, True)


@pytest.mark.parametrize("convert", [torch.Tensor.double, torch.Tensor.to_sparse_csr])
def test_takes_pyg_data(pyg, convert):
    data = pyg.data.Data
    parts = {"x": convert(SMALL.x), "edge_index": SMALL.edge_index}
    assert_is_small(load_dataset(data(**parts, y=SMALL.y[:, None].float())))
    with pytest.raises(ValueError, match="has no y"):
        load_dataset(data(**parts))


def test_reads_the_layout_of_the_heterophilous_graphs(tmp_path):
    masks = {f"{part}_masks": [at == Y, at == Y[::-1]] for at, part in enumerate(PARTS)}
    np.savez(tmp_path / "graph.npz", node_features=X, node_labels=Y, edges=EDGES.T, **masks)
    dataset = load_dataset(tmp_path / "graph.npz")
    assert_is_small(dataset)
    np.testing.assert_array_equal(torch.stack(dataset.split), [*masks.values()])
    assert not dataset.benchmark


def test_tolokers(data_root):
    dataset = load_dataset("tolokers", data_root)
    assert (dataset.x.shape, dataset.edge_index.shape) == ((11_758, 10), (2, 519_000))
    assert dataset.split.test.shape == (10, 11_758)


def test_benchmarks_keep_their_published_split_for_whoever_asks(data_root):
    published = {"cora": [140, 500, 1000], "ogbn_arxiv_topology": [90_941, 29_799, 48_603]}
    for name, sizes in published.items():
        dataset = load_dataset(data_root / name)
        assert dataset.benchmark and [int(mask.sum()) for mask in dataset.split] == sizes


def test_takes_a_split_tasks_and_edge_times_from_an_object_like_pygs():
    masks = {f"{part}_mask": np.stack([at == Y] * 2, axis=1) for at, part in enumerate(PARTS)}
    times = np.arange(EDGES.shape[1])
    parts = {"edge_index": EDGES, "y": Y, "task": YEARS, "time": times, "num_nodes": 60}
    dataset = load_dataset(SimpleNamespace(**parts, **masks))
    assert dataset.split.val.tolist() == [(Y == 1).tolist()] * 2
    assert dataset.task.tolist() == (YEARS - 2000).tolist()
    assert (dataset.time, dataset.edge_time.tolist()) == (None, times.tolist())
    assert dataset.x.shape == (60, 0)


@pytest.mark.parametrize(
    "tasks",
    [["day 10", "day 2", "", "day 2"], ["10", "9.5", None, "9.50"], [2020, 1999, np.nan, 1999]],
)
def test_tasks_are_in_natural_order(tasks):
    dataset = Dataset("toy", X[:4], [[], []], Y[:4], task=tasks)
    assert dataset.task.tolist() == [1, 0, -1, 0]


def test_a_split_in_words():
    dataset = Dataset("toy", X[:4], [[], []], Y[:4], split=[" Train", "valid", None, "TEST"])
    assert torch.cat(dataset.split).nonzero().tolist() == [[0, 0], [1, 1], [2, 3]]


def test_times_from_a_file(tmp_path):
    path = write_csr_npz(tmp_path / "graph.npz")
    assert load_dataset(path).time is None
    np.save(tmp_path / "graph_node_year.npy", YEARS)
    assert load_dataset(path).time.tolist() == YEARS.tolist()
    np.save(tmp_path / "short.npy", YEARS[:5])
    with pytest.raises(ValueError, match=r"short.npy: the times have shape \[5\]"):
        load_dataset(path, time=tmp_path / "short.npy")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"x": np.where(X[7, 2] == X, np.nan, X)}, r"x\[7, 2\] is nan"),
        ({"x": sp.csr_array(np.where(X[7, 2] == X, 1e39, X.astype(float)))}, r"x\[7, 2\] is inf"),
        ({"x": X[0]}, r"shape \[nodes, features\]"),
        ({"edge_index": EDGES.T}, r"shape \[2, edges\]"),
        ({"edge_index": [[0], [60]]}, "names node 60"),
        ({"y": Y + 0.5}, "whole numbers"),
        ({"y": Y.astype(str)}, "array of numbers"),
        ({"time": np.full(60, np.nan)}, "node 0 has no time"),
        ({"edge_time": YEARS}, "one for each of .* edges"),
        ({"split": ["train"] * 59 + ["holdout"]}, 'says "holdout"'),
        ({"split": Y}, 'says "[012]"'),
        ({"split": (Y == 0, None, Y < 2)}, "in more than one"),
        ({"split": (np.arange(60), None, Y == 2)}, "train mask must hold true or false"),
        ({"split": ([Y == 0] * 2, None, [Y == 1] * 3)}, "different numbers of splits"),
    ],
)
def test_dataset_refuses(fields, message):
    with pytest.raises(ValueError, match=message):
        Dataset(**{"name": "toy", "x": X, "edge_index": EDGES, "y": Y} | fields)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"adj_indices": np.full(EDGES.shape[1], 60)}, "indices must be < 60"),
        ({"attr_indices": np.full(X.size, -1)}, "indices must be >= 0"),
        ({"attr_indptr": np.r_[0, 300, np.arange(10, 301, 5)]}, "do not rise"),
        ({"attr_indptr": np.r_[0, 300, np.zeros(59, int)]}, "do not rise"),
        ({"attr_indices": np.zeros(X.size)}, "not whole"),
        ({"adj_shape": [2**31, 2**31]}, "limit of 2,147,483,647"),
        ({"attr_shape": [60, 10**12]}, "GB of memory"),
        ({"adj_shape": [60, 61]}, "does not fit"),
        ({"labels": Y[:-1]}, "one for each of 60 nodes"),
        ({"labels": Y.astype(object)}, "pickle"),
    ],
)
def test_refuses_a_bad_npz(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=f"graph.npz: .*{message}"):
        load_dataset(write_csr_npz(tmp_path / "graph.npz", **arrays))


@pytest.mark.parametrize(("rows", "message"), [(10**14, "GB of memory"), (10**6, "cut short")])
def test_refuses_a_declared_shape_before_allocating(tmp_path, rows, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (rows,)}
    )
    with zipfile.ZipFile(tmp_path / "graph.npz", "w") as archive:
        archive.writestr("adj_data.npy", header.getvalue())
    with pytest.raises(ValueError, match=message):
        load_dataset(tmp_path / "graph.npz")


@pytest.mark.parametrize("keep", [0, 0.5])
@pytest.mark.parametrize(
    ("write", "file"),
    [
        (write_csr_npz, ""),
        (write_planetoid, "ind.cora.allx"),
        (write_planetoid, "ind.cora.graph"),
        (write_planetoid, "ind.cora.test.index"),
        (write_ogb, "raw/edge.csv.gz"),
        (write_reddit, "reddit_graph.npz"),
    ],
)
def test_names_a_cut_file(tmp_path, write, file, keep):
    source = write(tmp_path / "graph.npz")
    content = (source / file).read_bytes()
    (source / file).write_bytes(content[: int(len(content) * keep)])
    with pytest.raises(ValueError, match=f"{(source / file).name}: "):
        load_dataset(source)


def test_a_pickle_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (write_planetoid(tmp_path) / "ind.cora.ty").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(ValueError, match=r"ind.cora.ty: the pickle names \w+.mkdir"):
        load_dataset(tmp_path)
    assert not (tmp_path / "made").exists()


def out_of_range_matrix():
    matrix = sp.csr_matrix(X[:40])
    matrix.indices[3] = 5
    return matrix


@pytest.mark.parametrize(
    ("part", "content", "message"),
    [
        ("allx", pickle.dumps(out_of_range_matrix(), 2), "allx: .*indices must be < 5"),
        ("graph", pickle.dumps({0: [60]}), "names node 60"),
        ("tx", pickle.dumps([1]), "does not hold a matrix"),
        ("graph", pickle.dumps([1]), "lists of neighbours"),
        ("ally", pickle.dumps(np.array([[None]]), 2), "not of numbers"),
        ("test.index", "\n".join(map(str, range(41, 61))).encode(), "index 60 is out of the range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_bad_planetoid_files(tmp_path, part, content, message):
    (write_planetoid(tmp_path) / f"ind.cora.{part}").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_dataset(tmp_path)


def test_says_what_is_not_a_data_set(tmp_path):
    write_csr_npz(tmp_path / "my_graph.npz")
    with pytest.raises(ValueError, match="did you mean 'citeseer'"):
        load_dataset("citseer", tmp_path)
    with pytest.raises(ValueError, match="did you mean 'my_graph'"):
        load_dataset("mygraph", tmp_path)
    with pytest.raises(ValueError, match="no such file or folder"):
        load_dataset(tmp_path / "cora")
    with pytest.raises(ValueError, match=r"data root .* is not a folder"):
        load_dataset("my_graph", tmp_path / "typo")
    with pytest.raises(TypeError, match="not int"):
        load_dataset(3)
