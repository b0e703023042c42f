"""`cgl learn`, `cgl predict` and `cgl info STATE`, and their Python twins."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from own_files import MONDAY, TUESDAY, cgl, contents, predicted, unsynced, write_files  # noqa: F401

from cgl_ext import Learner, learn_files, names_of, predict_table

HIDDEN = {"7": "spam", "d": "ham", "f": "vip", "h": "ham"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()


@pytest.fixture
def monday():
    cgl("learn", "state", *MONDAY)


def file(text, name="extra.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_two_days_under_the_defaults():
    assert "lists 6 nodes, 4 edges, 4 labels" in cgl("learn", "state", *MONDAY, "--dry-run").out
    assert not Path("state").exists()
    said = cgl("learn", "state", *MONDAY).out
    assert "income  number" in said and "Batch 1: 6 nodes, 4 edges, 4 labels" in said
    before = contents("state")
    assert "Nothing was changed" in cgl("learn", "state", *TUESDAY, "--dry-run").out
    assert (
        "labelled"
        in cgl("learn", "state", "--labels", file("id,label\nb,x\n"), "--dry-run", code=2).err
    )
    assert contents("state") == before
    assert "10 nodes and 3 classes" in cgl("learn", "state", *TUESDAY).out
    cgl("predict", "state", "--out", "out.csv")
    table = pd.read_csv("out.csv", dtype={"id": str}, keep_default_na=False)
    assert [*table] == ["id", "label", "probability"]
    assert [*table["id"]] == ["007", "7", "NA", *"bcdefgh"]
    assert HIDDEN.items() <= dict(zip(table["id"], table["label"], strict=True)).items()
    assert table["probability"].between(1 / 3, 1).all()
    shown = [line.split() for line in cgl("info", "state").out.splitlines()]
    assert ["graph", "10", "nodes,", "7", "edges,", "2", "features"] in shown
    assert ["2", "vip"] in shown and ["income", "number"] in shown
    assert ["2", "4", "3", "2", "tuesday_nodes.csv,", "tuesday_edges.csv"] in shown


@pytest.mark.parametrize("strategy", ["stacked", "analytic", "ergnn+ssrm"])
def test_each_kind_of_batch(strategy):
    kinds = [
        ("--nodes", "id,label,age,income\n", (0, 0, 0)),
        ("--nodes", "id,age,income\na,20,900\nb,50,60000\nc,21,950\n", (3, 0, 0)),
        ("--edges", "source,target\na,c\nc,a\n", (0, 1, 0)),
        ("--edges", "source,target\n", (0, 0, 0)),
        ("--labels", "id,label\na,spam\n", (0, 0, 1)),
        ("--labels", "id,label\na,spam\nb,ham\nc,\n", (0, 0, 1)),
        ("--nodes", "id,label,age,income\nd,spam,19,1000\n", (1, 0, 1)),
    ]
    for option, text, _ in kinds:
        cgl(
            "learn",
            "state",
            option,
            file(text),
            "--strategy",
            strategy,
            *["--epochs", 2] * ("+" in strategy),
        )
        cgl("info", "state")
    learner = Learner.load("state")
    assert [(b["nodes"], b["edges"], b["labels"]) for b in learner.batches] == [k[2] for k in kinds]
    assert [*predicted()] == [*"abcd"] and learner.num_tasks == 3


MISTAKES = [
    ("--edges", "source,target\n7,b\nb,p17\n", 'extra.csv, line 3: node "p17"'),
    ("--labels", "id,label\n7,new\nNA,spam\n", 'extra.csv, line 3: node "NA" is labelled "ham"'),
    ("--nodes", "id,age,income\nz,1,1\n007,1,1\n", 'extra.csv, line 3: node "007" came in'),
    ("--nodes", "id,age\nz,1\n", '"income" of earlier batches is missing'),
    ("--nodes", "id,label,age,income\nz,new,1,1e39\n", 'extra.csv, line 2: the column "income"'),
    ("--nodes", "", "extra.csv"),
]


@pytest.mark.parametrize(("option", "text", "message"), MISTAKES)
def test_a_mistake_gets_one_message_and_changes_nothing(monday, option, text, message):
    before = contents("state")
    said = cgl("learn", "state", option, file(text), code=2).err
    assert message in said and said.count("\n") == 1
    learner = Learner.load("state")
    with pytest.raises(ValueError, match=r"extra\.csv"):
        learn_files(learner, **{option[2:]: "extra.csv"})
    learner.save("state")
    assert contents("state") == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "at least one file"),
        (["--nodes", "absent.csv"], "absent.csv: there is no such file"),
        (TUESDAY[2:], 'node "e" is not in'),
        ([*MONDAY, "--strategy", "ergn"], "did you mean 'ergnn'"),
        ([*MONDAY, "--strategy", "analytic", "--set", "widht=5"], "did you mean 'width'"),
        ([*MONDAY, "--backbone", "gcn"], "takes no backbone"),
        ([*MONDAY, "--strategy", "bare", "--set", "lr=1e38", "--epochs", 5], "task 1"),
    ],
)
def test_a_refused_first_batch_leaves_no_folder(options, message):
    assert message in cgl("learn", "state", *options, code=2).err
    assert not Path("state").exists()


def test_the_first_batch_fixes_the_settings():
    first = ["--strategy", "ER-GNN", "--backbone", "sage", "--epochs", 2, "--directed"]
    first += ["--set", "budget=3", "--set", "fanouts=2,3", "--seed", 4]
    cgl("learn", "state", *MONDAY, *first)
    for other in (["--strategy", "bare"], ["--set", "budget=4"], ["--seed", 0]):
        assert "needs a new state" in cgl("learn", "state", *TUESDAY, *other, code=2).err
    assert "mean 'budget'" in cgl("learn", "state", *TUESDAY, "--set", "budgt=3", code=2).err
    cgl("learn", "state", *TUESDAY, *first)
    learner = Learner.load("state")
    assert (learner.strategy.budget, learner.backbone, learner.seed) == (3, "sage", 4)
    assert learner.graph.directed and learner.training.fanouts == (2, 3)


def test_column_names_are_remembered():
    named = ["--id-column", "user", "--label-column", "kind", "--ignore", "name"]
    cgl("learn", "state", "--nodes", file("user,kind,name,x\na,p,Ann,1\nb,q,Bo,9\n"), *named)
    cgl("learn", "state", "--nodes", file("name,x,kind,user\nCy,-20,r,c\n"))
    for text in ("x,user\n0,c\n", "id\nc\n", "c\n"):
        assert predicted("--ids", file(text)) == {"c": "r"}


def test_chosen_ids_come_back_in_their_order(monday):
    everyone = cgl("predict", "state").out.splitlines()
    chosen = cgl("predict", "state", "--ids", file("id\nNA\n007\nNA\n")).out.splitlines()
    assert chosen == [everyone[row] for row in (0, 3, 1, 3)]
    assert predicted("--ids", file("id\n")) == {}
    assert 'line 2: node "07"' in cgl("predict", "state", "--ids", file("id\n07\n"), code=2).err


def test_a_day_with_nothing_new_is_no_mistake(monday):
    ended = cgl("learn", "state", "--edges", file("source,target\nc,7\n"))
    assert "0 edges" in ended.out and "learned before" in ended.err
    assert "learned before" in cgl("learn", "state", *MONDAY, code=2).err


def test_top_adds_the_next_labels_in_any_format(monday):
    for name in ("p.json", "p.jsonl.gz", "p.parquet", "p.tsv"):
        for top in (1, 5):  # An earlier prediction is replaced.
            cgl("predict", "state", "--top", top, "--out", name)
    rows = json.loads(Path("p.json").read_text())
    assert [*rows[0]] == ["id", "label", "probability", "label_2", "probability_2"]
    assert rows == pd.read_json("p.jsonl.gz", lines=True, dtype=False, precise_float=True).to_dict(
        "records"
    )
    assert {row["id"]: row["label"] for row in rows} == predicted()
    assert all(row["probability"] + row["probability_2"] == pytest.approx(1) for row in rows)
    assert "at least 1" in cgl("predict", "state", "--top", 0, code=2).err


def test_labels_that_look_alike_get_a_note(monday):
    said = cgl("learn", "state", "--labels", file("id,label\n7,Spam\n")).err
    assert '"spam" and "Spam" are two classes' in said


def test_both_encodings_of_an_accent_are_one_label(monday):
    cgl("learn", "state", "--labels", file("id,label\n7,caf\xe9\nd,cafe\u0301\n"))
    cgl("learn", "state", "--nodes", file("id,label,age,income\nx,cafe\u0301,1,1\n"))
    assert [*names_of(Learner.load("state")).labels.values()] == ["ham", "spam", "caf\xe9"]


def test_a_state_goes_from_the_command_line_to_python_and_back():
    nodes = file("id,label,x\n3,5,-9\n#3,spam,0\nb,0,9\n")
    cgl("learn", "state", "--nodes", nodes)
    learner = Learner.load("state")
    assert names_of(learner).labels == {0: "0", 1: "spam", 5: "5"}
    learner.learn([[9.0], [40.0]], None, [0, 2])
    learner.save("state")
    assert predicted() == {"3": "5", "#3": "spam", "b": "0", "##3": "0", "4": "2"}
    cgl("learn", "state", "--nodes", file("id,label,x\nc,1,-50\n"))
    assert predicted("--ids", file("4\n##3\nc\n")) == {"4": "2", "##3": "0", "c": "1"}
    assert names_of(Learner.load("state")).labels[3] == "1"


def test_a_state_goes_from_python_to_the_command_line():
    learner = Learner()
    learner.learn([[1.0, 9.0], [9.0, 1.0]], None, [7, 3])
    learner.save("state")
    assert predicted() == {"0": "7", "1": "3"}
    np.save("x.npy", [[1.0, 9.0]])
    for state, text, more in [
        ("array", "id\nn\n", ["--features", "x.npy"]),
        ("numbered", "id,1,0\nn,9,1\n", []),
        ("named", "id,a,b\nn,1,9\n", []),
    ]:
        shutil.copytree("state", state)
        cgl("learn", state, "--nodes", file(text), *more)
        cgl("learn", state, "--labels", file("id,label\nn,7\n"))
        assert predicted(state=state) == {"0": "7", "1": "3", "n": "7"}
        assert Learner.load(state, device="cpu").features.dense(torch.tensor([2])).tolist() == [
            [1, 9]
        ]
    assert names_of(Learner.load("named")).features == ("a", "b")
    assert "had 2" in cgl("learn", "state", "--nodes", file("id,a\nn,1\n"), code=2).err


def test_users_text_stays_text_in_a_spreadsheet_and_on_a_terminal():
    safe = ["007", "-1", "+4.5", "a;=1+1", 'say "hi", twice', "two\nlines", "Zoë", "'x", "1e5"]
    formulas = ["=1+1", "@ann", "-2+3", "+A1"]
    labels = ["=cmd", "\x1b[2J"]
    nodes = pd.DataFrame({"id": safe + formulas, "label": labels + [""] * 11, "x": range(13)})
    nodes.to_csv("nodes.csv", index=False)
    cgl("learn", "state", "--nodes", "nodes.csv")
    assert "apostrophe" in cgl("predict", "state", "--out", "out.csv").err
    written = Path("out.csv").read_bytes().decode()
    assert written.startswith("\ufeffid,label,probability\n") and '"a;=1+1"' in written
    for name, separator in (("out.csv", ","), ("out.tsv.gz", "\t")):
        cgl("predict", "state", "--out", name)
        table = pd.read_csv(name, sep=separator, dtype=str)
        assert [*table["id"]] == safe + [f"'{cell}" for cell in formulas]
        assert {*table["label"]} == {"'=cmd", "\x1b[2J"}
    assert "\x1b" not in cgl("info", "state").out

    assert [*predicted("--ids", "out.csv")] == [*predicted()]

    cgl("predict", "state", "--out", "out.parquet")
    exact = pd.read_parquet("out.parquet")
    assert [*exact["id"]] == safe + formulas
    assert exact.to_dict("list") == predict_table(Learner.load("state")).to_dict("list")


def test_predictions_replace_neither_the_state_nor_their_input(monday):
    before = contents(shutil.copytree("state", "other"))
    for options, message in [
        (["--out", "state/state.json"], "a state's own"),
        (["--out", file("7\n"), "--ids", "extra.csv"], "no earlier prediction"),
        (["--out", "other/state.json", "--force"], "a state's own"),
        (["--out", "monday_nodes.csv"], "--force"),
        (["--out", "absent/out.csv"], "cannot write absent/out.csv"),
        (["--out", "out.xlsx"], "workbooks"),
    ]:
        assert message in cgl("predict", "state", *options, code=2).err
    assert contents("state") == before and Path("extra.csv").read_text() == "7\n"
    cgl("predict", "state", "--out", "extra.csv", "--force")
    assert Path("extra.csv").read_text().startswith("id,label,probability\n")


def test_a_private_file_of_predictions_stays_private(monday):
    Path("out.csv").touch(0o600)
    cgl("predict", "state", "--out", "out.csv")
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600
    assert Path("out.csv").read_text() == cgl("predict", "state", "--out", "-").out


def test_nothing_is_predicted_before_a_label():
    cgl("learn", "state", "--nodes", file("id,x\na,1\n"))
    assert "nothing has been learned" in cgl("predict", "state", "--out", "out.csv", code=2).err
    assert not Path("out.csv").exists()


def test_the_example_predicts_the_hidden_labels_of_cora(data_root):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_graph.py"))
    assert example["main"]("cora", str(data_root / "cora")) > 0.8


@pytest.mark.parametrize(
    ("name", "options", "least"),
    [
        ("airports", ["--class-label", "NA"], 95),
        ("citeseer_m10", [], 82.8),
        ("dblp_coauthors", [], 72.2),
    ],
)
def test_real_tables_learn_as_they_are(data_root, name, options, least):
    table = pd.read_csv(data_root / name / "nodes.csv.gz", dtype=str, keep_default_na=False)
    draw = np.random.default_rng(0).random(len(table))
    table[draw > 0.75].to_csv("test.csv", index=False)
    table.assign(label=table["label"].where(draw < 0.5)).to_csv("nodes.csv", index=False)
    edges = data_root / name / "edges.csv.gz"
    cgl("learn", "state", "--nodes", "nodes.csv", "--edges", edges, *options)
    result = json.loads(cgl("evaluate", "state", "--labels", "test.csv", "--json").out)
    assert result["accuracy"] > least
