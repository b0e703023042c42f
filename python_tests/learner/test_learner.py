import copy
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, strategies as st
from streams import EVERY_STRATEGY, assert_same_state, batches, small_learner, trained

from cgl_ext import _C, Learner, Strategy
from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.strategies import ERGNN, make_strategy


def labels_of(stream):
    return torch.cat([y for _, _, y in stream])


@pytest.mark.parametrize("sparse", [False, True])
def test_replay_remembers_what_bare_forgets(sparse, real_device):
    stream = batches(sparse=sparse)

    def accuracy(strategy):
        learner = trained(strategy, stream, epochs=60, lr=0.02, device=real_device)
        assert learner.features.is_sparse == sparse
        return (learner.predict().cpu() == labels_of(stream)).float().mean()

    assert accuracy("bare") < 0.5 < 0.8 < accuracy("ergnn")


def test_a_run_agrees_on_every_backend(device):
    learner = trained("ergnn+ssrm", batches(2, 16), epochs=2, dtype="float64", device=device)
    scores = learner.scores().cpu()
    _C.set_cpu_backend("baseline")
    expected = trained("ergnn+ssrm", batches(2, 16), epochs=2, dtype="float64").scores()
    torch.testing.assert_close(scores, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("strategy", EVERY_STRATEGY)
@pytest.mark.parametrize("scenario", ["class", "task"])
def test_mini_batches_that_hold_everything_give_the_full_batch(strategy, scenario, real_device):
    settings = {"dtype": "float64", "scenario": scenario, "device": real_device}
    # A class returns: with only new ones, TWP takes the sign of a gradient that is only rounding.
    stream = [(x, edges, (y % 3).index_fill(0, torch.tensor(0), -1)) for x, edges, y in batches(2)]
    whole = trained(strategy, stream, **settings)
    sampled = trained(strategy, stream, batch_size=1000, fanouts=(1000,), **settings)
    torch.testing.assert_close(sampled.scores(), whole.scores(), rtol=1e-6, atol=1e-8)


def test_mini_batches_learn():
    stream = batches()
    learner = trained("ergnn", stream, epochs=20, lr=0.02, batch_size=16, fanouts=(2, 3))
    assert learner.state_dict()["adam"]["count"] == 3 * 20 * 3
    assert (learner.predict() == labels_of(stream)).float().mean() > 0.8


@pytest.mark.parametrize("strategy", EVERY_STRATEGY)
def test_state_dict_goes_on_with_the_same_bits(strategy):
    stream = batches()
    first = trained(strategy, stream[:2], batch_size=30)
    second = small_learner(strategy, batch_size=30)
    for x, edges, _ in stream[:2]:
        second.learn(x, edges)
    second.load_state_dict(first.state_dict())
    for learner in (first, second):
        learner.learn(*stream[2])
    assert_same_state(first.state_dict(), second.state_dict())


def test_the_seed_decides_and_the_callers_random_state_is_left_alone():
    before = torch.get_rng_state()
    first = trained(seed=1).scores()
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(99)
    assert torch.equal(trained(seed=1).scores(), first)
    assert not torch.equal(trained(seed=2).scores(), first)


def test_labels_come_back_as_given():
    names = torch.tensor([2**40, 7, 0, 500, 3, 9])
    stream = [(x, edges, names[y]) for x, edges, y in batches()]
    learner = trained("joint", stream, epochs=60, lr=0.02)
    assert learner.classes.tolist() == [0, 3, 7, 9, 500, 2**40]
    assert (learner.predict() == labels_of(stream)).float().mean() > 0.95
    assert set(learner.predict(classes=[0, 9]).tolist()) == {0, 9}
    probabilities = learner.predict_proba([3, 3, 0], classes=[7, 0])
    assert probabilities[:, [1, 3, 4, 5]].eq(0).all()
    torch.testing.assert_close(probabilities.sum(1), torch.ones(3))
    assert learner.predict([]).shape == (0,)
    assert learner.predict(5).shape == (1,)


@pytest.mark.parametrize("strategy", EVERY_STRATEGY)
@pytest.mark.parametrize("scenario", ["class", "task"])
def test_real_batches(strategy, scenario):
    (x, edges, y), (x2, edges2, y2), _ = batches()
    learner = small_learner(strategy, scenario=scenario)
    assert learner.learn().tolist() == []
    learner.learn(x, edges)
    learner.learn(labels=([0], y[:1]))  # one node of one class
    learner.learn(x2, edges2, torch.where(y2 == 2, 2, -1))
    learner.learn(edge_index=[[0], [79]])
    learner.learn(labels=(torch.arange(80), torch.cat([y, y2])))  # old and new classes, repeats
    learner.learn(labels=([0, 0], [0, 0]))  # nothing new
    assert learner.num_tasks == 3
    assert [batch["labels"] for batch in learner.batches] == [0, 0, 1, 20, 0, 59, 0]
    assert learner.classes.tolist() == [0, 1, 2, 3]
    assert learner.scores().isfinite().all()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.double().numpy(),
        lambda x: np.asfortranarray(x.numpy()),
        lambda x: x.tolist(),
        lambda x: x.clone().requires_grad_(),
        lambda x: x.to_sparse(),
        lambda x: x.to_sparse_csr(),
        lambda x: scipy.sparse.csc_matrix(x.numpy()),
    ],
)
def test_features_in_any_form_give_the_same_bits(convert, sparse):
    stream = batches(2, sparse=sparse)
    converted = [(convert(x), edges.numpy(), y[:, None].int()) for x, edges, y in stream]
    assert torch.equal(trained(stream=converted).scores(), trained(stream=stream).scores())


def test_the_learner_keeps_its_own_copies():
    strategy, stream = ERGNN(), batches()
    learner = trained(strategy, stream)
    scores = learner.scores()
    for batch in stream:
        for tensor in batch:
            tensor.zero_()
    assert torch.equal(learner.scores(), scores)
    assert torch.equal(trained(strategy).scores(), scores)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_learning_does_not_depend_on_the_callers_grad_mode(mode):
    with mode():
        learner = trained()
    assert torch.equal(learner.scores(), trained().scores())


def test_a_batch_numbered_from_zero_is_refused_until_ids_says_which():
    x, edges, y = batches()[0]
    learner = trained(stream=[(x, edges, y)])
    with pytest.raises(ValueError, match='ids="batch"'):
        learner.learn(x, edges, y)
    count = learner.graph.num_edges
    learner.learn(x, edges, ids="global")
    assert learner.graph.num_edges == count
    assert learner.learn(x, edges, ids="batch").tolist() == list(range(80, 120))
    assert torch.equal(learner.graph.degree()[80:], learner.graph.degree()[:40])


X = torch.ones(2, 12)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"x": torch.ones(2, 5)}, "5 features.*12"),
        ({"x": torch.ones(12)}, r"shape \[nodes, features\]"),
        ({"x": [["a"] * 12]}, "array of numbers"),
        (
            {"x": X.index_put((torch.tensor(1), torch.tensor(3)), torch.tensor(np.nan))},
            r"x\[1, 3\]",
        ),
        ({"x": scipy.sparse.csr_array(([np.inf], ([8], [4])), shape=(9, 12))}, r"x\[8, 4\] is inf"),
        ({"x": X.double() * 1e300}, "float32"),
        ({"x": X, "edge_index": [[0], [42]]}, "node 42"),
        ({"x": X, "edge_index": [[0.5], [41.0]]}, "integer"),
        ({"x": X, "edge_index": [[0, 41]] * 3}, "transpose"),
        ({"x": X, "ids": "local"}, "unknown ids"),
        ({"x": X, "y": [1]}, "1 labels for 2"),
        ({"x": X, "y": [1.5, 2.0]}, "integers"),
        ({"x": X, "y": [0, -2]}, "at least 0"),
        ({"labels": ([0], [1])}, "node 0 is labelled 0"),
        ({"x": X, "y": [3, -1], "labels": ([40], [4])}, "node 40 is labelled 3"),
        ({"labels": ([40], [1])}, "node 40"),
        ({"labels": [1, 2, 3]}, "a pair"),
    ],
)
def test_bad_input_changes_nothing(batch, message):
    learner = trained(stream=batches()[:1])
    before = copy.deepcopy(learner.state_dict())
    with pytest.raises(ValueError, match=message):
        learner.learn(**batch)
    assert (learner.num_nodes, len(learner.features), len(learner.batches)) == (40, 40, 1)
    assert_same_state(learner.state_dict(), before)


@pytest.mark.parametrize("strategy", ["ergnn+ssrm", "twp", "gem", "metaclgraph"])
@pytest.mark.parametrize("failing", [0, 2])
def test_an_interrupted_task_is_rolled_back(strategy, failing):
    def interrupt(done, epochs):
        raise KeyboardInterrupt

    learner = small_learner(strategy)
    for index, batch in enumerate(batches()):
        if index == failing:
            with pytest.raises(KeyboardInterrupt):
                learner.learn(*batch, progress=interrupt)
            assert learner.num_nodes == 40 * index
        learner.learn(*batch)
    assert_same_state(learner.state_dict(), trained(strategy).state_dict())


def test_a_loss_that_is_not_finite_ends_the_task():
    learner = trained(stream=batches()[:1], norm="sum")
    x, edges, y = batches()[1]
    with pytest.raises(ValueError, match=r"task 2: .* finite; lower lr"):
        learner.learn(x * 1e38, edges, y)
    assert learner.num_tasks == 1


def test_a_state_that_cannot_be_saved_is_refused_with_the_task_that_made_it():
    @dataclass
    class KeepsObjects(Strategy):
        def after_task(self, model, task):
            self.state["task"] = task

    learner = small_learner(KeepsObjects())
    with pytest.raises(TypeError, match="not Task"):
        learner.learn(*batches()[0])
    assert learner.num_nodes == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Learner("ergn"), "did you mean 'ergnn'"),
        (lambda: Learner("bare", epoch=3), "did you mean 'epochs'"),
        (lambda: Learner("bare", epochs=0), "epochs must be greater than 0"),
        (lambda: Learner("bare", lr="fast"), "lr must be a valid number"),
        (lambda: Learner("bare", backbone="gat"), "unknown backbone"),
        (lambda: Learner("bare", layers=1), "layers"),
        (lambda: Learner("bare", device="gpu"), "unknown device"),
        (lambda: Learner("bare", seed=-1), "seed"),
        (lambda: make_strategy("ergnn", budget=-1), "budget must be at least 0"),
        (lambda: Learner("tem", backbone="gcn"), "its own model"),
        (lambda: Learner("tem+ssrm"), "its own model"),
        (lambda: Learner("bare").predict(), "nothing has been learned"),
        (lambda: make_strategy("ergnn", sampler="cover"), "did you mean 'coverage'"),
        (lambda: make_strategy("no_such_module:Mine"), "cannot import"),
        (lambda: make_strategy("json:loads"), "no subclass"),
        (lambda: trained().predict([120]), "node 120"),
        (lambda: trained().predict(classes=[6]), "class 6"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1, max_size=5), st.data())
def test_features_return_their_rows_however_they_are_stored(chunks, data):
    features, rows = FeatureStore(5, torch.float32, torch.device("cpu")), []
    for size, sparse in chunks:
        rows.append(torch.randn(size, 5) * (torch.rand(size, 5) < 0.4))
        features = features.append(SparseRows.of(rows[-1]) if sparse else rows[-1])
    whole = torch.cat(rows)
    ids = st.lists(st.integers(0, len(whole) - 1)) if len(whole) else st.just([])
    nodes = torch.tensor(data.draw(ids), dtype=torch.int64)
    assert torch.equal(features.dense(nodes), whole[nodes])
    assert_same_state(vars(features.sparse(nodes)), vars(SparseRows.of(whole[nodes])))
