"""States that earlier releases wrote. Add one for each new format; never rewrite one.

Each is from three generated batches, the last without labels. NAME.csv is what it predicted.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from own_files import cgl, unsynced  # noqa: F401

from cgl_ext import Learner, names_of, predict_table

STATES = Path(__file__).parent / "states"


@pytest.mark.parametrize("name", ["format-1-ergnn-ssrm", "format-1-analytic"])
def test_a_stored_state_opens_predicts_as_it_did_and_learns_on(tmp_path, real_device, name):
    state = shutil.copytree(STATES / name, tmp_path / "state")
    assert "intact" in cgl("info", state).out
    learner = Learner.load(state, device=real_device)
    expected = pd.read_csv(STATES / f"{name}.csv", dtype={"id": str}, keep_default_na=False)
    table = predict_table(learner)
    assert [*table["id"]] == [*expected["id"]] and [*table["label"]] == [*expected["label"]]
    assert [*table["probability"]] == pytest.approx([*expected["probability"]], abs=2e-3)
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
