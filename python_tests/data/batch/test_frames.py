"""DataFrames, Parquet files and workbooks."""

import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from batch_files import EARLIER, EDGES, X, after, assert_is_the_example, numbers, read, write

from cgl_ext import InputError
from cgl_ext.data.batch import FileOptions, read_batch

NODES = pd.DataFrame(X, pd.Index(["007", "7", "NA"], name="id"), ["age", "income"]).assign(
    label=pd.Categorical(["spam", None, "ham"])
)
LINKS = pd.DataFrame({"target": ["7", "007"], "source": ["007", "NA"]})


@pytest.mark.parametrize(
    "frame",
    [
        NODES,
        NODES.reset_index(),
        NODES.rename_axis(None),
        NODES.reset_index().astype(object),
        NODES.convert_dtypes(),
        NODES.convert_dtypes(dtype_backend="pyarrow"),
        NODES.assign(
            age=[31, "45", 18.0], income=[Decimal("1200.5"), Decimal("0.25"), Decimal(-3)]
        ),
        NODES.astype({"age": "Sparse[float]"}),
    ],
)
def test_a_dataframe(frame):
    assert_is_the_example(read_batch(nodes=frame, edges=LINKS))


def test_a_dataframes_columns_match_by_name():
    assert numbers(read_batch(nodes=NODES, known=EARLIER).values)[:, ::-1].tolist() == X
    with pytest.raises(InputError, match=r'DataFrame of nodes: .*"age" .* has "years" instead'):
        read_batch(nodes=NODES.rename(columns={"age": "years"}), known=EARLIER)
    with pytest.raises(InputError, match="nodes must be a path, a DataFrame"):
        read_batch(nodes=np.ones((2, 2)))


def test_typed_columns_equal_their_text(tmp_path):
    frame = pd.DataFrame(
        {
            "id": [7.0, 1e15],
            "label": [1.0, None],
            "on": [True, False],
            "joined": pd.to_datetime(["2024-03-01 02:00+02:00", "2023-01-01 12:30+02:00"]),
            "day": [datetime.date(2024, 1, 2), None],
            "vector": [np.array([1, 0.5]), None],
            "tags": [["a", "b"], ["c"]],
        }
    )
    text = read(
        nodes="id,label,on,joined,day,vector,tags\n7,1,TRUE,2024-03-01,2024-01-02,1 .5,a;b\n"
        "1000000000000000,,false,2023-01-01T10:30Z,,,c\n"
    )
    frame.to_parquet("nodes.parquet")
    for source in (frame, tmp_path / "nodes.parquet"):
        batch = read_batch(nodes=source)
        assert (batch.ids.tolist(), batch.labels.tolist()) == (text.ids.tolist(), ["1"])
        assert batch.schema == text.schema
        np.testing.assert_array_equal(batch.x.toarray(), text.x.toarray())


def test_parquet_with_an_index_and_its_faults():
    NODES.to_parquet("nodes.parquet")
    assert_is_the_example(read_batch(nodes="nodes.parquet", edges=write("edges.csv", EDGES)))
    NODES.assign(age=[1, np.inf, 2]).to_parquet("nodes.parquet")
    with pytest.raises(InputError, match=r'nodes.parquet, row 2: the column "age" holds "inf"'):
        read_batch(nodes="nodes.parquet")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


PEOPLE = [
    ["Our users"],
    [],
    [None, "ID", "label", "age", "income"],
    [None, "007", "spam", 31, 1200.5],
    [None, 7, None, "45", 0.25],
    [],
    [None, "NA", "ham", 18, -3],
]


def test_a_workbook_gives_the_sheet_that_fits():
    book = workbook(
        About=[["Read me"]], People=PEOPLE, Links=[["from", "to"], ["007", 7], ["NA", "007"]]
    )
    batch = read_batch(nodes=book, edges=book)
    assert_is_the_example(batch)
    assert batch.where_label(1) == 'book.xlsx, sheet "People", row 7'


def test_a_workbook_with_two_sheets_that_fit():
    book = workbook(May=PEOPLE, June=[["id"], ["x"]])
    with pytest.raises(InputError, match=r'"May", "June" could each hold the nodes; .*--sheet'):
        read_batch(nodes=book)
    assert read_batch(nodes=book, options=FileOptions(sheet="June")).ids.tolist() == ["x"]
    assert read_batch(nodes=workbook(May=PEOPLE, Nodes=[["id"], ["x"]])).ids.tolist() == ["x"]
    with pytest.raises(InputError, match="unknown sheet 'July'"):
        read_batch(nodes=book, options=FileOptions(sheet="July"))
    with pytest.raises(InputError, match='no column "source" among "Our users"'):
        read_batch(edges=workbook(May=PEOPLE))


def test_a_merged_cell_stands_in_each_of_its_rows():
    book = openpyxl.load_workbook(workbook(Nodes=[["id", "label"], [1, "spam"], [2], [3]]))
    book["Nodes"].merge_cells("B2:B3")
    book.save("book.xlsx")
    assert read_batch(nodes="book.xlsx").label_nodes.tolist() == [0, 1]


def test_a_workbooks_dates_keep_their_times():
    first = read(nodes="id,seen\na,2020-01-01\nb,2021-01-01\n")
    days = [["c", datetime.date(1970, 1, 2)], ["d", datetime.datetime(1970, 1, 3, 0, 1)]]
    batch = read_batch(nodes=workbook(Nodes=[["id", "seen"], *days]), known=after(first))
    assert numbers(batch.values)[:, 0].tolist() == [86_400, 2 * 86_400 + 60]


@pytest.mark.parametrize(("name", "message"), [("n.parquet", "Parquet"), ("n.xlsx", "damaged")])
def test_refuses_a_damaged_file(name, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_batch(nodes=write(name, "PAR1"))
