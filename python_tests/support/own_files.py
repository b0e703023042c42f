"""Small batches of a user's files, and the `cgl` command run in this process."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest

from cgl_ext.cli import main

FILES = {
    "monday_nodes.csv": """id,label,age,income
007,spam,19,900
7,,21,1100
NA,ham,52,61000
b,ham,48,58000
c,spam,20,1000
d,,50,60000
""",
    "monday_edges.csv": "source,target\n007,7\n7,c\nNA,b\nb,d\n",
    "tuesday_nodes.csv": """income,id,age,label
200000,e,85,vip
210000,f,88,
190000,g,83,vip
59000,h,49,
""",
    "tuesday_edges.csv": "source,target\ne,f\nf,g\nh,NA\n",
}
MONDAY = ["--nodes", "monday_nodes.csv", "--edges", "monday_edges.csv"]
TUESDAY = ["--nodes", "tuesday_nodes.csv", "--edges", "tuesday_edges.csv"]


@pytest.fixture(autouse=True)
def unsynced(monkeypatch):
    """Waiting for the disk would take most of the time, and only a power cut would notice."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Ended(NamedTuple):
    code: int
    out: str
    err: str


def cgl(*arguments, code=0):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as end:
        main([*map(str, arguments)])
    ended = Ended(end.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert ended.code == code, ended
    return ended


def predicted(*options, state="state"):
    """Each node's label by its id, as `cgl predict` prints them."""
    rows = csv.DictReader(io.StringIO(cgl("predict", state, *options).out))
    return {row["id"]: row["label"] for row in rows}


def write_files(folder="."):
    for name, text in FILES.items():
        Path(folder, name).write_text(text)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
