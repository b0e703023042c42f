"""`cgl update`, `remove`, `refit`, `evaluate` and `export`, and their Python twins."""

import json
import shlex
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_files import cgl, contents, in_tmp_path, predicted, unsynced  # noqa: F401
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import cgl_ext
from cgl_ext import Learner, learn_files, predict_table
from cgl_ext.tabular import exporting
from cgl_ext.tabular.metrics import figures

SIZE = 120
RANDOM = np.random.default_rng(0)
KIND = RANDOM.integers(0, 3, SIZE)
TRUTH = pd.DataFrame({"id": [f"u{row}" for row in range(SIZE)], "label": np.array([*"abc"])[KIND]})
NODES = TRUTH.assign(
    label=TRUTH["label"].where(np.arange(SIZE) % 4 > 0, ""),
    spend=np.where(np.arange(SIZE) % 9, 1000.01 * KIND + RANDOM.normal(0, 500, SIZE), np.nan),
    plan=np.array(["free", "=paid", "trial", ""])[(KIND + RANDOM.integers(0, 2, SIZE)) % 4],
    note=[
        f"says {word} about item {row}"
        for row, word in enumerate(RANDOM.choice(["yes", "no"], SIZE))
    ],
    joined=[f"2024-{1 + row % 12:02}-{1 + row % 28:02}" for row in range(SIZE)],
)
PAIRS = np.argwhere(np.triu(RANDOM.random((SIZE, SIZE)) < 0.01 + 0.06 * (KIND[:, None] == KIND), 1))
EDGES = pd.DataFrame(TRUTH["id"].to_numpy()[PAIRS], columns=["source", "target"])


def file(table, name="extra.csv"):
    Path(name).write_text(table if isinstance(table, str) else table.to_csv(index=False))
    return name


def learned(nodes=NODES, edges=EDGES, state="state", options=()):
    cgl("learn", state, "--nodes", file(nodes), "--edges", file(edges, "links.csv"), *options)
    return state


def assert_same_model(first, second):
    tables = [predict_table(Learner.load(state), top=3) for state in (first, second)]
    pd.testing.assert_frame_equal(*tables, atol=1e-3)


def test_an_update_changes_only_what_it_gives():
    learned()
    cgl(
        "update",
        "state",
        "--nodes",
        file("plan,id\ngold,u1\n,u2\n"),
        "--labels",
        file("id,label\nu1,\nu2,d\nu4,d\n", "l.csv"),
    )
    extra = file("id,label,spend,height\nu0,,0.1,1\nu3,,,2\n")
    ended = cgl("update", "state", "--nodes", extra, "--drop-new-features")
    assert "withdrawn by an empty cell: 1" in ended.err
    final = NODES.copy()
    final.loc[[1, 2], "plan"], final.loc[[0, 3], "spend"] = ["gold", ""], [0.1, np.nan]
    final.loc[[1, 2, 3, 4], "label"] = ["", "d", "", "d"]
    assert_same_model("state", learned(final, state="final"))
    for state in ("state", "final"):
        cgl("export", state, f"{state}-files")
    assert contents("state-files") == contents("final-files")


def test_after_a_removal_no_file_holds_the_node():
    secret = {
        "id": "agent-x9",
        "label": "mole",
        "spend": 31337.125,
        "plan": "covert",
        "note": "meet at dawn",
    }
    learned()
    learned(
        pd.DataFrame([secret | {"joined": "2024-05-05"}]),
        pd.DataFrame({"source": ["u1"], "target": "agent-x9"}),
    )
    traces = [b"agent-x9", b"mole", b"covert", b"dawn", struct.pack("<d", secret["spend"])]
    assert all(trace in b"".join(contents("state").values()) for trace in traces)

    edges = file(pd.concat([EDGES[:2], EDGES[:1].assign(target=EDGES["source"][0])]), "cut.csv")
    ended = cgl("remove", "state", "--nodes", file("agent-x9\n"), "--edges", edges)
    assert "Removed 1 node and 3 edges" in ended.out and "120 nodes and 3 classes" in ended.out
    assert "1 of the 3 listed edges" in ended.err
    traces.append(struct.pack("<f", secret["spend"]))
    assert not any(trace in data for data in contents("state").values() for trace in traces)
    assert_same_model("state", learned(edges=EDGES[2:], state="never"))
    assert "agent-x9" in cgl("predict", "state", "--ids", file("agent-x9\n"), code=2).err
    assert "120 nodes" in cgl("info", "state").out

    learned(pd.DataFrame([secret | {"joined": ""}]), EDGES[:0])  # The id is free again.
    assert [*predicted()][-2:] == ["u119", "agent-x9"]


@pytest.mark.parametrize("options", [[], ["--directed"]])
def test_an_export_is_faithful_and_learns_the_same(options):
    nodes = NODES.assign(
        id=["=1+1", "007", *NODES["id"][2:]], label=NODES["label"].replace("a", "NA")
    )
    edges = EDGES.replace({"u0": "=1+1", "u1": "007"})
    learned(nodes, edges, options=[*options, "--class-label", "NA"])
    command = shlex.split(cgl("export", "state", "out").out.splitlines()[-1])
    assert sorted(contents("out")) == ["edges.csv", "nodes.csv"]
    text = {"keep_default_na": False, "na_values": {"spend": [""]}}
    written = pd.read_csv("out/nodes.csv", dtype={"id": str}, **text)
    escaped = nodes.replace({"=1+1": "'=1+1", "=paid": "'=paid"})
    assert written.equals(escaped.astype(written.dtypes))
    cgl(*command[1:])
    assert_same_model("state", "NEW_STATE")
    assert "--force" in cgl("export", "state", "out", code=2).err
    cgl("export", "state", "out", "--force")


@pytest.mark.parametrize("most", [0, 1 << 20])
def test_sparse_arrays_are_exported_too(monkeypatch, most):
    monkeypatch.setattr(exporting, "_WIDE_AT_MOST", most)
    learner = Learner(device="cpu")
    learner.learn(
        np.eye(90, dtype=np.float32)[30 * KIND + np.arange(SIZE) % 5] * 0.1, PAIRS.T, KIND
    )
    learner.remove([3])
    cgl("learn", "state", *cgl_ext.export(learner, "out"))
    assert ("features.csv" in contents("out")) == (most == 0)
    kept = np.flatnonzero(np.arange(SIZE) != 3)
    again = Learner.load("state", device="cpu")
    assert (again.predict() == learner.predict(kept)).all()
    assert again.graph.num_edges == learner.graph.num_edges


def test_features_may_have_the_names_of_roles():
    learner = Learner(device="cpu")
    learner.learn(pd.DataFrame({"id": [4, 2], "Label": [3, 4.5], "time": [7, 2]}), None, [0, 1])
    cgl("learn", "state", *cgl_ext.export(learner, "out"))
    assert cgl_ext.names_of(Learner.load("state")).features == ("id", "Label", "time")


def test_a_refit_changes_the_strategy_and_back():
    learned(
        options=["--strategy", "ergnn", "--epochs", 30, "--set", "budget=3", "--set", "hidden=16"]
    )
    before = contents("state")
    for command in ("update", "remove"):
        assert (
            "refit --strategy stacked" in cgl(command, "state", "--nodes", "extra.csv", code=2).err
        )
    assert "refit --strategy stacked" in cgl("evaluate", "state", code=2).err
    result = json.loads(cgl("evaluate", "state", "--labels", file(TRUTH), "--json").out)
    assert result["nodes"] == SIZE / 4 and "left out" in result["notes"][0]
    assert contents("state") == before

    cgl("refit", "state", "--epochs", 2)
    learner = Learner.load("state")
    assert (learner.strategy.budget, learner.training.epochs, learner.training.hidden) == (3, 2, 16)
    cgl("refit", "state", "--strategy", "stacked")
    assert_same_model("state", learned(state="fresh"))


def test_evaluate_scores_held_out_labels_or_new_ones_for_each_batch():
    learned(NODES[:80], EDGES[:0])
    learned(NODES[80:])
    own = json.loads(cgl("evaluate", "state", "--json").out)
    assert own["nodes"] == 90 and [batch["nodes"] for batch in own["batches"]] == [60, 30]
    assert 75 < own["accuracy"] <= 100 and [*own["classes"]] == [*"abc"]
    assert f"{own['accuracy']:.1f}%" in cgl("evaluate", "state").out

    learner = Learner.load("state")
    assert cgl_ext.evaluate(learner, NODES[["id", "label"]])["accuracy"] == own["accuracy"]
    hidden = TRUTH[::4]
    right = predict_table(learner, hidden["id"])["label"].to_numpy() == hidden["label"].to_numpy()
    for labels in (hidden, (np.arange(0, SIZE, 4), KIND[::4])):
        assert cgl_ext.evaluate(learner, labels)["accuracy"] == pytest.approx(100 * right.mean())
    new = cgl_ext.evaluate(learner, hidden.assign(label="z"))
    assert (new["accuracy"], new["auc"], new["classes"]["z"]["nodes"]) == (0, None, 30)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_figures_are_scikit_learns(classes):
    random = np.random.default_rng(classes)
    truth = random.integers(0, classes, 200)
    weights = random.integers(1, 5, (200, classes)) + 2 * np.eye(classes)[truth]  # with ties
    probabilities = weights / weights.sum(1, keepdims=True)
    result = figures(probabilities, truth, [*"abcd"][:classes], np.ones(200, int))
    auc = roc_auc_score(
        truth, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr"
    )
    assert result["auc"] == pytest.approx(100 * auc, abs=1e-6)
    balanced = balanced_accuracy_score(truth, probabilities.argmax(1))
    assert result["balanced_accuracy"] == pytest.approx(100 * balanced)


def test_the_calibration_error_weighs_its_bins():
    probabilities = np.array([[0.9, 0.1]] * 3 + [[0.45, 0.55]])
    result = figures(probabilities, np.array([0, 0, 1, 1]), "ab", np.ones(4, int))
    assert result["calibration_error"] == pytest.approx(3 / 4 * (0.9 - 2 / 3) + 1 / 4 * 0.45)


def test_dataframes_and_arrays_feed_one_learner():
    learner = Learner(device="cpu")
    learn_files(learner, nodes=NODES[["id", "label", "spend", "plan"]], edges=EDGES)
    cgl_ext.update_files(learner, nodes=pd.DataFrame({"spend": [7.1], "id": ["u1"]}))
    learner.update([2], [[np.nan]])
    learner.learn([[2000.01]])
    cgl_ext.remove_files(learner, nodes=TRUTH[:1])
    cgl_ext.export(learner, "out")
    written = pd.read_csv("out/nodes.csv", index_col="id", dtype=str).fillna("")
    assert written.loc[["u1", "u2", "120"], "spend"].tolist() == ["7.1", "", "2000.01"]
    again = Learner(device="cpu")
    learn_files(again, nodes="out/nodes.csv", edges="out/edges.csv")
    pd.testing.assert_frame_equal(predict_table(again), predict_table(learner), atol=1e-3)
