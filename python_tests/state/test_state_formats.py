"""States that earlier releases wrote. Add one for each new format; never rewrite one.

Each is from three generated batches, the last without labels. Those of format 2 have every kind of
column, and lost a node. NAME.csv is what each predicted.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from own_files import cgl, unsynced  # noqa: F401

from cgl_ext import Learner, export, learn_files, names_of, predict_table

STATES = Path(__file__).parent / "states"
FORMAT_1 = ["format-1-ergnn-ssrm", "format-1-analytic"]


def opened(name, state, device):
    """A copy's learner, and its stored predictions, which it must repeat."""
    shutil.copytree(STATES / name, state, dirs_exist_ok=True)
    assert "intact" in cgl("info", state).out
    learner = Learner.load(state, device=device)
    expected = pd.read_csv(STATES / f"{name}.csv", dtype={"id": str}, keep_default_na=False)
    table = predict_table(learner)
    assert [*table["id"]] == [*expected["id"]] and [*table["label"]] == [*expected["label"]]
    assert [*table["probability"]] == pytest.approx([*expected["probability"]], abs=2e-3)
    return learner, expected


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_opens_predicts_as_it_did_and_learns_on(tmp_path, real_device, name):
    learner, expected = opened(name, state := tmp_path / "state", real_device)
    assert (learner.held.trained_graph.num_nodes, learner.num_nodes) == (280, 300)

    features = names_of(learner).features
    nodes = pd.DataFrame(0, range(30), features).assign(**dict.fromkeys(features[-2:], 1))
    nodes.assign(user=[f"new {row}" for row in range(30)], label="new").to_csv(tmp_path / "n.csv")
    cgl("learn", state, "--nodes", tmp_path / "n.csv", "--device", real_device)
    learner = Learner.load(state, device="cpu")
    labels = predict_table(learner)["label"]
    assert (labels[300:] == "new").all()
    assert (labels[:300] == expected["label"]).mean() > 0.8
    assert learner.num_tasks == 3 and torch.equal(learner.classes, torch.arange(5))


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_is_converted_whole_and_a_refit_gives_it_the_default(tmp_path, name):
    learner, expected = opened(name, state := tmp_path / "state", "cpu")
    learner.save(state)
    assert "format 2" in cgl("info", state).out
    assert torch.equal(Learner.load(state, device="cpu").scores(), learner.scores())

    cgl("refit", state, "--strategy", "stacked")
    cgl("learn", tmp_path / "fresh", *export(learner, tmp_path / "files"))
    refitted, fresh = (predict_table(Learner.load(tmp_path / each)) for each in ("state", "fresh"))
    pd.testing.assert_frame_equal(refitted, fresh, atol=1e-3)
    assert (refitted["label"] == expected["label"]).mean() > 0.8


@pytest.mark.parametrize("name", ["format-2-stacked", "format-2-ergnn-ssrm"])
def test_format_2_opens_predicts_as_it_did_and_learns_on(tmp_path, real_device, name):
    learner, expected = opened(name, tmp_path / "state", real_device)
    assert names_of(learner).ids[6:9] == ["n6", None, "n8"]
    options = export(learner, tmp_path / "files")
    nodes = pd.read_csv(options[1], keep_default_na=False)
    assert [*nodes] == ["id", "label", "spend", "plan", "note", "joined", "place"]
    learn_files(learner, nodes=nodes[:30].assign(id=[f"new {row}" for row in range(30)]))
    labels = predict_table(learner)["label"][: len(expected)]
    assert (labels == expected["label"]).mean() > 0.8
