import numpy as np
import pytest
from batch_files import NODES, X, table, write
from published_files import dense

from cgl_ext import InputError
from cgl_ext.data import FileOptions, Protocol, cut_tasks, load_dataset


def folder_with(edges="from,to\nn0,n1\n", **columns):
    write("Monday_Nodes.csv", table(**columns))
    write("edges.csv", edges)
    return load_dataset(".")


@pytest.mark.parametrize(
    "times",
    [
        ("2010", "9.5", "999"),
        ("2024-02-01", "2024-01-02T10:00+05:00", "2024-01-02 06:00"),
        ("01/02/2024", "02/01/2024", "13/01/2024"),
        ("1 Feb 2024", "January 2, 2024", "3-Jan-24"),
    ],
)
def test_a_folder_is_a_data_set(times):
    dataset = folder_with(label=["class 10", "class 2", "class 10"], time=times, x=X[0] + [0.1])
    assert dataset.time.argsort().tolist() == [1, 2, 0]
    assert (dataset.y.tolist(), dataset.class_names) == ([1, 0, 1], ("class 2", "class 10"))
    assert dataset.x[:, 0].tolist() == np.float32([31, 1200.5, 0.1]).tolist()


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (("01/01/2024", "01/02/2024"), 'line 3: .* "01/02/2024", which leaves open'),
        (("2024-01-01", "March"), 'line 3: .* "March", which is not a date'),
        (("2024", "soon"), 'line 3: .* "soon", which is not a number'),
        (("2024", ""), "line 3: .* which is no time"),
    ],
)
def test_refuses_doubtful_times(times, message):
    with pytest.raises(InputError, match=message):
        folder_with(label="ab", time=times)


def test_splits_tasks_and_edge_times_are_no_features():
    edges = "from,to,time\nn0,n1,5\nn1,n0,3\n"
    dataset = folder_with(edges, label="ab", split=["test", "train"], task=["y", "x"])
    assert (dataset.split.train.tolist(), dataset.task.tolist()) == ([[False, True]], [1, 0])
    assert (dataset.num_features, dataset.edge_time.tolist(), dataset.notes) == (0, [5, 3], ())


def test_edge_times_that_cannot_be_read_only_get_a_note():
    dataset = folder_with("from,to,time\nn0,n1,\n", label="ab")
    assert dataset.edge_time is None
    assert "times are not used: edges.csv, line 2" in dataset.notes[0]


def test_every_kind_of_column_becomes_finite_features():
    dataset = folder_with(
        label="abab",
        age=[10, "", 30, 80],
        reading=[1_700_000_000, 1_700_000_002] * 2,
        joined=["2020-01-01", "2020-01-01", "2024-01-01", "2024-01-01"],
        plan="xxxy",
    )
    x = dense(dataset.x).T.tolist()
    assert x[:4] == [[10, 30, 30, 80], [-1, 1, -1, 1], [-1, -1, 1, 1], [0, 1, 0, 0]]
    assert sorted(x[4:]) == [[0, 0, 0, 1], [1, 1, 1, 0]]


def test_a_folder_needs_one_pair_of_files():
    write("nodes.csv", NODES)
    write("nodes.xlsx", "the workbook from which it was saved")
    with pytest.raises(InputError, match=r"expected nodes.csv and edges.csv"):
        load_dataset(".")
    write("old_nodes.tsv", NODES)
    with pytest.raises(InputError, match="keep only one"):
        load_dataset(".")


def test_twitch(data_root):
    twitch = load_dataset("twitch", data_root)
    assert (twitch.x.shape, twitch.edge_index.shape) == ((7126, 3170), (2, 35_324))
    assert (twitch.x.nnz, twitch.x.max(), twitch.class_names) == (148_218 - 535, 1, ("0", "1"))
    assert twitch.x[2435, 1951] == 1
    assert 'the column "target"' in cut_tasks(twitch, Protocol()).notes[0]


def test_airports(data_root):
    with pytest.raises(InputError, match='--class-label "NA"'):
        load_dataset("airports", data_root)
    airports = load_dataset("airports", data_root, options=FileOptions(class_labels=["NA"]))
    assert (airports.num_nodes, airports.num_classes) == (3504, 6)
    assert airports.x[[0], :3].toarray().tolist() == [[5, 12390, 1026]]
