"""`Learner.save` and `Learner.load`: what is kept, and what a save costs."""

import json
import shutil
from dataclasses import dataclass

import pytest
import state_processes
import torch
from hypothesis import given, strategies as st
from own_files import contents, unsynced  # noqa: F401
from streams import EVERY_STRATEGY, batches, small_learner, trained

from cgl_ext import Learner, Strategy
from cgl_ext.features import SparseRows
from cgl_ext.state import segments, stored_features
from cgl_ext.state.tree import load_tree, map_tensors, save_tree
from cgl_ext.strategies import SSRM


def exact(tree):
    return map_tensors(tree, lambda tensor: (str(tensor.dtype), tensor.shape, tensor.tolist()))


def everything(learner):
    graphs = [graph.entries_since(None) for graph in (learner.graph, learner.held.trained_graph)]
    x = learner.features.dense(torch.arange(learner.num_nodes, device=learner.device))
    scores = learner.scores() if learner.num_tasks else None
    kept = [graphs, x, learner.features.is_sparse, learner.state_dict(), learner.batches, scores]
    return exact(kept)


def test_every_strategy_goes_on_in_a_new_process_with_the_same_bits(tmp_path):
    first, second, (x, edges, _), last = batches(tasks=4)
    learners = {tmp_path / name: trained(name, [first, second]) for name in EVERY_STRATEGY}
    learners[tmp_path / "sampled"] = trained("ergnn+ssrm", [first, second], batch_size=16)
    learners[tmp_path / "summed"] = trained("analytic", batches(size=100))
    for state, learner in learners.items():
        learner.learn(x, edges, ids="global")  # SSRM must still see the graph before this batch
        learner.save(state)
        learner.learn(*last, ids="global")
    state_processes.run(state_processes.go_on, [*learners], torch.get_num_threads())
    for state, learner in learners.items():
        assert everything(Learner.load(state, device="cpu")) == everything(learner), state.name


STEP = st.tuples(
    st.integers(0, 6),  # nodes
    st.integers(0, 12),  # edges
    st.booleans(),  # labels
    st.sampled_from(["", "save", "save", "reload", "elsewhere"]),
)


@given(st.lists(STEP, min_size=4, max_size=14), st.booleans(), st.sampled_from(["32", "64"]))
def test_any_history_of_batches_and_saves_is_kept(tmp_path_factory, steps, directed, bits):
    folder, random = tmp_path_factory.mktemp("history"), torch.Generator().manual_seed(0)
    settings = {"epochs": 1, "directed": directed, "dtype": f"float{bits}"}
    steady, stopping = (small_learner("ergnn+ssrm", **settings) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "_MERGED_AT_LEAST", 3)
        patch.setattr(segments, "_APART_FROM", 2000)
        patch.setattr(stored_features, "_FILE_BYTES", 600)
        patch.setattr(stored_features, "_BLOCK_BYTES", 50)
        for nodes, edges, labels, then in steps:
            total = steady.num_nodes + nodes
            x = torch.rand(nodes, 60, generator=random)
            x = x * (x > (0.98 if edges % 2 else 0))
            ends = torch.randint(max(total, 1), (2, edges if total else 0), generator=random)
            late = torch.randperm(total, generator=random)[: 3 * labels]
            for learner in (steady, stopping):
                learner.learn(x, ends, labels=(late, late % 4 * 5), ids="global")
            if then:
                stopping.save(
                    folder / ("other" if then == "elsewhere" else "state"), overwrite=True
                )
            if then == "reload":
                stopping = Learner.load(folder / "state", device="cpu")
        stopping.save(folder / "state")
    assert everything(Learner.load(folder / "state", device="cpu")) == everything(steady)


def test_a_learner_that_has_seen_nothing_is_kept_with_its_settings(tmp_path):
    made = small_learner("gem", backbone="sage", seed=5, scenario="task", fanouts=[2, 3])
    made.save(tmp_path / "new" / "state")
    loaded = Learner.load(tmp_path / "new" / "state", device="cpu")
    for name in ("strategy", "backbone", "training", "seed", "scenario", "num_nodes"):
        assert getattr(loaded, name) == getattr(made, name)


@pytest.mark.parametrize("strategy", ["ergnn+ssrm", "analytic"])
def test_a_state_moves_between_a_gpu_and_the_cpu(tmp_path, gpu, strategy):
    made = trained(strategy, batches(sparse=True)[:2], device=gpu)
    made.save(tmp_path)
    moved = Learner.load(tmp_path, device="cpu")
    torch.testing.assert_close(moved.scores(), made.scores().cpu(), rtol=1e-3, atol=1e-3)
    moved.learn(*batches(sparse=True)[2])
    moved.save(tmp_path)
    back = Learner.load(tmp_path, device=gpu)
    torch.testing.assert_close(back.scores().cpu(), moved.scores(), rtol=1e-3, atol=1e-3)


def bytes_written(before, after):
    return sum(len(data) for name, data in after.items() if before.get(name) != data)


def test_a_small_batch_writes_about_the_batch_and_leaves_few_files(tmp_path):
    learner = small_learner("bare", epochs=1)
    learner.learn(torch.rand(20000, 16), torch.randint(20000, (2, 60000)), torch.arange(20000) % 2)
    learner.save(tmp_path)
    large = {name: data for name, data in contents(tmp_path).items() if len(data) > 100_000}
    assert len(large) == 3  # features, edges and labels
    learner = Learner.load(tmp_path, device="cpu")
    for number in range(30):
        before = contents(tmp_path)
        learner.learn(torch.rand(2, 16), [[learner.num_nodes], [number]], [number % 3 - 1, -1])
        learner.save(tmp_path)
        assert bytes_written(before, contents(tmp_path)) < 25_000
    assert large.items() <= contents(tmp_path).items()
    assert len(contents(tmp_path)) < 30
    assert everything(Learner.load(tmp_path, device="cpu"))[:4] == everything(learner)[:4]


def test_an_unchanged_model_is_not_written_again(tmp_path):
    def models():
        return {path.name: path.stat().st_ino for path in tmp_path.glob("model-*")}

    trained().save(tmp_path)
    before, learner = models(), Learner.load(tmp_path, device="cpu")
    learner.learn(torch.rand(3, 12))
    learner.save(tmp_path)
    assert models() == before


def test_sparse_features_stay_sparse(tmp_path):
    trained(stream=batches(sparse=True)).save(tmp_path)
    assert all(isinstance(chunk, SparseRows) for chunk in Learner.load(tmp_path).features.chunks)


def test_weights_changed_by_hand_and_a_return_to_earlier_labels_are_saved(tmp_path):
    first, second, _ = batches()
    learner = trained(stream=[first])
    earlier = map_tensors(learner.state_dict(), torch.clone)
    learner.learn(*second)
    learner.save(tmp_path)
    learner.load_state_dict(earlier)
    next(learner.model.parameters()).data.mul_(2)
    learner.save(tmp_path)
    assert everything(Learner.load(tmp_path, device="cpu")) == everything(learner)


def test_a_learner_needs_its_folder_no_more_and_can_mend_it(tmp_path):
    trained().save(tmp_path / "state")
    learner = Learner.load(tmp_path / "state", device="cpu")
    shutil.move(tmp_path / "state", tmp_path / "moved")
    next((tmp_path / "moved").glob("features-*")).write_bytes(b"")
    learner.save(tmp_path / "moved")
    assert everything(Learner.load(tmp_path / "moved", device="cpu")) == everything(learner)


@dataclass
class Shrink(Strategy):
    weight: float = 0.1

    def loss(self, step, task_loss):
        return task_loss * self.weight

    def after_task(self, model, task):
        self.state["seen"] = {task.index: (len(task.examples), "nodes")}


class Layer(torch.nn.Linear):
    def forward(self, x, edge_index):
        return super().forward(x)


def test_own_code_is_given_again_and_never_named(tmp_path):
    learner = trained(SSRM(Shrink(0.5)), backbone=Layer(12, 8))
    learner.save(tmp_path)
    assert __name__ not in (tmp_path / "state.json").read_text()
    own = {"strategy": SSRM(Shrink(0.5)), "backbone": Layer(12, 8), "device": "cpu"}
    assert everything(Learner.load(tmp_path, **own)) == everything(learner)
    by_name = Learner.load(tmp_path, **own | {"strategy": f"{__name__}:Shrink+ssrm"})
    assert by_name.strategy.inner.weight == 0.5
    for wrong, message in [
        ({"strategy": None}, r"a strategy of your own, Shrink\+ssrm"),
        ({"strategy": "ergnn"}, r"fixed strategy=Shrink\+ssrm"),
        ({"strategy": SSRM(Shrink())}, "fixed weight=0.5"),
        ({"backbone": None}, "a backbone of your own, Layer"),
        ({"backbone": Layer(12, 9)}, "do not fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            Learner.load(tmp_path, **own | wrong)


def test_the_files_are_json_and_safetensors_with_ordinary_permissions(tmp_path):
    trained().save(tmp_path / "state")
    (tmp_path / "plain").touch()
    assert json.loads((tmp_path / "state/state.json").read_text())["format"] == 2
    for path in (tmp_path / "state").glob("[!.]*"):
        assert path.suffix in (".json", ".safetensors")
        assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_tree_comes_back_as_it_was(tmp_path):
    matrix = torch.rand(3, 4)
    tree = {1: [matrix, matrix.T, matrix[1]], "a": (None, 0.1, "é", {}), "b": matrix[:0] > 0}
    save_tree(tmp_path / "tree", tree)
    assert exact(load_tree(tmp_path / "tree")) == exact(tree)
    (tmp_path / "cut").write_bytes((tmp_path / "tree").read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut is damaged"):
        load_tree(tmp_path / "cut")
