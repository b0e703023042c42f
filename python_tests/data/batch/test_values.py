"""Raw values and their schema: encoding, storing, changing and exporting them."""

import json

import numpy as np
import pandas as pd
import pytest
from batch_files import after, numbers, read, table, write
from hypothesis import given, strategies as st
from sklearn.utils import murmurhash3_32

from cgl_ext import InputError
from cgl_ext._spreadsheet import escaped
from cgl_ext.data.batch import (
    FileOptions,
    Known,
    Schema,
    Values,
    read_batch,
    read_ids,
    read_labels,
    read_removal,
    read_update,
)

MIXED = table(
    label=["spam", "", "ham"],
    age=[31, "", 1_700_000_000.25],
    plan=["pro", "=free", ""],
    joined=["2024-01-31", "2023-06-01 12:30:00.25", ""],
    title=["Graphs that grow", "", "Secret graphs, again"],
    vector=["", "[1, 0.1]", "[2, 3]"],
)
SPARSE = {"nodes": "id\nn0\nn1\nn2\n", "features": "id,feature,value\nn0,a,1\nn1,b,0.1\nn2,c,0\n"}


def assert_same(one, other):
    np.testing.assert_array_equal(numbers(one), numbers(other))
    for name in {*one.texts, *other.texts}:
        assert one.text(name).to_pylist() == other.text(name).to_pylist()


def test_words_and_categories_have_fixed_columns():
    batch = read(nodes=MIXED)
    tokens = ["plan=pro", "title=graphs", "title=that", "title=grow"]
    hashes = [abs(murmurhash3_32(token)) for token in tokens]
    for buckets in (2**18, 2**11):
        row = batch.schema.encode(batch.values, buckets)[1][[0]]
        assert dict(zip(row.indices, row.data, strict=True)) == {h % buckets: 1 for h in hashes}


def test_a_rows_encoding_depends_on_it_alone():
    first = read(nodes=MIXED)
    lines = MIXED.replace('"n', '"m').replace("pro", "PRO").splitlines(keepends=True)
    later = read(after(first), nodes=lines[0] + lines[1] + '"m9","","","new","","",""\n')
    np.testing.assert_array_equal(later.x.toarray()[0], first.x.toarray()[0])
    assert first.schema.encode(later.values)[1][[1]].nnz == 1


@pytest.mark.parametrize("files", [{"nodes": MIXED}, SPARSE])
def test_values_and_schema_are_stored_whole(files):
    batch = read(**files)
    assert Schema.from_json(json.loads(json.dumps(batch.schema.to_json()))) == batch.schema
    assert_same(Values.from_arrays(batch.values.to_arrays()), batch.values)
    halves = [batch.values.take(rows) for rows in ([0], [1, 2])]
    assert_same(Values.concat(halves), batch.values)


def test_nothing_is_left_of_a_blanked_row():
    values = read(nodes=MIXED).values
    blanked = values.blanked([2])
    stored = b"".join(array.tobytes() for array in blanked.to_arrays().values())
    assert b"Secret" not in stored and np.float64(1_700_000_000.25).tobytes() not in stored
    assert_same(blanked.take([0, 1]), values.take([0, 1]))
    assert read(**SPARSE).values.blanked([1]).numbers.data.tolist() == [1]


def test_an_export_is_read_back_the_same():
    batch = read(nodes=MIXED)
    frame = batch.schema.frame(batch.values).assign(id=batch.ids)
    frame["plan"] = frame["plan"].map(escaped)
    again = read(nodes=frame.to_csv(index=False))
    assert again.schema == batch.schema
    assert_same(again.values, batch.values)

    batch = read(**SPARSE)
    long = batch.schema.long_frame(batch.values, batch.ids)
    again = read(nodes=SPARSE["nodes"], features=long.to_csv(index=False))
    assert again.schema == batch.schema
    assert_same(again.values, batch.values)


@given(st.lists(st.floats(-1e38, 1e38), min_size=1, max_size=5))
def test_numbers_keep_every_digit(cells):
    batch = read_batch(
        nodes=pd.DataFrame({"id": range(len(cells)), "x": cells}), known=Known.of((), ["x"])
    )
    text = batch.schema.frame(batch.values).assign(id=batch.ids).to_csv(index=False)
    assert read(Known.of((), ["x"]), nodes=text).x[:, 0].tolist() == cells


def test_a_wide_schema_is_printed_briefly():
    schema = read(nodes=table(plan=["pro"], **{f"w{at}": [0] for at in range(40)})).schema
    assert schema.lines() == ["plan        category", "40 columns  number"]


def updated(batch, **texts):
    update, values = read(after(batch), reader=read_update, **texts), batch.values
    for change in update.changes:
        values = values.updated(change.nodes, change)
    return update, values


def test_an_update_changes_only_the_columns_given():
    nodes = "id,Plan,vector,label\nn2,team,,\nn0,,4 5,eggs\n"
    update, values = updated(read(nodes=MIXED), nodes=nodes, labels="id,label\nn1,NULL\n")
    assert values.text("plan").to_pylist() == [None, "=free", "team"]
    np.testing.assert_array_equal(numbers(values)[:, 2:], [[4, 5], [1, 0.1], [np.nan] * 2])
    np.testing.assert_array_equal(numbers(values)[:, :2], numbers(read(nodes=MIXED).values)[:, :2])
    assert values.text("title")[2].as_py() == "Secret graphs, again"
    assert (update.label_nodes.tolist(), update.labels.tolist()) == ([2, 0, 1], ["", "eggs", ""])


def test_an_update_of_sparse_features():
    batch = read(**SPARSE)
    by_column = updated(batch, nodes="id,c\nn1,7\n")[1]
    assert numbers(by_column).tolist() == [[1, 0, 0], [0, 0.1, 7], [0, 0, 0]]
    by_row = updated(batch, features="id,feature\nn1,c\n")[1]
    assert numbers(by_row).tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,age\nx,1\n", 'line 2: node "x" is not in any batch'),
        ("id,age\nn0,1\nn0,2\n", 'line 3: the id "n0" is repeated'),
        ("id,agee\nn0,1\n", 'the feature "agee" is not in earlier batches'),
        ("id\nn0\n", "there is no column of labels or of features"),
    ],
)
def test_refuses_an_update(nodes, message):
    with pytest.raises(InputError, match=message):
        updated(read(nodes=MIXED), nodes=nodes)


KNOWN = Known.of(["node", None, "b", "=1+1", "'=1+1", "7"], [], ["1"])


@pytest.mark.parametrize(
    "text", ["b\nnode\nb\n", "Wanted\nID\nb\nnode\nb", "x,id\n1,b\n2,node\n3,b", "user\nb\nnode\nb"]
)
def test_a_file_of_ids(text):
    ids, positions = read_ids(write("ids.txt", text), KNOWN, FileOptions(id="user"))
    assert (ids.tolist(), positions.tolist()) == (["b", "node", "b"], [2, 0, 2])


@pytest.mark.parametrize("ids", [["=1+1", "'=1+1"], ["'=1+1"], ["=1+1"]])
def test_ids_that_were_escaped_for_spreadsheets_are_read_back(ids):
    text = "id,label\n" + "".join(f'"{escaped(one)}",x\n' for one in ids)
    assert read_ids(write("ids.csv", text), KNOWN)[0].tolist() == ids


def test_ids_from_python():
    for source in (["7", "b"], (7, "b"), pd.Series(["7", "b"]), pd.DataFrame({"id": [7.0, "b"]})):
        assert read_ids(source, KNOWN)[1].tolist() == [5, 2]
    assert read_ids([], KNOWN)[1].tolist() == []
    with pytest.raises(InputError, match='the list of ids, item 2: node "c" is not'):
        read_ids(["b", "c"], KNOWN)
    with pytest.raises(InputError, match=r'ids.txt, line 1: node "c" is not'):
        read_ids(write("ids.txt", "c\nb\n"), KNOWN)


def test_a_removal_and_labels_to_score():
    removal = read(KNOWN, reader=read_removal, nodes="7\nb\n7\n", edges="b,node\n")
    assert (removal.nodes.tolist(), removal.edge_index.tolist()) == ([2, 5], [[2], [0]])
    assert read_removal(nodes=["b"], known=KNOWN).files == []
    labels = read_labels(write("labels.csv", "id,label\nb,1.0\n7,\nnode,new\n"), KNOWN)
    assert (labels.nodes.tolist(), labels.names.tolist()) == ([2, 0], ["1", "new"])
