"""`stacked` as a user meets it. Histories of changes are drawn in learner/test_changes.py."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings, strategies as st

from cgl_ext import InputError, Learner
from cgl_ext.features import FeatureStore
from cgl_ext.graph import Graph
from cgl_ext.strategies.closed_form.present import Present
from cgl_ext.strategies.closed_form.stacked import Stacked, drift


def learned(x, edges, y, device="cpu", **options):
    learner = Learner("stacked", device=device, **options)
    learner.learn(x, edges, y)
    return learner


def half_hidden(y):
    return y.masked_fill(torch.arange(len(y)) % 2 == 1, -1)


def hidden_accuracy(learner, y):
    return float((learner.predict().cpu() == y)[1::2].float().mean())


def edges_between(y, partner, degree=3):
    """Edges from each node to random nodes of the class `partner`."""
    targets = torch.multinomial((partner[:, None] == y).float(), degree, replacement=True)
    return torch.stack([torch.arange(len(y)).repeat_interleave(degree), targets.flatten()])


def words(y, signal=0.05):
    return (torch.rand(len(y), 400) < 0.01 + signal * (torch.arange(400) % 5 == y[:, None])).float()


def noisy_graph(nodes, kind):
    y = torch.randint(3, (nodes,))
    numbers = torch.randn(nodes, 3) + (y[:, None] == torch.arange(3))
    x = {
        "numbers": numbers,
        "both": torch.cat([numbers, words(y, 0.01)], 1),
        "none": numbers[:, :0],
    }
    edges = [edges_between(y, y, 1), torch.randint(nodes, (2, nodes))]
    return x[kind], torch.cat(edges, 1), y


@pytest.mark.parametrize("shift", [0, 1])
def test_edges_alone_teach_that_neighbours_agree_or_differ(real_device, shift):
    y = torch.randint(4, (400,))
    learner = learned(torch.empty(400, 0), edges_between(y, y ^ shift), half_hidden(y), real_device)
    assert hidden_accuracy(learner, y) > 0.95


def test_a_class_that_only_the_neighbours_features_tell():
    y = torch.randint(2, (200,))
    x = torch.cat([torch.randn(200, 1), y[:, None] + 0.1 * torch.randn(200, 1)])
    pairs = torch.stack([torch.arange(200), torch.arange(200, 400)])
    learner = learned(x, pairs, torch.cat([half_hidden(y), torch.full((200,), -1)]))
    assert (learner.predict()[:200] == y).float().mean() > 0.98


def test_two_columns_that_interact_are_found_among_twenty():
    x = torch.randn(4000, 20)
    y = (x[:, 3] * x[:, 11] > 0).long()
    assert hidden_accuracy(learned(x, None, half_hidden(y)), y) > 0.9


def test_numbers_and_words_in_one_table_both_count(real_device):
    large, topic = torch.randint(2, (2, 800))
    amount = 1.7e9 + (large[:, None] + 0.1 * torch.randn(800, 1).double())
    amount[5], amount[6] = 1e300, -3e38
    x, y = torch.cat([amount, words(topic, 0.15).double()], 1), 2 * large + topic
    learner = learned(x, None, half_hidden(y), real_device)
    assert hidden_accuracy(learner, y) > 0.93 and learner.predict_proba().isfinite().all()


def test_with_ids_neither_units_nor_the_classes_numbers_matter():
    x, edges, y = noisy_graph(300, "numbers")
    other = x.double() * torch.tensor([1e-12, 1, 1e12]) + torch.tensor([0, 1e9, 0])
    graph, keys, logits = Graph.from_edge_index(edges, 300), torch.randperm(300), []
    for table, labels in ((x, y), (other, 2 - y)):
        strategy = Stacked()
        strategy.fit(Present(graph, FeatureStore.of(table), labels, 3, labels < 0, keys, seed=0))
        logits.append(strategy.scores(torch.arange(300)))
    torch.testing.assert_close(
        logits[0].softmax(1), logits[1].flip(1).softmax(1), rtol=0, atol=5e-3
    )


@pytest.mark.parametrize("kind", ["numbers", "words", "edges"])
def test_one_label_a_class_is_enough(kind):
    y = torch.arange(90) % 3
    tables = {"numbers": torch.randn(90, 3) + 8 * torch.eye(3)[y], "words": words(y, 0.5)}
    edges = edges_between(y, y) if kind == "edges" else None
    shown = y.masked_fill(torch.arange(90) >= 3, -1)
    assert hidden_accuracy(learned(tables.get(kind, torch.empty(90, 0)), edges, shown), y) > 0.9


@pytest.mark.parametrize("y", [[7, -1, -1, -1], [7, 7, 7, -1], [7, 3, 7, 3]])
@pytest.mark.parametrize("value", [0.0, 5.0])
def test_rows_that_are_all_alike_get_even_odds(y, value):
    learner = learned(torch.full((5, 3), value), None, [*y, -1])
    assert learner.predict_proba([4]).max() == pytest.approx(1 / len(learner.classes), abs=0.02)
    assert learner.held_out()[1].isfinite().all()


def test_a_rare_class_is_as_likely_as_it_is_said_to_be():
    y = (torch.rand(8000) < 0.04).long()
    learner = learned(torch.randn(8000, 2) + y[:, None], None, half_hidden(y))
    said, seen = learner.predict_proba()[1::2, 1], y[1::2].float()
    for part in said.argsort().tensor_split([3000, 3700]):
        assert float(said[part].mean()) == pytest.approx(float(seen[part].mean()), abs=0.05)


@pytest.mark.parametrize("directed", [False, True])
def test_held_out_predictions_of_random_labels_are_no_better_than_chance(real_device, directed):
    x, edges, _ = noisy_graph(1000, "both")
    y = torch.randint(2, (1000,))
    edges = torch.cat([edges, edges[:, ::2].flip(0)], 1)
    nodes, probabilities = learned(x, edges, y, real_device, directed=directed).held_out()
    assert 0.44 < (probabilities.argmax(1).cpu() == y[nodes.cpu()]).float().mean() < 0.58


def test_held_out_accuracy_is_that_of_hidden_nodes():
    x, edges, y = noisy_graph(3000, "both")
    learner = learned(x, edges, half_hidden(y))
    nodes, probabilities = learner.held_out()
    estimate = float((probabilities.argmax(1) == y[nodes]).float().mean())
    assert estimate == pytest.approx(hidden_accuracy(learner, y), abs=0.04)


@settings(max_examples=6)
@given(st.sampled_from(["numbers", "both", "none"]), st.integers(0, 999))
def test_neither_the_nodes_order_nor_removed_nodes_matter(kind, seed):
    torch.manual_seed(seed)
    x, edges, y = noisy_graph(200, kind)
    y = half_hidden(y)
    learner = learned(x, edges, y)
    gone, kept = torch.randperm(200).split([20, 180])
    learner.remove(gone)
    place = torch.full((200,), -1).index_copy(0, kept, torch.arange(180))
    other = learned(x[kept], place[edges][:, (place[edges] >= 0).all(0)], y[kept])
    torch.testing.assert_close(
        learner.predict_proba(kept), other.predict_proba(), rtol=0, atol=0.02
    )


@pytest.mark.parametrize("kind", ["numbers", "both"])
def test_small_changes_to_a_large_graph_wait_until_they_add_up(monkeypatch, real_device, kind):
    monkeypatch.setattr(drift, "LARGE", 0)
    x, _, y = noisy_graph(2200, kind)
    edges, shown = edges_between(y, y), half_hidden(y)
    newest = edges.amax(0)

    def add(learner, start, end):
        learner.learn(x[start:end], edges[:, (start <= newest) & (newest < end)], shown[start:end])
        return learner

    learner = add(Learner(device=real_device), 0, 2000)
    model = learner.strategy.state["model"]
    assert add(learner, 2000, 2005).strategy.state["model"] is model
    fresh = add(Learner(device=real_device), 0, 2005).predict_proba()
    torch.testing.assert_close(learner.predict_proba()[2000:], fresh[2000:], rtol=0, atol=0.1)
    assert (learner.predict() == fresh.argmax(1)).float().mean() >= 0.99
    assert add(learner, 2005, 2010).strategy.state["model"] is model
    assert add(learner, 2010, 2030).strategy.state["model"] is not model


def test_a_waiting_label_reaches_all_of_a_part_that_had_none(monkeypatch):
    monkeypatch.setattr(drift, "LARGE", 0)
    y = (torch.arange(1000) < 400).long()
    path = torch.stack([torch.arange(1000, 1004), torch.arange(1001, 1005)])
    shown = torch.cat([half_hidden(y), torch.full((5,), -1)])
    learner = learned(torch.empty(1005, 0), torch.cat([edges_between(y, y), path], 1), shown)
    model = learner.strategy.state["model"]
    for label in (1, 0):
        learner.update([1000], y=[label])
        assert learner.predict([1001, 1004]).tolist() == [label, label]
    assert learner.strategy.state["model"] is model


def test_the_experts_scores_follow_the_columns_of_the_classes(real_device):
    y = torch.randint(3, (300,))
    learner = learned(words(y, 0.3), edges_between(y, y), half_hidden(y), real_device)
    scores = learner.embed().cpu()
    assert ((scores.view(300, 8, 3).argmax(2) == y[:, None]).float().mean(0) > 0.9).all()
    for nodes in ([17], [299, 3, 3], []):
        torch.testing.assert_close(learner.embed(nodes).cpu(), scores[nodes])


def test_threads_disturb_neither_each_other_nor_torchs_random_state():
    batch = noisy_graph(300, "both")

    def probabilities(seed):
        with torch.inference_mode():
            learner = learned(*batch, seed=seed)
            return torch.cat([learner.predict_proba(), learner.held_out()[1]])

    before, expected = torch.get_rng_state(), [probabilities(seed) for seed in (0, 1)]
    with ThreadPoolExecutor(2) as pool:
        assert torch.equal(torch.stack([*pool.map(probabilities, (0, 1))]), torch.stack(expected))
    assert torch.equal(torch.get_rng_state(), before) and not torch.equal(*expected)


def test_autocast_and_the_default_dtype_have_no_say(monkeypatch):
    monkeypatch.setattr(drift, "LARGE", 0)
    x, edges, y = noisy_graph(500, "both")

    def probabilities():
        learner = learned(x, edges, y)
        learner.update([0], x[:1])
        return learner.scores().softmax(1)

    expected = probabilities()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            found = probabilities()
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match="20,000 classes"):
        learned(torch.randn(20_000, 2), None, torch.arange(20_000))
