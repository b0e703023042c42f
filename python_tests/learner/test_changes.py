"""`update`, `remove` and `refit`, and what the default learner promises about history."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings, strategies as st
from streams import assert_same_state, batches, trained

from cgl_ext import InputError, Learner


def noisy_graph(size, generator):
    """Three classes, of which both the features and the neighbours say something."""
    y = torch.randint(3, (size,), generator=generator)
    x = (torch.randn(size, 4, generator=generator) + torch.eye(3, 4)[y]).double()
    chance = 2 / size + 12 / size * (y == y[:, None])
    edges = (torch.rand(size, size, generator=generator) < chance).triu(1).nonzero().T
    return x * torch.tensor([1, 1e3, 1e-3, 1]) + torch.tensor([0, 0, 1e6, 0]), edges, y


CHANGES = ["nodes", "edges", "labels", "features", "relabel", "drop nodes", "drop edges", "reload"]


@settings(max_examples=6)
@given(
    st.lists(st.sampled_from(CHANGES), min_size=6, max_size=9), st.integers(0, 99), st.booleans()
)
def test_any_history_gives_the_model_of_the_final_graph(tmp_path_factory, changes, seed, directed):
    random, size = torch.Generator().manual_seed(seed), 240
    x, edges, truth = noisy_graph(size, random)
    y, alive = torch.full((size,), -1), torch.zeros(size, dtype=torch.bool)
    linked = torch.zeros(edges.shape[1], dtype=torch.bool)
    learner = Learner(device="cpu", directed=directed)

    def some(mask, share):
        return torch.nonzero(mask & (torch.rand(len(mask), generator=random) < share))[:, 0]

    for change in ["nodes", "labels", *changes, "nodes", "edges", "labels"]:
        if change == "nodes":
            new = slice(learner.num_nodes, learner.num_nodes + 60)
            alive[new] = True
            learner.learn(x[new])
        elif change == "edges":
            linked[new := some(alive[edges].all(0), 0.7)] = True
            learner.learn(edge_index=edges[:, new], ids="global")
        elif change == "labels":
            new = some(alive & (y < 0), 0.4)
            y[new] = truth[new]
            learner.learn(labels=(new, y[new]))
        elif change == "features":
            new = some(alive, 0.1)
            x[new] = x[new.flip(0)]
            learner.update(new, x[new])
        elif change == "relabel":
            new = some(alive, 0.1)
            y[new] = torch.randint(-1, 4, (len(new),), generator=random)
            learner.update(new, y=y[new])
        elif change == "drop nodes":
            alive[new := some(alive, 0.1)] = False
            linked &= alive[edges].all(0)
            learner.remove(new)
        elif change == "drop edges":
            linked[new := some(linked, 0.2)] = False
            learner.remove(edge_index=edges[:, new])
        else:
            learner.save(state := tmp_path_factory.mktemp("state"))
            learner = Learner.load(state, device="cpu")

    at_once = Learner(device="cpu", directed=directed)
    at_once.learn(x[alive], (alive.cumsum(0) - 1)[edges[:, linked]], y[alive])
    assert torch.equal(learner.classes, at_once.classes)
    kept = torch.nonzero(alive)[:, 0]
    assert (learner.predict(kept) == at_once.predict()).float().mean() >= 0.99
    torch.testing.assert_close(
        learner.predict_proba(kept), at_once.predict_proba(), atol=0.02, rtol=0
    )


@pytest.fixture(scope="module")
def original():
    return trained("stacked")


@pytest.fixture
def learner(original):
    return copy.deepcopy(original)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_removed_node_leaves_a_gap_in_the_numbers(real_device, sparse):
    learner = trained("stacked", batches(sparse=sparse), device=real_device)
    learner.remove([5, 5, 119])
    assert learner.predict()[[4, 5, 119]].tolist() == [0, -1, -1]
    for rows in (learner.predict_proba(), learner.scores(), learner.embed()):
        assert rows.isnan().any(1).nonzero()[:, 0].tolist() == [5, 119]
    assert learner.graph.degree()[[5, 119]].tolist() == [0, 0]
    learner.update([4], batches(sparse=sparse)[0][0][:1], [1])
    assert learner.learn(batches(sparse=sparse)[0][0][:1]).tolist() == [120]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda learner: learner.predict([5]), "node 5, which was removed"),
        (lambda learner: learner.remove([5]), "node 5, which was removed"),
        (lambda learner: learner.update([5], y=[0]), "node 5, which was removed"),
        (lambda learner: learner.learn(labels=([5], [0])), "node 5, which was removed"),
        (lambda learner: learner.learn(edge_index=[[5], [6]]), "node 5, which was removed"),
        (lambda learner: learner.update([1, 1], y=[0, 1]), "node 1 more than once"),
        (lambda learner: learner.update([1], torch.ones(2, 12)), "2 rows for 1"),
        (lambda learner: learner.update([1], torch.ones(1, 3)), "3 features.*12"),
        (lambda learner: learner.update([1], torch.ones(1, 12), [-2]), "at least 0"),
        (lambda learner: learner.update([1]), "x, y or both"),
        (lambda learner: learner.remove(edge_index=[[0], [120]]), "node 120"),
        (lambda learner: learner.refit("bare", lr=1e38), "finite"),
        (lambda learner: learner.refit(epochs=5), "stacked does not use the setting epochs"),
    ],
)
def test_a_refused_change_changes_nothing(learner, act, message):
    learner.remove([5])
    held, before = learner.held, copy.deepcopy(learner.state_dict())
    with pytest.raises(InputError, match=message):
        act(learner)
    assert learner.held is held
    assert_same_state(learner.state_dict(), before)


@pytest.mark.parametrize(
    "act",
    [
        lambda learner: learner.learn(torch.ones(1, 12), [[120], [0]], [9]),
        lambda learner: learner.update([0], torch.ones(1, 12), [9]),
        lambda learner: learner.remove([0], [[1], [3]]),
    ],
)
def test_an_interrupted_change_is_undone(original, learner, monkeypatch, act):
    def interrupted(strategy, *arguments):
        strategy.state = {}
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(learner.strategy), "fit", interrupted)
        act(learner)
    assert torch.equal(learner.scores(), original.scores())
    act(learner)
    act(unbroken := copy.deepcopy(original))
    torch.testing.assert_close(learner.scores(), unbroken.scores(), rtol=0, atol=0, equal_nan=True)


def test_a_class_goes_with_its_last_label_and_so_does_the_model(learner):
    learner.update(torch.arange(0, 40, 2), y=torch.full((20,), -1))
    assert learner.classes.tolist() == [1, 2, 3, 4, 5]
    assert learner.predict_proba([0]).shape == (1, 5)
    learner.remove(torch.arange(120))
    assert learner.strategy.state == {}
    with pytest.raises(InputError, match="nothing has been learned"):
        learner.predict()


@pytest.mark.parametrize("strategy", ["analytic", "ergnn"])
def test_other_strategies_refuse_to_undo_until_they_are_refitted(original, strategy):
    learner = trained(strategy)
    for act in (lambda: learner.update([0], y=[1]), lambda: learner.remove([0]), learner.held_out):
        with pytest.raises(InputError, match="refit --strategy stacked"):
            act()
    learner.refit("stacked")
    torch.testing.assert_close(learner.predict_proba(), original.predict_proba(), atol=0.02, rtol=0)
    learner.remove([0])


def test_a_refit_keeps_the_settings_that_apply_and_learns_all_labels_at_once():
    learner = trained("bare", backbone="sage", epochs=40, lr=0.02)
    truth = torch.cat([y for _, _, y in batches()])
    assert (learner.predict() == truth).float().mean() < 0.7
    learner.refit(hidden=12)
    assert (learner.predict() == truth).float().mean() > 0.95
    assert (learner.backbone, learner.training.epochs, learner.embed([0]).shape) == (
        "sage",
        40,
        (1, 12),
    )


def test_one_learner_answers_several_threads(original, tmp_path):
    original.save(tmp_path)
    loaded = Learner.load(tmp_path, device="cpu")
    with ThreadPoolExecutor(4) as pool:
        rows = [*pool.map(loaded.predict_proba, range(120))]
    assert torch.equal(torch.cat(rows), original.predict_proba())


@pytest.mark.parametrize("strategy", ["stacked", "analytic", "ergnn+ssrm"])
def test_learners_in_two_threads_disturb_neither_each_other_nor_torch(strategy):
    def scores(seed):
        return trained(strategy, seed=seed, batch_size=16).scores()

    alone, draws, start = [scores(1), scores(2)], [], threading.Barrier(2)
    torch.manual_seed(5)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(lambda seed=seed: (start.wait(), scores(seed))) for seed in (1, 2)]
        while not all(future.done() for future in futures):
            draws.append(torch.rand(()))
            threading.Event().wait(0.001)
    assert_same_state([future.result()[1] for future in futures], alone)
    torch.manual_seed(5)
    assert draws == [torch.rand(()) for _ in draws]
