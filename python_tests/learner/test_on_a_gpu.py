"""Whole jobs on a GPU give what they give on the CPU."""

import pandas as pd
import pytest
import torch
from streams import batches, small_learner, trained

import cgl_ext as cgl
from cgl_ext.strategies import STRATEGY_NAMES


def assert_alike(*results):
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.emulate
@pytest.mark.parametrize("strategy", [*STRATEGY_NAMES, "ergnn+ssrm"])
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_a_strategy_learns_is_saved_and_goes_on(gpu, strategy, sparse, tmp_path):
    def job(device, folder):
        first, second = batches(2, size=24, sparse=sparse)
        trained(strategy, [first], device=device, epochs=2, dtype="float64").save(folder)
        learner = cgl.Learner.load(folder, device=device)
        learner.learn(*second)
        return learner.scores(), learner.predict_proba([30, 2]), learner.embed([5])

    assert_alike(job(gpu, tmp_path / "gpu"), job("cpu", tmp_path / "cpu"))


@pytest.mark.parametrize("strategy", ["stacked", "analytic", "ergnn+ssrm"])
def test_a_learner_stays_on_a_gpu_that_is_not_the_current_one(machine, strategy):
    machine.emulate = False
    learner = trained(strategy, batches(2), device="cuda:1")
    assert_alike(learner.scores(), trained(strategy, batches(2)).scores())


def test_tables_are_learned_changed_evaluated_and_exported(gpu, tmp_path):
    x, edge_index, y = batches(1, size=60)[0]
    ids = pd.Series([f"n{node}" for node in range(len(y))])
    nodes = pd.DataFrame({"id": ids, "size": x[:, 0], "mass": x[:, 2], "label": y})
    nodes["colour"] = ["red", "green", None] * 20
    edges = pd.DataFrame({"source": [*ids[edge_index[0].tolist()]]})
    edges["target"] = [*ids[edge_index[1].tolist()]]

    def job(device, folder):
        learner = small_learner("stacked", device=device)
        cgl.learn_files(learner, nodes=nodes, edges=edges)
        cgl.tabular.update_files(learner, nodes=nodes[["id", "size"]][:3].assign(size=0.5))
        cgl.tabular.remove_files(learner, nodes=nodes[["id"]][-2:], edges=edges[:4])
        cgl.tabular.export(learner, folder)
        accuracy, table = cgl.evaluate(learner)["accuracy"], cgl.predict_table(learner, top=2)
        learner.refit("analytic")
        exported = [path.read_text() for path in sorted(folder.iterdir())]
        return table, (accuracy, exported, learner.predict().tolist())

    there, here = job(gpu, tmp_path / "gpu"), job("cpu", tmp_path / "cpu")
    pd.testing.assert_frame_equal(there[0], here[0], atol=1e-3)
    assert there[1] == here[1]
