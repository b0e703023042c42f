"""Edge lists, graph files, and how ids are matched."""

import gzip

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from batch_files import after, numbers, read, write
from hypothesis import given, strategies as st

from cgl_ext import InputError
from cgl_ext.data.batch import Known, read_batch
from cgl_ext.data.batch.cells import TEXT
from cgl_ext.data.batch.ids import find

KNOWN = Known.of(["0", "1", "2", "#tag", "caf\xe9"], [])
ID = st.none() | st.text("ab\xe9", min_size=1, max_size=2) | st.text("01", min_size=3, max_size=18)


@given(st.lists(ID), st.lists(ID))
def test_find_gives_first_positions(among, others):
    asked = [*others, *reversed(among)]
    expected = [among.index(text) if text and text in among else -1 for text in asked]
    assert find(pa.array(["", *asked], TEXT)[1:], pa.array(among, TEXT)).tolist() == expected


def test_find_on_several_threads():
    numbers = np.random.default_rng(0).integers(30_000, size=60_000)
    _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    ids, before = pa.array(numbers).cast(TEXT), torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        np.testing.assert_array_equal(find(ids, ids), firsts[inverse])
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    "text",
    [
        "0\t1\n2\t0\n",
        "0,1,0.5\n2,0,1.5",
        "# Edges from A to B, 3 nodes\n# FromNodeId\tToNodeId\n0 1\n\n# the rest\n2 0\n#end\n",
        "% sym unweighted\n% 2 3 3\n  0   1\r\n  2\t0 \r\n",
        "0 1 {}\n2 0 {'weight': 2, 'kind': 'a b'}\n",
        "# target source\n1.000000000000000000e+00 0.000000000000000000e+00\n0 2\n",
        "# source,target\n0.0,1.0\n# a, b, c\n2.0,0.0\n",
        "# From\tTo\n0 1\n2 0\n",
        "source target\n0 1\n2 0\n",
    ],
)
def test_edge_lists(text):
    assert read(KNOWN, edges=text).edge_index.tolist() == [[0, 2], [1, 0]]


def test_a_list_of_only_comments_has_no_edges():
    assert read(KNOWN, edges="# No edges today\n").edge_index.shape == (2, 0)


def test_ids_that_look_like_something_else():
    assert read(KNOWN, edges="#tag 0\ncafe\u0301 #tag\n").edge_index.tolist() == [[3, 4], [0, 3]]
    both = Known.of(["3", "3.0", "4.0", "03"])
    assert read(both, edges="3.0,3\n4,03\n").edge_index.tolist() == [[1, 2], [0, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "source,target\n0,1\n\n2,c\n",
            'line 4: node "c" is not in an earlier batch; .*--skip-unk',
        ),
        ("77 0\n0 1\n", 'line 1: node "77"'),
        ("0 1\n#other 1\n", 'line 2: node "#other"'),
        ("0,1\n01,2\n", 'line 2: node "01"'),
        ("source,target\n0\n", 'line 2: the column "target" is empty'),
        ("#source,target\n0\n", 'no column "source" among "0"'),
        ("u,v\n0,1\n", 'no column "source" among "u", "v".*--source-column'),
        ("source;dest\n0;1\n", 'no column "target" among "source", "dest"'),
    ],
)
def test_refuses_edges(text, message):
    with pytest.raises(InputError, match=message):
        read(KNOWN, edges=text)


def test_unknown_edges_are_skipped_and_counted():
    batch = read(KNOWN, {"skip_unknown_edges": True}, edges="77,78\n0,1\n1,\n")
    assert batch.edge_index.tolist() == [[0], [1]]
    assert batch.notes == [
        'edges.csv: skipped 2 of 3 edges with an end that is no node, such as "77"'
    ]


def small_graph(kind=nx.Graph):
    graph = kind([("a", "b"), ("b", "c")])
    graph.add_node("a", label="spam", age=31, plan="pro")
    graph.add_node("b", age=45)
    graph.add_node("c", label="spam", plan="free")
    return graph


def assert_is_the_small_graph(batch, ids=("a", "b", "c")):
    assert (tuple(batch.ids), batch.edge_index.tolist()) == (ids, [[0, 1], [1, 2]])
    assert (batch.label_nodes.tolist(), batch.labels.tolist()) == ([0, 2], ["spam", "spam"])
    np.testing.assert_array_equal(numbers(batch.values)[:, 0], [31, 45, np.nan])
    assert batch.values.text("plan").to_pylist() == ["pro", None, "free"]


@pytest.mark.parametrize("name", [None, "g.graphml", "g.gexf", "g.graphml.gz"])
@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiDiGraph])
def test_a_graph(name, kind):
    graph = small_graph(kind)
    if name:
        getattr(nx, "write_" + name.split(".")[1])(graph, name)
    batch = read_batch(graph=name or graph)
    assert_is_the_small_graph(batch)
    assert batch.directed == graph.is_directed()


def test_gml_labels_are_names_or_classes():
    nx.write_gml(nx.path_graph("xyz"), "names.gml")
    batch = read_batch(graph="names.gml")
    assert (batch.ids.tolist(), len(batch.labels)) == ([*"xyz"], 0)
    text = (
        'graph [ node [ id 5 label "spam" age 31 plan "pro" graphics [ x 1 ] ] '
        'node [ id 6 age 45 ] node [ id 7 label "spam" plan "free" ] '
        "edge [ source 5 target 6 ] edge [ source 6 target 7 ] ]"
    )
    assert_is_the_small_graph(read_batch(graph=write("classes.gml", text)), ("5", "6", "7"))


def test_a_later_graph_may_mention_earlier_nodes():
    known, graph = after(read_batch(graph=small_graph())), nx.Graph([("b", "d")])
    graph.nodes["b"]["label"] = "ham"
    batch = read_batch(graph=graph, known=known)
    assert (batch.ids.tolist(), batch.edge_index.tolist()) == (["d"], [[1], [3]])
    assert (batch.label_nodes.tolist(), batch.labels.tolist()) == ([1], ["ham"])
    graph.nodes["b"]["age"] = 46
    with pytest.raises(InputError, match='node "b" came in an earlier batch'):
        read_batch(graph=graph, known=known)


def test_beside_nodes_a_graph_gives_only_edges():
    batch = read_batch(nodes=write("nodes.csv", "id,x\nc,1\nb,2\na,3\n"), graph=small_graph())
    assert (batch.feature_names, batch.edge_index.tolist()) == (("x",), [[2, 1], [1, 0]])


def test_an_edge_list_as_a_graph_makes_its_nodes():
    edges = write("edges.txt.gz", gzip.compress(b"# SNAP\n10 20\n20 30\n"))
    batch = read_batch(graph=edges, labels=write("labels.txt", "30 spam\n"))
    assert (batch.ids.tolist(), batch.label_nodes.tolist()) == (["10", "20", "30"], [2])


def test_an_npz_graph():
    arrays = {"node_features": np.eye(3), "node_labels": np.array([1, -1, 0]), "edges": [[0, 2]]}
    np.savez("graph.npz", **arrays)
    batch = read_batch(graph="graph.npz")
    assert (batch.x.tolist(), batch.edge_index.tolist()) == (np.eye(3).tolist(), [[0], [2]])
    assert (batch.label_nodes.tolist(), batch.labels.tolist()) == ([0, 2], ["1", "0"])
    with pytest.raises(InputError, match="learned before"):
        read_batch(graph="graph.npz", known=after(batch))


def test_matrix_market_edges():
    scipy.io.mmwrite("a.mtx", sp.coo_array(([1, 0], ([0, 1], [2, 2])), shape=(3, 3)))
    for ids, ends in (("xyz", [0, 2]), ("210", [2, 0]), ("312", [1, 0])):
        assert read_batch(edges="a.mtx", known=Known.of(ids)).edge_index[:, 0].tolist() == ends
    batch = read_batch(graph="a.mtx")
    assert (batch.ids.tolist(), batch.edge_index.tolist()) == ([*"123"], [[0], [2]])
    with pytest.raises(InputError, match="3 rows, but there are 2 nodes"):
        read_batch(edges="a.mtx", known=Known.of("xy"))


HUGE = "%%MatrixMarket matrix coordinate real general\n9 9 9000000000000\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.graphml", "<graphml", "GRAPHML"),
        ("g.gexf", "<gexf/>", "GEXF"),
        ("g.gml", "graph [ node [", "GML"),
        ("g.mtx", "1 2\n", "Matrix Market"),
        ("g.mtx", HUGE, "would take"),
    ],
)
def test_refuses_a_damaged_graph(name, text, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_batch(graph=write(name, text))
