import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import strategies as st
from published_files import dense

from cgl_ext.data import Protocol, cut_tasks, load_dataset
from cgl_ext.data.batch import FileOptions, Known, read_batch, read_ids

NODES = "id,label,age,income\n007,spam,31,1200.5\n7,,45,0.25\nNA,ham,18,-3\n"
EDGES = "source,target\n007,7\nNA,007\n"
X = [[31, 1200.5], [45, 0.25], [18, -3]]
EARLIER = Known.of(["a", "b"], ["income", "age"])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def read(known=None, options=None, **texts):
    files = {role: write(f"{role}.csv", text) for role, text in texts.items()}
    return read_batch(**files, known=known, options=FileOptions(**options or {}))


def assert_is_the_example(batch):
    assert batch.ids.tolist() == ["007", "7", "NA"]
    assert dense(batch.x).tolist() == X
    assert batch.edge_index.tolist() == [[0, 2], [1, 0]]
    assert (batch.label_nodes.tolist(), batch.labels.tolist()) == ([0, 2], ["spam", "ham"])


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def with_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED_AS = {
    "plain": str,
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "german": lambda text: text.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": lambda text: text.replace("1200.5", '"1,200.5"').replace("-", "−"),
    "sep line": lambda text: "sep=|\n" + text.replace(",", "|"),
    "title": lambda text: "Export of 3 May; all ids,,\n\n,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,\n  \n"),
    "padded": each_line(lambda line: line.replace(",", " , ") + " "),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "empty columns": each_line(lambda line: f",{line},,"),
    "trailing separators": lambda text: with_header(str.strip)(text)[:-1] + ",,,,\n",
    "row numbers": lambda text: "," + text.rstrip().replace("\n", "\n5,"),
    "capitals": with_header(str.upper),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(form):
    assert_is_the_example(read(nodes=SAVED_AS[form](NODES), edges=SAVED_AS[form](EDGES)))


def test_gzip_and_parquet():
    nodes = pd.DataFrame(X, pd.Index(["007", "7", "NA"], name="id"), ["age", "income"])
    nodes.assign(label=pd.Categorical(["spam", None, "ham"])).to_parquet("nodes.parquet")
    edges = write("edges.tsv.gz", gzip.compress(EDGES.replace(",", "\t").encode()))
    assert_is_the_example(read_batch(nodes="nodes.parquet", edges=edges))


TEXT = st.text('01aN.,;"é\n ', min_size=1, max_size=4).map(str.strip).filter(bool)


def test_a_later_batch_takes_the_known_columns_and_positions():
    batch = read(
        EARLIER,
        nodes=NODES.replace("age", "Age"),
        edges="source,target,weight\nb,NA,2\na,b,1\n",
        labels="id,label\n\nb,ham\na,\n007,spam\n7,eggs\n",
    )
    assert (batch.feature_names, batch.x.flip(1).tolist()) == (("income", "age"), X)
    assert batch.edge_index.tolist() == [[1, 0], [4, 1]]
    assert batch.label_nodes.tolist() == [2, 4, 1, 3]
    assert batch.labels.tolist() == ["spam", "ham", "ham", "eggs"]
    assert [batch.where_label(i) for i in (1, 2)] == ["nodes.csv, line 4", "labels.csv, line 3"]
    assert batch.notes == ['edges.csv: the column "weight" is not used']


def test_options_rename_and_ignore():
    nodes = "user,kind,age,income,name\n007,spam,31,1200.5,Zoë\n7,,45,0.25,\nNA,ham,18,-3,x\n"
    names = {"id": "User", "label": "kind", "source": "b", "target": "a", "ignore": ["name"]}
    edges = "a,b\n7,007\n007,NA"
    options = names | {"encoding": "cp1252"}
    assert_is_the_example(read(None, options, nodes=nodes.encode("cp1252"), edges=edges))


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        ("1.234|5", ".", [1.234, 5]),
        ("1.234|5", ",", [1234, 5]),
        ("1.234|0,5", None, [1234, 0.5]),
        ("1,234|0.5", None, [1234, 0.5]),
        ("1 234,5|1E-2|TRUE", None, [1234.5, 0.01, 1]),
        ("1.234|" + "1|" * 11_000 + "0,5", None, [1234] + [1] * 11_000 + [0.5]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_whole_file_decides_the_decimal_mark(cells, decimal, values):
    rows = "".join(f"{row};{cell}\n" for row, cell in enumerate(cells.split("|")))
    batch = read(None, {"decimal": decimal}, nodes="id;x\n" + rows)
    np.testing.assert_allclose(batch.x[:, 0], values, rtol=1e-6)


def save_sparse(layout):
    return lambda: sp.save_npz("x.npz", sp.coo_array(np.array(X)).asformat(layout)) or "x.npz"


LONG = "node,feature,value\nNA,b,-3\n007,a,31\n7,a,45\n007,b,1200.5\n7,b,.25\nNA,a,18\n007,a,31.0\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.save("x.npy", np.asfortranarray(X)) or "x.npy",
        *map(save_sparse, ["csr", "csc", "coo"]),
        lambda: write("x.csv", LONG),
        lambda: write("x.csv", LONG.replace("\n", ",remark\n")),
        lambda: write("x.csv", "id,label,a,b\nNA,1,18,-3\n007,0,31,1200.5\n7,1,45,0.25\n"),
    ],
)
def test_features_in_their_own_file(save):
    nodes, edges = write("n.csv", "id,label\n007,spam\n7\nNA,ham\n"), write("e.csv", EDGES)
    assert_is_the_example(read_batch(nodes=nodes, edges=edges, features=save()))


def test_a_long_table_across_batches():
    first = read(nodes="id\na\nb", features="id,feature\na,3.0\na,1")
    assert dense(first.x).tolist() == [[0, 1, 0, 1], [0, 0, 0, 0]]
    known = Known.of(first.ids, first.feature_names)
    later = {"nodes": "id\nc", "features": "id,feature\nc,2\nc,9"}
    with pytest.raises(ValueError, match=r'line 3: the feature "9" .* --drop-new-features'):
        read(known, **later)
    assert dense(read(known, {"drop_new_features": True}, **later).x).tolist() == [[0, 0, 1, 0]]
    far_apart = read(nodes="id\na", features="id,feature\na,4006381333931")
    assert far_apart.feature_names == ("4006381333931",)


MANY = "".join(f"n{row},1,2\n" for row in range(8000))
REFUSED = {
    'edges.csv, line 4: node "c" is not in nodes.csv or in an earlier batch': {
        "nodes": NODES,
        "edges": "source,target\na,7\n\n007,c\n",
    },
    'edges.csv, line 2: the column "target" is empty': {"edges": "source,target\na\n"},
    'no column "source" among "a", "b".*--source-column': {"edges": "a,b\nb,a\n"},
    'no column "target" among "source", "dest"': {"edges": "source;dest\nb;a\n"},
    'labels.csv, line 2: node "c" is not in an earlier batch': {"labels": "id,label\nc,x"},
    'labels.csv, line 2: the label "x" differs from "ham".*nodes.csv, line 4': {
        "nodes": NODES,
        "labels": "id,label\nNA,x",
    },
    'line 5: the id "7" is repeated from nodes.csv, line 3': {"nodes": NODES + "7 ,,1,1"},
    'line 5: node "a" came in an earlier batch; a later label': {"nodes": NODES + "a,,1,1"},
    "this batch was learned before": {"nodes": "id,age,income\na,1,1\nb,1,1"},
    'line 5: the column "id" is empty': {"nodes": NODES + ",,1,1"},
    '"age" of earlier batches is missing; the file has "agee"': {"nodes": "id,income,agee\nc,1,1"},
    'the feature "height" is not in earlier': {"nodes": "id,income,age,height\nc,1,1,1"},
    'the column "age" twice': {"nodes": "id,income,age,age\nc,1,1,1"},
    'line 7: the column "age" holds "old"': {"nodes": NODES + 'c,"two\nlines",1,1\nd,,old,1'},
    'line 5: the column "income" holds "NaN"': {"nodes": NODES + "c,,1,NaN"},
    'line 5: the column "income" holds "1e39"': {"nodes": NODES + "c,,1,1e39"},
    'line 5: the column "income" is empty': {"nodes": NODES + "c,,1"},
    'line 2: "1.200" may have a decimal mark': {"nodes": "id;age;income\nc;1;1.200"},
    'line 2: "1,200" may have a decimal mark': {"nodes": 'id,age,income\nc,1,"1,200"'},
    "line 5: cell 5 has no column": {"nodes": NODES + "c,,1,1,200"},
    "line 8002: cell 4 has no column": {"nodes": f"id,age,income\n{MANY}c,1,2,3,4,5"},
    "nodes.csv, line 5: a quote is never closed": {"nodes": NODES + 'c,"spam,1,1\n'},
    "nodes.csv: the file is empty": {"nodes": "\n \n"},
    "nodes.csv: this is not utf-8 text": {"nodes": NODES.encode("utf-16")},
    "line 5: this is a row of totals": {"nodes": NODES + "Total,,94,1197.75"},
    "features need a file of nodes": {"features": LONG},
    'features.csv, line 2: node "a" is not among': {
        "nodes": NODES,
        "features": "id,feature\na,age",
    },
    'line 3: feature "age" of node "7" has another value at features.csv, line 2': {
        "nodes": NODES,
        "features": "id,feature,value\n7,age,1\n7,age,2",
    },
    'no row for "007", "NA"': {"nodes": NODES, "features": "id,age,income\n7,1,1"},
}


@pytest.mark.parametrize("name", ["nodes.csv", "nodes.parquet"])
def test_names_a_missing_file(name):
    with pytest.raises(ValueError, match=f"{name}: there is no such file"):
        read_batch(nodes=name)


@pytest.mark.parametrize(
    "text", ["b\nnode\nb\n", "Wanted\nID\nb\nnode\nb", "x,id\n1,b\n2,node\n3,b"]
)
def test_a_list_of_ids(text):
    ids, positions = read_ids(write("ids.txt", text), Known.of(["node", "b"]))
    assert (ids.tolist(), positions.tolist()) == (["b", "node", "b"], [1, 0, 1])


def test_an_unknown_id_in_a_list():
    with pytest.raises(ValueError, match=r'ids.txt, line 1: node "c" is not'):
        read_ids(write("ids.txt", "c\na\n"), EARLIER)


def folder_with_times(times):
    rows = (f'{row},class {10 - row % 2 * 8},"{time}",1\n' for row, time in enumerate(times))
    write("Monday_Nodes.csv", "id,label,time,x\n" + "".join(rows))
    write("edges.csv", "from,to\n0,1\n")
    return load_dataset(".")


@pytest.mark.parametrize(
    "times",
    [
        ("2010", "9.5", "999"),
        ("2024-02-01", "2024-01-02T10:00+05:00", "2024-01-02 06:00"),
        ("01/02/2024", "02/01/2024", "13/01/2024"),
        ("2/1/24", "1/2/24 9:00 AM", "1/13/24"),
        ("01.02.2024", "02.01.2024", "03.01.2024"),
        ("1 Feb 2024", "January 2, 2024", "3-Jan-24"),
    ],
)
def test_a_folder_is_a_data_set(times):
    dataset = folder_with_times(times)
    assert dataset.time.argsort().tolist() == [1, 2, 0]
    assert (dataset.y.tolist(), dataset.class_names) == ([1, 0, 1], ("class 2", "class 10"))
    assert dataset.num_features == 1


def test_a_folder_needs_one_pair_of_files():
    write("nodes.csv", NODES)
    with pytest.raises(ValueError, match=r"expected nodes.csv and edges.csv"):
        load_dataset(".")
    write("old_nodes.tsv", NODES)
    with pytest.raises(ValueError, match="keep only one"):
        load_dataset(".")


def test_twitch(data_root):
    twitch = load_dataset("twitch", data_root)
    assert (twitch.x.shape, twitch.edge_index.shape) == ((7126, 3170), (2, 35_324))
    assert (twitch.x.nnz, twitch.x.max(), twitch.class_names) == (148_218 - 535, 1, ("0", "1"))
    assert twitch.x[2435, 1951] == 1
    assert 'the column "target"' in cut_tasks(twitch, Protocol()).notes[0]
