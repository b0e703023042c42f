"""Text tables as people save them: their encodings, packing, headers, quotes and rows."""

import bz2
import csv
import gzip
import io
import lzma
import os
import sys
import threading
import time
import zipfile

import pytest
from batch_files import EARLIER, EDGES, NODES, assert_is_the_example, numbers, read, write
from hypothesis import given, strategies as st

from cgl_ext import InputError
from cgl_ext.data.batch import FileOptions, parsing, progress, read_batch


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def with_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED_AS = {
    "plain": str,
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "lined up": lambda text: " " + text.replace(",,", ',"",').replace(",", "   "),
    "german": lambda text: text.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": lambda text: text.replace("1200.5", '"1,200.5"').replace("-", "−"),
    "sep line": lambda text: "sep=|\n" + text.replace(",", "|"),
    "title": lambda text: "Export of 3 May; all ids,,\n\n,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,\n  \n"),
    "padded": each_line(lambda line: line.replace(",", " , ") + " "),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted after spaces": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "empty columns": each_line(lambda line: f",{line},,"),
    "trailing separators": lambda text: text[:-1] + ",,,,\n",
    "row numbers": lambda text: "," + text.rstrip().replace("\n", "\n5,"),
    "from markdown": lambda text: f"```csv\n{text}```\n",
    "capitals": with_header(str.upper),
    "joined files": lambda text: text + text.partition("\n")[0] + "\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(form):
    assert_is_the_example(read(nodes=SAVED_AS[form](NODES), edges=SAVED_AS[form](EDGES)))


def test_an_exports_details_are_no_header():
    assert_is_the_example(read(nodes="Report,Users\nID,4711\n\n" + NODES, edges=EDGES))


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return data.getvalue()


PACKERS = {
    "csv.gz": gzip.compress,
    "csv.bz2": bz2.compress,
    "CSV.XZ": lzma.compress,
    "zip": lambda data: zipped(**{"out/t.csv": data, "__MACOSX/out/._t.csv": "\0"}),
}


@pytest.mark.parametrize("ending", PACKERS)
def test_packed_files(ending):
    packed = PACKERS[ending](NODES.encode())
    edges = write("edges.csv", EDGES)
    assert_is_the_example(read_batch(nodes=write(f"nodes.{ending}", packed), edges=edges))
    for damaged in (packed[:-30], NODES):
        with pytest.raises(InputError, match=f"nodes.{ending}: the file is cut short or damaged"):
            read_batch(nodes=write(f"nodes.{ending}", damaged))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("all.zip", zipped(a=NODES, b=EDGES), 'holds "a", "b"; unpack it'),
        ("nodes.csv", gzip.compress(NODES.encode(), mtime=0), "not text"),
        ("nodes.csv", "\ufeff\n \n", "the file is empty"),
        ("nodes.gml", "graph []", "give it as --graph"),
        ("nodes.csv", None, "there is no such file"),
    ],
    ids=["zip", "binary", "empty", "graph", "missing"],
)
def test_refuses_what_is_no_table(name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_batch(nodes=name if content is None else write(name, content))


def test_refuses_what_unpacks_to_more_than_fits(monkeypatch):
    monkeypatch.setattr("cgl_ext.data.batch.sources._MEMORY_A_BYTE", 2**28)
    with pytest.raises(InputError, match="reading it would take"):
        read_batch(nodes=write("nodes.csv.bz2", bz2.compress(b"0" * 2**20)))


@pytest.mark.parametrize("word", ["España", "É", "−3", "粮船", "£5"])
def test_utf_8_is_never_taken_for_a_code_page(word):
    for encoding in (None, "cp1252", "cp1251"):
        batch = read(None, {"encoding": encoding}, nodes=f"id,label\na,{word}\n")
        assert batch.labels.tolist() == [word]


def test_each_file_has_its_own_encoding():
    batch = read(nodes="id,label\nEspaña,léger\n".encode("cp1252"), labels="id,label\nEspaña,léger")
    assert (batch.ids.tolist(), batch.labels.tolist()) == (["España"], ["léger"])
    assert 'read as cp1252; give --encoding if "España" looks wrong' in batch.notes[0]


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16-le"])
def test_other_encodings_need_their_name(encoding):
    nodes = "id,label\na,Москва\nb,клиент\n".encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(nodes=nodes)
    assert read(None, {"encoding": encoding}, nodes=nodes).labels.tolist() == ["Москва", "клиент"]
    with pytest.raises(InputError, match="unknown encoding"):
        FileOptions(encoding="latin-99")


def test_a_pipe_loses_no_row():
    os.mkfifo("pipe")
    text = "id,x\n" + "".join(f"n{row},{row % 7}\n" for row in range(20_000))
    writer = threading.Thread(target=write, args=("pipe", text))
    writer.start()
    batch = read_batch(nodes="pipe")
    writer.join()
    assert numbers(batch.values)[:, 0].tolist() == [row % 7 for row in range(20_000)]


def test_several_files_of_one_kind():
    batch = read_batch(
        nodes=[
            write("a.csv", NODES.rpartition("NA")[0]),
            write("empty.csv", "id\n"),
            write("b.csv", "Income;ID;label;age\n-3,0;NA;ham;18\n"),
        ],
        edges=[write("c.csv", "source,target\n007,7"), write("d.txt", "NA 007")],
    )
    assert_is_the_example(batch)
    assert batch.where_label(1) == "b.csv, line 2"
    assert batch.files == ["a.csv", "empty.csv", "b.csv", "c.csv", "d.txt"]
    with pytest.raises(
        InputError, match=r'b.csv, line 2: the id "NA" is repeated from n.csv, line 4'
    ):
        read_batch(nodes=[write("n.csv", NODES), "b.csv"])


CELL = st.text('01a.,;"é \n', min_size=1, max_size=5).map(str.strip)


@given(st.lists(CELL, min_size=1, max_size=40), st.sampled_from(",;\t"), st.integers(0, 40))
def test_cells_and_lines_are_right_wherever_a_piece_ends(notes, separator, piece):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(["id", "note", "label"])
    for row, note in enumerate(notes):
        lines.append(f"nodes.csv, line {text.getvalue().count(chr(10)) + 1}")
        writer.writerow([f"n{row}", note, "yes", *[""] * (row % 5 == 4)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "_piece_bytes", lambda width: piece)
        batch = read(None, {"categories": ["note"], "keep": ["note"]}, nodes=text.getvalue())
    assert batch.values.text("note").fill_null("").to_pylist() == notes
    assert [*map(batch.where_label, range(len(notes)))] == lines


def test_a_row_may_lack_its_label_but_no_feature():
    assert read(nodes="id,x,label\na,1\nb,2,ham\n").label_nodes.tolist() == [1]
    with pytest.raises(InputError, match='line 2: the row ends before the column "x"'):
        read(nodes="id,label,x\na,1\nb,ham,2\n")


def test_addresses_may_span_lines():
    batch = read(nodes='id,address\na,"1 High St\nLeeds, UK"\nb,"2 Low Rd\nYork"\n')
    assert batch.values.text("address")[0].as_py() == "1 High St\nLeeds, UK"


MANY = "id,age,income\n" + "".join(f"n{row},1,2\n" for row in range(100))
REFUSED = {
    "line 5: cell 5 has no column": NODES + "c,,1,1,200\n",
    "line 102: cell 4 has no column": MANY + "c,1,2,3,4,5",
    "line 5: a quote is never closed": NODES + 'c,"spam,1,1\n',
    "line 4: a quote is never closed": NODES.replace("-3", '"-3'),
    "line 5: the row has only 3 of 4 cells .* cut off": NODES + "c,,1",
    'line 102: the row ends before the column "income"': MANY + "c,1,",
    'line 2: the cell in the column "label" spans several lines': (
        NODES.replace("spam", '"spam').replace("ham", 'ham"')
    ),
    'line 2: the cell in the column "income" spans': (
        NODES.replace("1200", '"1200').replace("-3", '-3"')
    ),
    "line 5: the id .* spans several lines; is there a stray quote": NODES + '"c,,1\nd",,1,1\n',
    "line 5: the label .* spans several lines": NODES + 'c,"two\nlines",1,1\n',
    "line 5: this is a row of totals": NODES + "Total,,94,1197.75\n",
    'line 5: "Source: our CRM" seems to be a remark': NODES + "Source: our CRM,,,\n",
    'line 5: the id "7" is repeated from nodes.csv, line 3': NODES + "7 ,,1,1\n",
    'line 5: node "a" came in an earlier batch; a later label': NODES + "a,,1,1\n",
    "this batch was learned before": "id,age,income\na,1,1\nb,1,1",
    'line 5: the column "id" is empty': NODES + ",,1,1\n",
    'no column "id" among "user", "age".*--id-column': "user;age\nc;1\n",
    'the column "age" twice': "id,income,age,age\nc,1,1,1",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refuses_with_file_line_and_cause(message):
    with pytest.raises(InputError, match=f"^nodes.csv.*{message}"):
        read(EARLIER, nodes=REFUSED[message])


@pytest.mark.parametrize("known", [None, EARLIER])
def test_a_header_alone_is_an_empty_batch(known):
    batch = read(known, nodes="id,label,age", edges="source,target\n", labels="id,label\n,\n")
    assert (len(batch.ids), batch.x, batch.edge_index.shape) == (0, None, (2, 0))
    assert (len(batch.labels), batch.schema) == (0, known and known.schema)


def test_options_rename_and_ignore():
    nodes = "user,kind,age,income,name\n007,spam,31,1200.5,Zoë\n7,,45,0.25,\nNA,ham,18,-3,x\n"
    names = {"id": "User", "label": "kind", "source": "b", "target": "a", "ignore": ["name"]}
    assert_is_the_example(read(None, names, nodes=nodes, edges="a,b\n7,007\n007,NA"))


@pytest.mark.parametrize(
    "option", [{"label": "kind"}, {"ignore": ["kind"]}, {"categories": ["kind"]}]
)
def test_refuses_an_option_that_names_no_column(option):
    with pytest.raises(InputError, match='no column "kind"'):
        read(None, option, nodes=NODES)


def test_options_are_remembered():
    first = FileOptions(id="user", ignore=["a"], class_labels=["NA", "?"], decimal=",")
    later = FileOptions(ignore=["b"], missing_labels=["?"]).over(first.remembered())
    assert later == FileOptions(
        "user", ignore=["a", "b"], class_labels=["NA"], missing_labels=["?"]
    )


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_read_shows_progress_on_a_terminal(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "SHOWN_AFTER_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress("Parsing [a].csv", 4) as advance:
        advance(1)
        while is_terminal and "Parsing" not in screen.getvalue():
            time.sleep(0.01)
    assert ("Parsing [a].csv" in screen.getvalue()) == ("25%" in screen.getvalue()) == is_terminal
