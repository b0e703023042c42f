"""Tables as people save them, from `cgl learn` to `cgl predict`.

Each is the same graph, changed in one way: two rings of ten nodes, with every fifth label hidden.
"""

import bz2
import io
import json
import os
import threading
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from own_files import cgl, in_tmp_path, predicted, unsynced  # noqa: F401

IDS = np.arange(20)
HIGH = IDS >= 10
HIDDEN = IDS % 5 == 4
RINGS = pd.DataFrame({"source": IDS, "target": IDS // 10 * 10 + (IDS + 1) % 10})
SIZE = 10 + IDS % 10 + 50 * HIGH


def nodes(low="low", high="high", unknown="", **features):
    labels = np.where(HIDDEN, unknown, np.where(HIGH, high, low))
    return pd.DataFrame({"id": IDS, "label": labels, **(features or {"size": SIZE})})


def saved(content, name="nodes.csv", **how):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False, **how)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def learn(table, *options, edges=RINGS, code=0):
    if isinstance(table, pd.DataFrame):
        table = saved(table)
    if isinstance(edges, pd.DataFrame):
        edges = saved(edges, "edges.csv")
    options += ("--edges", edges) if edges else ()
    ended = cgl("learn", "state", "--nodes", table, *options, code=code)
    assert Path("state").exists() == (code == 0)
    return ended.out + ended.err


def assert_clean(low="low", high="high"):
    labels = predicted()
    assert len(labels) == 20
    assert [labels[node] for node in ("4", "9", "14", "19")] == [low, low, high, high]


WITHOUT_EDGES = {
    "categories, gaps and dates": nodes(
        plan=np.where(HIGH, "paid", "free"),
        age=np.where(IDS % 7, 20 + IDS * 7 % 31, np.nan),
        joined=[f"2025-{1 + node * 5 % 12:02}-{1 + node % 9:02}" for node in IDS],
    ),
    "any units": nodes(dose=1e-3 * (HIGH + IDS % 3 / 9), income=50_000 + IDS * 7919 % 13 * 1000),
    "a large offset": nodes(reading=1_700_000_000 + IDS % 5 + 20 * HIGH),
    "vectors": nodes(
        vector=[f"{1 - high},{node % 2},{high}" for node, high in enumerate(+HIGH.astype(int))]
    ),
    "words": nodes(
        note=[
            f"{'very tall' if high else 'quite short'} item {node}"
            for node, high in enumerate(HIGH)
        ]
    ),
}


@pytest.mark.parametrize("strategy", ["stacked", "analytic", "ergnn"])
@pytest.mark.parametrize("case", WITHOUT_EDGES)
def test_columns_of_any_kind_tell_the_classes(case, strategy):
    small = (
        ["--set", "width=256"] if strategy == "analytic" else ["--epochs", 40, "--set", "hidden=32"]
    )
    learn(WITHOUT_EDGES[case], "--strategy", strategy, *small * (strategy != "stacked"), edges=None)
    assert_clean()


def test_the_edges_alone_will_do():
    learn(nodes().drop(columns="size"))
    assert_clean()


@pytest.mark.parametrize("unknown", [r"\N", "NULL", "NaN", "#N/A"])
def test_a_null_is_no_class(unknown):
    assert "2 classes" in learn(nodes(unknown=unknown))
    assert_clean()


@pytest.mark.parametrize("unknown", ["NA", "None", "unknown", "?", "-", "-1"])
def test_a_label_that_could_mean_unknown_is_settled_once(unknown):
    assert "--missing-label" in learn(nodes(unknown=unknown), code=2)
    learn(nodes(unknown=unknown), f"--missing-label={unknown}")
    assert_clean()
    assert "2 classes" in learn(saved(f"id,label,size\n20,{unknown},11\n"), edges=None)


def test_a_whole_number_may_be_spelled_as_a_float():
    learn(nodes("0", "1"), edges=RINGS.astype(float))
    assert "2 classes" in cgl("learn", "state", "--labels", saved("id,label\n4,0.0\n14,1.0\n")).out
    assert_clean("0", "1")
    assert "4 classes" in cgl("learn", "state", "--labels", saved("id,label\n9,7\n19,007\n")).out


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (nodes().assign(label=[f"Person {node}" for node in IDS]), "twice"),
        (nodes().assign(code=np.where(HIDDEN, 0, 1 + HIGH)), '"code"'),
        (
            nodes()
            .to_csv(index=False)
            .replace("\n2,low", '\n2,"low')
            .replace("\n6,low", '\n6,low"'),
            "line 4",
        ),
        (nodes(size=np.where(HIGH, "60.000", "900")).to_csv(index=False, sep="\t"), "--decimal"),
        (nodes().to_csv(index=False)[:-5], "line 21"),
    ],
    ids=["names as labels", "label copy", "stray quotes", "thousands", "cut off"],
)
def test_a_table_that_could_be_misread_is_refused(table, cause):
    assert cause in learn(saved(table), code=2)


@pytest.mark.parametrize(
    "text", ["# A graph\n# FromNodeId\tToNodeId\n", ""], ids=["comments", "bare"]
)
def test_an_edge_list_needs_no_header(text):
    rows = RINGS.to_csv(index=False, header=False, sep=" " if text else "\t")
    assert "20 edges" in learn(nodes(), edges=saved(text + rows, "edges.txt"))


def test_an_edge_to_nowhere_is_refused_or_counted():
    edges = saved(RINGS.to_csv(index=False) + "3,99\n", "edges.csv")
    assert "--skip-unknown-edges" in learn(nodes(), edges=edges, code=2)
    said = learn(nodes(), "--skip-unknown-edges", edges=edges)
    assert "20 edges" in said and " 1 " in said.partition("Note:")[2]
    assert_clean()


def zipped(text):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("nodes.csv", text)
    return data.getvalue()


def workbook(text):
    pd.read_csv(io.StringIO(text)).to_excel(data := io.BytesIO(), index=False)
    return data.getvalue()


FORMS = {
    "windows.csv": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "unicode.txt": lambda text: text.replace(",", "\t").encode("utf-16"),
    "nodes.csv.bz2": lambda text: bz2.compress(text.encode()),
    "nodes.zip": zipped,
    "nodes.xlsx": workbook,
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_is_read_as_it_was_saved(name):
    labels = saved("id,label\n4,léger\n", "labels.csv")
    said = learn(saved(FORMS[name](nodes("léger").to_csv(index=False)), name), "--labels", labels)
    assert "2 classes" in said
    assert_clean("léger")


def test_a_graph_file_brings_nodes_and_edges():
    graph = nx.from_pandas_edgelist(RINGS)
    for node, label, size in nodes().itertuples(index=False):
        graph.add_node(node, size=size, **({"label": label} if label else {}))
    nx.write_graphml(graph, "graph.graphml")
    assert "20 edges" in cgl("learn", "state", "--graph", "graph.graphml").out
    assert_clean()
    twice = ["--graph", "graph.graphml"] * 2
    assert "one file" in cgl("learn", "other", *twice, code=2).err


def test_features_may_be_json_lists():
    lists = json.dumps({node: [node // 10, 2 + node % 3] for node in range(20)})
    learn(nodes().drop(columns="size"), "--features", saved(lists, "features.json"), edges=None)
    assert_clean()


def test_a_pipe_loses_no_row():
    rows = "".join(f"n{row},{'ab'[row % 2] * (row < 10)},{row % 7}\n" for row in range(9000))
    os.mkfifo("pipe")
    threading.Thread(target=saved, args=["id,label,size\n" + rows, "pipe"], daemon=True).start()
    assert "9,000 nodes" in learn("pipe", edges=None)


def test_repeated_options_all_count():
    more = ["--nodes", saved(nodes()[7:], "b.csv"), "--edges", saved(RINGS[5:], "c.csv")]
    assert "20 nodes, 20 edges" in learn(nodes()[:7], *more, edges=RINGS[:5])
    assert_clean()


@pytest.mark.parametrize("column", ["index", "exported_at"])
def test_a_column_that_only_tells_the_batch_changes_nothing(column):
    random = np.random.default_rng(0)
    for day in range(3):
        rows = 40 * day + np.arange(40)
        kinds = np.full(40, day) if day < 2 else rows % 2
        table = pd.DataFrame(
            {"id": [f"n{row}" for row in rows], "x": kinds + random.normal(0, 0.4, 40)}
        )
        table["label"] = np.array(["a", "b"])[kinds] if day < 2 else ""
        cgl("learn", "plain", "--nodes", saved(table))
        table[column] = rows if column == "index" else f"2025-03-0{day + 1} 02:00"
        said = learn(table, edges=None)
        assert day or (column in said and "left out" in said)
    assert predicted() == predicted(state="plain")


def test_edges_may_come_after_the_labels():
    kind = np.arange(60) % 2
    hubs = pd.DataFrame(
        {"id": range(60), "label": np.where(np.arange(60) < 40, kind.astype(str), ""), "x": 0}
    )
    leaves = pd.DataFrame({"id": range(60, 120), "label": "", "x": 2 * kind - 1})
    learn(pd.concat([hubs, leaves]), edges=None)
    cgl(
        "learn",
        "state",
        "--edges",
        saved(pd.DataFrame({"source": range(60), "target": range(60, 120)})),
    )
    assert [*predicted().values()][40:60] == [*kind[40:].astype(str)]
