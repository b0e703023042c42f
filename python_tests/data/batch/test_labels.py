import pytest
from batch_files import EARLIER, NODES, after, read, table

from cgl_ext import InputError
from cgl_ext.data.batch import Known


def labels_of(*cells, classes=(), **options):
    batch = read(Known.of(classes=classes), options, nodes=table(label=cells))
    found = dict(zip(batch.label_nodes.tolist(), batch.labels, strict=True))
    return [found.get(row) for row in range(len(cells))]


@pytest.mark.parametrize("text", ["\\N", "NULL", "NaN", "#N/A"])
def test_what_programs_write_for_a_gap_is_no_class(text):
    assert labels_of("a", text) == ["a", None]
    assert labels_of("a", text, class_labels=[text]) == labels_of("a", text, classes=[text])
    assert labels_of(text, classes=[text]) == [text]


@pytest.mark.parametrize("text", ["NA", "None", "unknown", "?", "-", "-1", "-1.0", "n/a"])
def test_a_label_that_may_mean_unknown_must_be_settled(text):
    with pytest.raises(InputError, match=r"line 3: .* --missing-label .* or --class-label"):
        labels_of("a", text)
    name = text.removesuffix(".0")
    assert labels_of("a", text, missing_labels=[name]) == ["a", None]
    assert labels_of(text, class_labels=[name]) == labels_of(text, classes=[name]) == [name]


def test_spellings_of_one_class():
    assert labels_of("0.0", "0", "1.00", "1.000000e+00", "007", "7") == [*"0011", "007", "7"]
    assert labels_of("caf\xe9", "cafe\u0301", "True", "TRUE") == ["caf\xe9"] * 2 + ["True"] * 2
    assert labels_of("1", "2.0", "2", classes=["1.0", "2", "2.0"]) == ["1.0", "2.0", "2"]


def test_labels_that_look_alike_get_a_note():
    batch = read(Known.of(classes=["spam"]), nodes=table(label=["Spam", "ham"]))
    assert batch.notes == ['the labels "spam" and "Spam" are two classes']


def test_names_are_no_labels():
    names = [f"Station {at}" for at in range(20)]
    with pytest.raises(InputError, match=r"no label occurs twice among the 20 .*--label-column"):
        labels_of(*names)
    assert labels_of(*names, keep=["label"]) == names
    assert labels_of(*names, *[""] * 30)[:20] == names  # one label a class


def test_labels_from_several_files():
    batch = read(EARLIER, nodes=NODES, labels="id,label\n\nb,ham\na,\n007,spam\n7,eggs\n")
    assert batch.label_nodes.tolist() == [2, 4, 1, 3]
    assert batch.labels.tolist() == ["spam", "ham", "ham", "eggs"]
    assert [batch.where_label(i) for i in (1, 2)] == ["nodes.csv, line 4", "labels.csv, line 3"]
    assert read(EARLIER, labels="b ham\na spam\n").labels.tolist() == ["ham", "spam"]
    with pytest.raises(
        InputError, match=r'line 2: the label "x" differs from "ham".*nodes.csv, line 4'
    ):
        read(nodes=NODES, labels="id,label\nNA,x")
    with pytest.raises(InputError, match='line 2: node "c" is not in an earlier batch'):
        read(EARLIER, labels="id,label\nc,x")


def test_a_feature_stays_one_when_the_labels_are_left_out():
    later = read(after(read(nodes="id,label,class\na,x,3\n")), nodes="id,class\nb,2\n")
    assert (later.x.tolist(), len(later.labels)) == ([[2]], 0)
