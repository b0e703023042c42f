"""The kinds of columns, their spellings, and the columns that are no features."""

import numpy as np
import pandas as pd
import pytest
from batch_files import EARLIER, NODES, X, after, numbers, read, table

from cgl_ext import InputError
from cgl_ext.data.batch import Column, Known, Schema

NAN = float("nan")


def column_of(cells, options=None, known=None):
    return read(known, options, nodes=table(100 * bool(known), x=cells.split("|")))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1||NA|n/a|\\N|NULL|#DIV/0!|NaN| 2 ", [1, *[NAN] * 7, 2]),
        ("1,234|0.5", [1234, 0.5]),
        ("1.234|0,5", [1234, 0.5]),
        ("1.234|5", [1.234, 5]),
        ("1 234,5|1E-2|TRUE|false", [1234.5, 0.01, 1, 0]),
        ("1'234.5|１２|−3|4-|(5)", [1234.5, 12, -3, -4, -5]),
        ("$1,200.50|-$3|($4)", [1200.5, -3, -4]),
        ("1,5\u00a0€|2 €", [1.5, 2]),
        ("12.5%|3 %", [0.125, 0.03]),
        ("12 kg|0.5 kg", [12, 0.5]),
        ("1700000000.25|1700000001", [1700000000.25, 1700000001]),
    ],
)
def test_numbers_as_they_are_spelled(cells, values):
    np.testing.assert_array_equal(numbers(column_of(cells).values)[:, 0], values)


@pytest.mark.parametrize("separator", ";\t|")
def test_the_whole_file_decides_the_decimal_mark(separator):
    def first_value(*cells, **options):
        rows = "".join(f"n{row}{separator}{cell}\n" for row, cell in enumerate(cells))
        return read(None, options, nodes=f"id{separator}x\n{rows}").x[0, 0]

    assert first_value("60.000", *["900"] * 300, "0,5") == 60_000
    assert first_value("60.000", *["900"] * 300, "0.5") == 60
    assert first_value("60.000", "900", decimal=",") == 60_000
    with pytest.raises(InputError, match=r'line 3: "60.000" may have a decimal mark .*--decimal'):
        first_value("900", "60.000")


@pytest.mark.parametrize(
    "cells",
    [
        "2024-02-01|2024-01-13 15:30",
        "2024/2/1|2024-01-13T17:30:00+02:00",
        "01/02/2024|13/01/2024 15:30:00",
        "2/1/24|1/13/24 3:30 PM",
        "01.02.2024|13.01.2024 15:30",
        "1-Feb-24|January 13, 2024 15:30",
        "Thu, 01 Feb 2024|13 Jan 2024 15:30",
    ],
)
def test_dates_as_they_are_spelled(cells):
    expected = [pd.Timestamp(day).timestamp() for day in ("2024-02-01", "2024-01-13 15:30")]
    np.testing.assert_array_equal(
        numbers(column_of(cells + "|NULL").values)[:, 0], [*expected, NAN]
    )


def test_the_order_of_day_and_month_is_given_or_remembered():
    february = pd.Timestamp("2024-02-01").timestamp()
    assert column_of("01/02/2024|03/04/2024", {"date_order": "dmy"}).x[0, 0] == february
    first = column_of("01/02/2024|13/01/2024")
    assert column_of("01/02/2024", known=after(first)).x[0, 0] == february


@pytest.mark.parametrize(
    "form", ["{},{},{}", "[{}, {}, {}]", "[{} {}\n {}]", "{};{};{}", "{{{},{},{}}}"]
)
def test_a_cell_may_hold_a_vector(form):
    batch = column_of("|".join([form.format(1, 0, 0.5), "", form.format(-2, "1e3", 0)]))
    np.testing.assert_array_equal(numbers(batch.values), [[1, 0, 0.5], [NAN] * 3, [-2, 1000, 0]])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("free|pro|team", "category"),
        ("NA|EU|NA", "category"),
        ("New York|Leeds|Leeds|New York", "category"),
        ("01234|99501|01234", "category"),
        ("A1|7|B2|C3", "category"),
        ("1.2.10|1.2.11|2.0.1", "category"),
        ("12-34-56|99-99-99", "category"),
        ("Graphs that grow|Learning without forgetting", "text"),
        ("3,17,22|4|5,6,7,8|1,2,3,4,5", "text"),
        ("图神经网络|持续学习", "text"),
        ("|NULL", "empty"),
    ],
)
def test_other_kinds(cells, kind):
    assert column_of(cells).schema.columns[0].kind == kind


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            "1|2|about 3|4",
            'line 4: the column "x" holds "about 3", which is not a number.*--category',
        ),
        ("1|1e39", 'line 3: the column "x" holds "1e39", which is too large'),
        ("1|inf", "line 3: .* too large"),
        ("0.5|1,5|2", 'line 3: .* "1,5", but the decimal mark is "."'),
        ("1,200|5", 'line 2: "1,200" may have a decimal mark'),
        ("01/01/2024|01/02/2024", 'line 3: .* "01/02/2024", which leaves open .*--date-order'),
        ("13/01/2024|01/13/2024", "line 3: .* leaves open"),
        ("2024-01-01|2024-02-01|2024-13-01", 'line 4: .* "2024-13-01", which is not a date'),
        ("2024-01-01|2024-02-01|now", 'line 4: .* "now", which is not a date'),
        ("[1, 2]|" * 10 + "[1, 2, 3]", "line 12: .* which is not 2 numbers"),
        ("[1 2 ... 9]|[3 4 ... 9]", "line 2: .* an entry is not a finite number"),
    ],
)
def test_refuses_a_cell_that_does_not_fit(cells, message):
    with pytest.raises(InputError, match=message):
        column_of(cells)


def test_a_later_batch_cannot_change_a_columns_kind_or_unit():
    known = after(column_of("12 kg|5 kg"))
    for cells in ("500 g", "heavy|light"):
        with pytest.raises(InputError, match="which is not a number; correct it, or leave"):
            column_of(cells, known=known)
    assert column_of("heavy", {"ignore": ["x"]}, known).x.isnan().all()
    with pytest.raises(InputError, match="--category needs a new state"):
        column_of("heavy", {"categories": ["x"]}, known)


def test_a_later_batch_takes_the_known_columns():
    batch = read(EARLIER, nodes=NODES.replace("age", "Age"))
    assert (batch.feature_names, batch.x.flip(1).tolist()) == (("income", "age"), X)
    with pytest.raises(
        InputError, match=r'"age" of earlier batches is missing; the file has "agee"'
    ):
        read(EARLIER, nodes="id,income,agee\nc,1,1")
    wider = "id,income,age,height\nc,1,2,3"
    with pytest.raises(InputError, match='the feature "height" is not in earlier'):
        read(EARLIER, nodes=wider)
    assert read(EARLIER, {"drop_new_features": True}, nodes=wider).x.tolist() == [[1, 2]]


def test_the_first_table_names_an_arrays_columns():
    known = Known.of(["a"], Schema.of_width(2))
    batch = read(known, nodes=NODES)
    assert (batch.schema, batch.x.tolist()) == (Schema.of_numbers(["age", "income"]), X)
    assert read(known, nodes="id,1,0\nb,5,6\n").x.tolist() == [[6, 5]]
    with pytest.raises(InputError, match="1 feature columns, but earlier batches had 2"):
        read(known, nodes="id,x\nb,5\n")


@pytest.mark.parametrize(("cells", "kind"), [("1.5", "number"), ("pro", "category")])
def test_an_empty_column_gets_its_kind_later_at_the_same_width(cells, kind):
    first = column_of("|")
    later = column_of(cells, known=after(first))
    assert later.schema.columns == (Column("x", kind),)
    assert later.x.shape[1] == first.x.shape[1]
    assert str(later.schema.frame(later.values)["x"][0]) == cells


def test_there_may_be_no_features():
    batch = read(nodes="id,label\na,spam\nb,\n")
    assert (batch.schema, batch.x.shape) == (Schema(), (2, 0))


SHUFFLED = np.random.default_rng(0).permutation(60).tolist()


@pytest.mark.parametrize(
    ("name", "cells", "why"),
    [
        ("index", [7, 3, 90], "numbers the rows"),
        ("x", range(10), "numbers the rows"),
        ("x", [5000 + at for at in SHUFFLED], "numbers the rows"),
        ("x", [7 * at + at % 3 for at in range(60)], "numbers the rows"),
        ("x", ["01/02/2024"] * 2, "one date"),
        ("x", ["2024-05-01 10:00:01", "2024-05-01 10:00:02"], "one date"),
        ("x", [1_700_000_000] * 3, "one date"),
        ("x", [f"user{at}@example.org" for at in range(10)], "codes that never repeat"),
        ("x", [20240501] * 2, "one date"),
        ("customerId", [977 * at for at in SHUFFLED], "codes that never repeat"),
        ("index", [1, 1, 2], None),
        ("x", range(10, 20), None),
        ("x", [3 * at for at in SHUFFLED], None),
        ("x", [1_700_000_000 + at for at in range(60)], None),
        ("x", [0] * 20, None),
        ("x", ["2024-05-01"], None),
        ("x", [f"word number {at}" for at in range(20)], None),
    ],
)
def test_columns_that_only_mark_a_row_or_its_batch_are_left_out(name, cells, why):
    nodes = table(**{name: cells})
    batch = read(nodes=nodes)
    if why is None:
        assert batch.feature_names == (name,)
        return
    assert batch.feature_names == ()
    assert why in batch.notes[0] and why in batch.schema.lines()[0]
    assert read(None, {"keep": [name], "date_order": "dmy"}, nodes=nodes).feature_names == (name,)
    for later in (table(100, **{name: ["anything"]}), "id\nn100\n"):
        assert read(after(batch), nodes=later).x.shape == (1, 0)


LABELS = ["low"] * 8 + ["high"] * 8 + [""] * 4


@pytest.mark.parametrize("spelled", [(1, 2, 0), ("L", "H", ""), ("", 1, 0)])
def test_a_copy_of_the_label_is_refused_by_name(spelled):
    code = [spelled[["low", "high", ""].index(label)] for label in LABELS]
    nodes = table(label=LABELS, size=[at % 3 for at in range(20)], code=code)
    with pytest.raises(InputError, match=r'"code" is a copy of the label.*--ignore "code"'):
        read(nodes=nodes)
    assert read(None, {"keep": ["code"]}, nodes=nodes).feature_names == ("size", "code")
    labels = table(label=LABELS)
    with pytest.raises(InputError, match='"code" is a copy'):
        read(nodes=table(code=code), labels=labels)


def test_a_telling_feature_is_no_copy_until_chance_cannot_explain_it():
    code = [0] * 8 + [1] * 8 + [0, 0, 1, 1]
    assert read(nodes=table(label=LABELS, code=code)).feature_names == ("code",)
    assert read(nodes=table(label=["a", "b"] * 2, code=[0, 1] * 2)).feature_names == ("code",)
    with pytest.raises(InputError, match="copy of the label"):
        read(nodes=table(label=LABELS * 4, code=code * 4))
