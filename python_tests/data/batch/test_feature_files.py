import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from batch_files import EARLIER, EDGES, NODES, X, after, assert_is_the_example, numbers, read, write

from cgl_ext import InputError
from cgl_ext.data.batch import read_batch

IDS = "id,label\n007,spam\n7\nNA,ham\n"
LONG = "node,feature,value\nNA,b,-3\n007,a,31\n7,a,45\n007,b,1200.5\n7,b,.25\nNA,a,18\n007,a,31.0\n"


def as_json(found):
    return write("x.json", json.dumps(found))


def save_sparse(layout):
    return lambda: sp.save_npz("x.npz", sp.coo_array(np.array(X)).asformat(layout)) or "x.npz"


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.save("x.npy", np.asfortranarray(X)) or "x.npy",
        lambda: np.save("a.npy", X[:1]) or np.save("b.npy", X[1:]) or ["a.npy", "b.npy"],
        *map(save_sparse, ["csr", "csc", "coo"]),
        lambda: scipy.io.mmwrite("x.mtx", sp.coo_array(np.array(X))) or "x.mtx",
        lambda: write("x.csv", LONG),
        lambda: write("x.csv", LONG.replace("\n", ",remark\n")),
        lambda: write("x.csv", "id,label,a,b\nNA,1,18,-3\n007,0,31,1200.5\n7,1,45,0.25\n"),
        lambda: as_json(X),
        lambda: as_json({"NA": X[2], "007": X[0], "7": X[1]}),
        lambda: as_json(
            {n: {"a": a, "b": b} for n, (a, b) in zip(["007", "7", "NA"], X, strict=True)}
        ),
    ],
)
def test_features_in_their_own_file(save):
    nodes, edges = write("n.csv", IDS), write("e.csv", EDGES)
    assert_is_the_example(read_batch(nodes=nodes, edges=edges, features=save()))


@pytest.mark.parametrize(
    ("lists", "rows"),
    [
        ({"a": [2, 0, 2], "b": []}, [[1, 0, 1], [0, 0, 0]]),
        ({"a": [0, 2], "b": [1, 2]}, [[1, 0, 1], [0, 1, 1]]),
        ({"a": ["x", "y"], "b": ["y"]}, [[1, 1], [0, 1]]),
        ({"a": [0, 1], "b": [1, 0]}, [[0, 1], [1, 0]]),
        ({"a": [31, 1200], "b": [45, 5200]}, [[31, 1200], [45, 5200]]),
    ],
)
def test_json_lists_name_features_or_hold_their_values(lists, rows):
    first = read_batch(nodes=write("n.csv", "id\na\nb"), features=as_json(lists))
    later = read_batch(
        nodes=write("n.csv", "id\nc"), features=as_json({"c": lists["a"]}), known=after(first)
    )
    assert (numbers(first.values).tolist(), numbers(later.values).tolist()) == (rows, rows[:1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"7": [1],}', "this is not JSON"),
        ('{"7": [1], "7": [2]}', 'the key "7" is repeated'),
        ('{"7": 1}', "expected a list of features for each node"),
        ('{"7": [0.5], "NA": [0.5, 1]}', "0.5 cannot name a feature"),
        ('{"c": [1]}', 'node "c" is not among'),
    ],
)
def test_refuses_json(text, message):
    with pytest.raises(InputError, match=f"x.json.*{message}"):
        read_batch(nodes=write("n.csv", IDS), features=write("x.json", text))


def test_a_long_table_across_batches():
    first = read(nodes="id\na\nb", features="id,feature\na,3.0\na,1")
    assert numbers(first.values).tolist() == [[0, 1, 0, 1], [0, 0, 0, 0]]
    later = {"nodes": "id\nc", "features": "id,feature\nc,2\nc,9"}
    with pytest.raises(InputError, match=r'line 3: the feature "9" .* --drop-new-features'):
        read(after(first), **later)
    dropped = read(after(first), {"drop_new_features": True}, **later)
    assert numbers(dropped.values).tolist() == [[0, 0, 1, 0]]
    words = read(nodes="id\na", features="id,feature\na,caf\xe9\na,cafe\u0301\na,Caf\xe9")
    assert (len(words.feature_names), "are two" in words.notes[0]) == (2, True)
    far_apart = read(nodes="id\na", features="id,feature\na,4006381333931")
    assert far_apart.feature_names == ("4006381333931",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,feature\na,age", 'line 2: node "a" is not among'),
        ("id,feature,value\n7,age,1\n7,age,2", "line 3: .* another value at features.csv, line 2"),
        ("id,feature,value\n7,age,\n", 'line 2: the column "value" holds "", but needs a number'),
        ("id,age,income\n7,1,1", 'no row for "007", "NA"'),
        ("id,age,income\n7,1,1\n7,1,1", 'line 3: the id "7" is repeated'),
    ],
)
def test_refuses_a_table_of_features(text, message):
    with pytest.raises(InputError, match=message):
        read(EARLIER, nodes=NODES, features=text)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((2, 2)), "a row for each of the 3 nodes"),
        (np.ones((3, 5)), "5 feature columns, but earlier batches had 2"),
        (np.array([[0, np.nan], [0, 0], [-np.inf, 0]]), "row 2, column 0"),
        (np.full((3, 2), None), "pickle"),
        (np.full((3, 2), "a"), "numbers"),
    ],
)
def test_refuses_an_array_that_does_not_fit(array, message):
    np.save("x.npy", array)
    with pytest.raises(InputError, match=f"x.npy: .*{message}"):
        read_batch(nodes=write("nodes.csv", NODES), features="x.npy", known=EARLIER)


def test_features_need_nodes_and_a_schema_that_they_can_fill():
    with pytest.raises(InputError, match="features need a file of nodes"):
        read(features=LONG)
    known = after(read(nodes="id,plan\na,free\n"))
    with pytest.raises(InputError, match='the category column "plan"'):
        read(known, nodes=IDS, features=LONG)


def test_refuses_more_nodes_than_the_limit(monkeypatch):
    monkeypatch.setattr("cgl_ext.data.limits.MAX_NODES", 4)
    with pytest.raises(InputError, match="5 nodes are more than the limit of 4"):
        read(EARLIER, nodes=NODES)
