import copy
import hashlib
import math

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, strategies as st
from streams import assert_same_state
from torch.nn.functional import normalize

from cgl_ext import InputError, Learner
from cgl_ext.data import Protocol, cut_tasks, load_dataset
from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.features.scaling import ColumnScaler
from cgl_ext.state.migrations import upgraded_model
from cgl_ext.state.tree import load_tree, save_tree
from cgl_ext.strategies import Analytic
from cgl_ext.strategies.closed_form import random_features
from cgl_ext.strategies.closed_form.analytic import SETTLED
from cgl_ext.strategies.closed_form.panels import Cholesky, add_product, zero_panels
from cgl_ext.strategies.closed_form.randomness import normal_matrix
from cgl_ext.strategies.closed_form.ridge import USUAL_RIDGE, BalancedRidge, Sums

WIDTH = 200  # not a multiple of a panel


def learner(width=WIDTH, hops=2, ridge=None, device="cpu", **options):
    return Learner(Analytic(width, hops, ridge), device=device, **options)


def words(y, features=300, signal=0.03):
    """Sparse indicators, of which each class favours some."""
    favoured = torch.arange(features) % 7 == y[:, None]
    return (torch.rand(len(y), features) < 0.015 + signal * favoured).double()


def blobs(y, features=12, gap=1.5):
    return torch.randn(len(y), features).double() + gap * (torch.arange(features) == y[:, None])


def people(n):
    """An age, an income and a share. The label needs the first two."""
    age, income = torch.randint(18, 80, (n,)).float(), 4e4 * (0.6 * torch.randn(n)).exp()
    x = torch.stack([age, income, torch.rand(n) / 1000], dim=1)
    return x, ((age > 45) ^ (income > 5e4)).long()


def feed(model, x, y, batches):
    for batch in batches:
        model.learn(x[batch], None, y[batch])
    return model


def unseen(model, x):
    return model.predict_proba(model.learn(x))


def accuracy(model, x, y):
    return float((model.predict(model.learn(x)) == y).float().mean())


def dense_hidden(model, x, edges, directed):
    adjacency = torch.eye(len(x), dtype=torch.float64)
    adjacency[edges[1], edges[0]] = 1
    if not directed:
        adjacency[edges[0], edges[1]] = 1
    scale = adjacency.sum(1).rsqrt()
    a = scale[:, None] * adjacency * scale
    x = model.scaler(x.to(model.constant)).double().cpu()
    p = normal_matrix(int(model.seed), 1 + x.shape[1], model.width).double()
    constant = float(model.constant) * p[0]
    near = (constant + (x + a @ x + a @ a @ x) / 3 @ p[1:])[:, : WIDTH * 3 // 4]
    far = (constant / 2 + a @ a @ x @ p[1:])[:, WIDTH * 3 // 4 :]
    return torch.cat([normalize(near) * 0.75**0.5, normalize(far) * 0.5], dim=1).relu()


def dense_ridge(z, y, penalty, share=None):
    """Least squares on each row's distance from its class's mean, and on the weighted means."""
    classes = int(y.max()) + 1
    root = math.sqrt(share or len(z) / classes)
    means = torch.stack([z[y == c].mean(0) for c in range(classes)])
    rows = torch.cat([z - means[y], root * means, math.sqrt(penalty) * torch.eye(z.shape[1]).to(z)])
    targets = z.new_zeros(len(rows), classes)
    targets[len(z) : len(z) + classes].fill_diagonal_(root)
    return torch.linalg.lstsq(rows, targets, driver="gels").solution


def sums_of(z, y):
    sums = Sums.zeros(z.shape[1], z.device)
    sums.add(z, y)
    return sums


def assert_proportional(scores, expected, tolerance):
    """Equal but for the temperature."""
    scores = scores.double().cpu()
    assert (scores / scores.norm() - expected / expected.norm()).norm() < tolerance


@pytest.mark.parametrize("size", [40, 300])
@pytest.mark.parametrize(
    ("features", "directed", "dtype", "scenario"),
    [
        (words, False, "float64", "class"),
        (words, True, "float32", "task"),
        (blobs, True, "float64", "task"),
        (blobs, False, "float32", "class"),
    ],
)
def test_equals_dense_ridge_on_all_tasks_at_once(
    real_device, size, features, directed, dtype, scenario
):
    model = learner(device=real_device, directed=directed, dtype=dtype, scenario=scenario)
    y = torch.cat([2 * task + torch.arange(size) % 2 for task in range(3)])
    x, train = features(y), torch.arange(len(y)) % size < size * 0.7
    edges = [torch.randint(size, (2, 2 * size)) + task * size for task in range(3)]
    for batch, own in zip(torch.arange(len(y)).split(size), edges, strict=True):
        model.learn(x[batch], own, y.masked_fill(~train, -1)[batch])

    z = dense_hidden(model.model, x, torch.cat(edges, dim=1), directed)
    gram, targets = z[train].T @ z[train], torch.eye(6).double()[y[train]]
    penalty = model.strategy.state["ridge"] * gram.trace() * torch.eye(WIDTH).double()
    expected = z @ torch.linalg.solve(gram + penalty, z[train].T @ targets)
    assert_proportional(model.scores(), expected, 1e-10 if dtype == "float64" else 1e-4)
    torch.testing.assert_close(model.embed().double().cpu(), z, rtol=0, atol=1e-6)


def test_unequal_classes_equal_dense_ridge_with_balanced_means():
    y = torch.multinomial(torch.tensor([20.0, 5, 1]), 600, replacement=True)
    y[:3] = torch.arange(3)
    model = learner(ridge=1e-3, dtype="float64")
    z = feed(model, blobs(y), y, torch.arange(600).split(300)).embed()
    assert_proportional(model.scores(), z @ dense_ridge(z, y, 1e-3 * z.square().sum()), 1e-10)


def test_a_rare_class_is_found_beside_a_common_one():
    y = (torch.arange(2000) % 40 == 1).long()
    model = feed(learner(), blobs(y, gap=2), y, [slice(None)])
    for label in (0, 1):
        wanted = torch.full((500,), label)
        assert accuracy(model, blobs(wanted, gap=2), wanted) > 0.75


@given(st.lists(st.integers(1, 499), max_size=8, unique=True), st.booleans(), st.integers(0, 99))
def test_batches_of_any_size_and_order_give_the_fit_of_one_batch(cuts, by_class, seed):
    torch.manual_seed(seed)
    y = torch.multinomial(torch.tensor([6.0, 3, 1]), 500, replacement=True)
    x = words(y, features=60, signal=0.2)
    models = [learner(64, dtype="float64") for _ in range(2)]
    for model in models:
        model.learn(x, torch.stack([torch.arange(499), torch.arange(1, 500)]))
    models[0].learn(labels=(torch.arange(500), y))
    order = y.argsort(descending=True) if by_class else torch.randperm(500)
    for nodes in order.tensor_split(sorted(cuts)):
        models[1].learn(labels=(nodes, y[nodes]))
    scores = models[1].scores()[:, models[1].classes.argsort()]
    assert_proportional(scores, models[0].scores(), 1e-8)


def test_a_bulk_load_and_twenty_small_batches_end_within_a_point_of_one_batch():
    y = torch.multinomial(torch.tensor([8.0, 4, 2, 1]), 6000, replacement=True)
    x, bulk, small = blobs(y), torch.arange(1200), torch.arange(1200, 1500).split(15)
    one, *others = (
        accuracy(feed(learner(), x, y, batches), x[1500:], y[1500:])
        for batches in ([slice(1500)], [bulk, *small], [*small, bulk])
    )
    assert one > 0.6 and others == pytest.approx([one, one], abs=0.01)


@pytest.mark.parametrize("first", [1, 2, 5, 300])
@pytest.mark.parametrize("constant", [None, 0.0, 3e4])
def test_an_age_beside_an_income(first, constant):
    x, y = people(2000)
    if constant is not None:
        x[:first, 1], y[:first] = constant, (x[:first, 0] > 45).long()
    model = feed(learner(), x, y, torch.arange(1000).tensor_split([first, 400]))
    assert accuracy(model, x[1000:], y[1000:]) > 0.9


@pytest.mark.parametrize("features", [words, blobs])
def test_units_do_not_change_the_probabilities(features):
    y = torch.randint(3, (700,))
    x = torch.cat([features(y), people(700)[0]], dim=1)
    other = x * 10 ** torch.empty(x.shape[1]).double().uniform_(-12, 12)
    other[:, -3] += 1900 * other[:, -3].max()
    first, second = (
        feed(learner(dtype="float64"), table, y, torch.arange(700).tensor_split([3, 400]))
        for table in (x, other)
    )
    assert first.features.is_sparse == (features is words)
    torch.testing.assert_close(first.predict_proba(), second.predict_proba())


def test_outliers_leave_the_other_rows_alone():
    x, y = people(2000)
    x[5, 0], x[6, 1], x[7, 1], x[500, 2] = 999999, 3e38, -3e38, 1e30
    model = feed(learner(), x, y, torch.arange(1000).split(400))
    assert accuracy(model, x[1000:], y[1000:]) > 0.9
    assert model.predict_proba().isfinite().all()


@pytest.mark.parametrize("form", [torch.clone, SparseRows.of])
def test_scaling_of_each_kind_of_column(form):
    x = torch.zeros(5, 200)
    x[:, 0] = torch.tensor([1, 1, 0, 1, 1])  # an indicator
    x[:, 1] = torch.tensor([0, 0, 0, 200, 800])  # sparse amounts
    x[:, 2] = torch.tensor([0, 6, 8, 10, 16])
    x[:, 3] = 2024
    features = FeatureStore(200, x.dtype, x.device).append(form(x))
    scaler = ColumnScaler(200)
    scaler.reset(features)
    scaler.measure(features, 0)
    expected = [[1, 1, 0, 1, 1], [0, 0, 0, 0.5, 2], [-2, -0.5, 0, 0.5, 2], [0] * 5]
    torch.testing.assert_close(scaler(x)[:, :4].T, torch.tensor(expected))

    later = x[:1].clone()
    later[0, 2:4] = torch.tensor([8 + 4 * (3 + math.e), 2026])
    scaler.measure(features.append(form(later)), 5)
    torch.testing.assert_close(scaler(x)[:, :4].T, torch.tensor(expected))
    torch.testing.assert_close(scaler(later)[0, 2:4], torch.tensor([5.0, 1.0]))


@pytest.mark.parametrize("features", [1, 30])
def test_a_rows_magnitude_is_visible(features):
    y = torch.randint(2, (1500,))
    x = normalize(torch.randn(1500, features)) * (1 + y[:, None])
    model = feed(learner(512), x, y, [slice(1000)])
    assert accuracy(model, x[1000:], y[1000:]) > 0.95


def test_the_ridge_follows_the_marginal_likelihood():
    y = torch.arange(300) % 3
    z = feed(learner(dtype="float64"), blobs(y), y, [slice(None)]).embed()
    targets, (spectrum, vectors) = torch.eye(3).double()[y], torch.linalg.eigh(z @ z.T)
    ridges = torch.logspace(-6, 0, 200).double()
    variances = spectrum + ridges[:, None] * spectrum.sum()
    error = ((vectors.T @ targets).square().sum(1) / variances).sum(1)
    best = ridges[(300 * error.log() + variances.log().sum(1)).argmin()]
    expected = math.sqrt(best * USUAL_RIDGE / 300)
    assert BalancedRidge(sums_of(z, y), None).ridge == pytest.approx(expected, rel=0.1)


def test_noisy_labels_get_a_larger_ridge():
    x, y = people(600)
    noisy = torch.where(torch.rand(600) < 0.3, 1 - y, y)
    clean, loose = (feed(learner(), x, labels, [slice(None)]) for labels in (y, noisy))
    assert loose.strategy.state["ridge"] > 3 * clean.strategy.state["ridge"]


def test_left_out_scores_equal_a_fit_without_the_row():
    y = torch.tensor([0] * 20 + [1] * 8 + [2] * 2)
    z = torch.rand(30, 40).double()
    scores = BalancedRidge(sums_of(z, y), 1e-3).left_out(z, y)
    for row in (0, 25, 29):
        rest = torch.arange(30) != row
        weight = dense_ridge(z[rest], y[rest], 1e-3 * z.square().sum(), share=10)
        torch.testing.assert_close(scores[row], z[row] @ weight)


@pytest.mark.parametrize("gap", [0.0, 1.0, 2.0, 4.0])
@pytest.mark.parametrize("by_class", [False, True])
def test_probabilities_are_calibrated(gap, by_class):
    y = torch.randint(6, (5200,))
    x = blobs(y, gap=gap)
    order = (y[:1200] // 2).argsort(stable=True) if by_class else torch.arange(1200)
    model = feed(learner(), x, y, order.split(300))
    confidence, column = unseen(model, x[1200:]).max(1)
    right = (model.classes[column] == y[1200:]).float()
    for half in confidence.argsort().chunk(2):
        assert float(confidence[half].mean()) == pytest.approx(float(right[half].mean()), abs=0.08)


@pytest.mark.parametrize("nodes", [2, SETTLED])
def test_one_labelled_node_then_one_class_then_another(nodes):
    y = torch.arange(nodes + 1) % 2
    model = learner()
    model.learn(blobs(y, gap=8), None, [7] + [-1] * nodes)
    assert (model.predict() == 7).all() and (model.predict_proba() == 1).all()
    model.learn(labels=([2], [7]))
    assert (model.predict_proba() == 1).all()
    model.learn(labels=([1], [3]))
    assert model.predict([0, 1, 2]).tolist() == [7, 3, 7]


@pytest.mark.parametrize("nodes", [4, SETTLED])
@pytest.mark.parametrize("value", [0.0, 5.0])
def test_rows_that_are_all_alike_get_even_odds(nodes, value):
    model = learner()
    model.learn(torch.full((nodes, 3), value), None, torch.arange(nodes) % 2)
    torch.testing.assert_close(model.predict_proba(), torch.full((nodes, 2), 0.5))


@pytest.mark.parametrize("features", [words, blobs])
def test_predictions_do_not_depend_on_the_query_or_on_slabs(real_device, features, monkeypatch):
    y = torch.randint(3, (600,))
    batch = features(y), torch.randint(600, (2, 900)), y
    whole, sliced = (learner(device=real_device, dtype="float64") for _ in range(2))
    whole.learn(*batch)
    scores = whole.scores()
    for nodes in ([17], [599, 3, 3], []):
        torch.testing.assert_close(whole.scores(nodes), scores[nodes])
    monkeypatch.setattr(random_features, "SLAB", 37 * WIDTH)
    monkeypatch.setattr(random_features, "FIELD_SLAB", 250 * WIDTH)
    sliced.learn(*batch)
    torch.testing.assert_close(sliced.scores(), scores)


def test_sparse_and_dense_rows_agree_also_where_columns_are_folded(monkeypatch):
    monkeypatch.setattr(random_features, "BASE_ROWS", 64)
    y = torch.randint(3, (300,))
    batch = torch.cat([words(y), people(300)[0]], dim=1), torch.randint(300, (2, 600)), y
    sparse, dense = learner(dtype="float64"), learner(dtype="float64")
    sparse.learn(*batch)
    assert sparse.features.is_sparse
    scores = sparse.scores()
    monkeypatch.setattr(FeatureStore, "is_sparse", False)
    dense.learn(*batch)
    assert not dense.features.is_sparse
    torch.testing.assert_close(dense.scores(), scores)


@pytest.mark.parametrize("migrated", [False, True])
def test_columns_a_projections_height_apart_are_alike_only_in_migrated_models(migrated):
    height, y = random_features.BASE_ROWS, np.arange(300) % 2
    x = scipy.sparse.csr_array((np.ones(300), 5 + y * height, np.arange(301)), (300, 2 * height))
    model = learner(32)
    model.learn(x, None, y)
    if migrated:
        model.load_state_dict(upgraded_model({"format": 1}, model.state_dict()))
    assert torch.equal(*model.embed([0, 1])) == migrated


@pytest.mark.parametrize("first", [100, 300])
def test_a_task_that_fails_after_its_rows_were_added_is_rolled_back(monkeypatch, first):
    y = torch.arange(700) // 150
    x = blobs(y)
    x[:first, 0] = 1  # This column gets its scale from the task that fails.
    batches = torch.arange(700).tensor_split([first])
    model = feed(learner(), x, y, batches[:1])
    before = copy.deepcopy(model.state_dict())
    with monkeypatch.context() as patch:
        patch.setattr(BalancedRidge, "left_out", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            feed(model, x, y, batches[1:])
    assert_same_state(model.state_dict(), before)
    expected = feed(learner(), x, y, batches).state_dict()
    assert_same_state(feed(model, x, y, batches[1:]).state_dict(), expected)


def test_a_width_that_cannot_fit_is_refused():
    with pytest.raises(InputError, match="width=1000000 would take"):
        learner(10**6).learn(*people(10)[:1], None, torch.arange(10) % 2)


@pytest.mark.parametrize("width", [1, 128, 300])
def test_the_factor_of_panels_is_torchs(real_device, width):
    z, right = torch.randn(50, width).double(), torch.randn(width, 3).double()
    panels = zero_panels(width, torch.device(real_device))
    add_product(panels, z.to(real_device), z.to(real_device))
    factor, gram = Cholesky(panels, 0.5, z.dtype), z.T @ z + 0.5 * torch.eye(width)
    solved = factor.solve_white(factor.whiten(right.to(real_device)))
    torch.testing.assert_close(solved.cpu(), torch.linalg.solve(gram, right))
    torch.testing.assert_close(factor.diagonal.cpu(), torch.linalg.cholesky(gram).diagonal())
    assert not factor.failed and Cholesky(panels, -100, z.dtype).failed


def test_a_million_sparse_columns_are_never_made_dense(monkeypatch):
    monkeypatch.delattr(FeatureStore, "dense")
    y = np.arange(300) % 2
    columns = np.stack([y * 500_000, np.arange(300) * 3001 + 1], axis=1).ravel()
    x = scipy.sparse.csr_array((np.ones(600), columns, np.arange(0, 601, 2)), (300, 10**6))
    model = learner(64)
    model.learn(x, None, np.where(np.arange(300) < 200, y, -1))
    assert (model.predict().numpy() == y).mean() > 0.95
    assert len(model.model.projection()) == random_features.BASE_ROWS + 1


def test_a_few_nodes_cost_their_receptive_field(monkeypatch):
    y = torch.randint(3, (400,))
    model = learner()
    model.learn(blobs(y), torch.stack([torch.arange(399), torch.arange(1, 400)]), y)
    read, dense = [], FeatureStore.dense
    monkeypatch.setattr(
        FeatureStore, "dense", lambda self, n: read.extend(n.tolist()) or dense(self, n)
    )
    model.predict([100])
    assert sorted(read) == [98, 99, 100, 101, 102]


def test_later_nodes_and_labels_leave_the_old_hidden_rows_alone():
    x, y = people(700)
    x[:300, 2] = 0.5
    model = feed(learner(), x, y, [slice(300)])
    before = model.embed()
    model.learn(x[300:] * 3, None, y[300:] + 2)
    torch.testing.assert_close(model.embed()[:300], before)


@pytest.mark.parametrize("first", [10, 300])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_saved_state_goes_on_with_the_same_bits(real_device, tmp_path, first, dtype):
    y = torch.randint(4, (600,))
    x, edges = torch.cat([words(y), people(600)[0]], dim=1), torch.randint(first, (2, 400))
    kept, loaded = (learner(device=real_device, dtype=dtype) for _ in range(2))
    kept.learn(x[:first], edges, y[:first])
    save_tree(tmp_path / "state", kept.state_dict())
    loaded.learn(x[:first], edges)
    loaded.load_state_dict(load_tree(tmp_path / "state"))
    assert torch.equal(loaded.scores(), kept.scores())
    for model in (kept, loaded):
        model.learn(x[first:], torch.tensor([[0], [599]]), y[first:])
    assert torch.equal(loaded.scores(), kept.scores())


def test_the_state_is_half_a_gram_matrix_and_holds_no_node(tmp_path):
    y = torch.arange(SETTLED) % 2
    x = words(y, features=3000)
    model = feed(Learner("analytic", device="cpu"), x, y, [slice(100)])
    assert model.stored_bytes < 100 * 3000 * 4 + 10_000
    feed(model, x, y, [slice(100, None)])
    assert model.strategy.memory is None
    save_tree(tmp_path / "state", model.state_dict())
    assert (tmp_path / "state").stat().st_size < 0.54 * 2048**2 * 8


def test_the_projection_is_standard_normal_and_never_changes():
    p = normal_matrix(12345, 100, 300)
    assert abs(p.mean()) < 0.02 and abs(p.std() - 1) < 0.02
    # Saved states hold only the seed.
    digest = hashlib.sha256((p * 256).numpy().astype("<i2").tobytes()).hexdigest()
    assert digest[:16] == "17656c60688d773d"


@pytest.mark.parametrize("setting", [{"width": 0}, {"hops": -1}, {"ridge": 0.0}, {"width": 1.5}])
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Analytic(**setting)


def test_without_hops_the_edges_do_not_matter():
    x, y = people(100)
    joined, apart = learner(hops=0), learner(hops=0)
    joined.learn(x, torch.randint(100, (2, 300)), y)
    apart.learn(x, None, y)
    assert torch.equal(joined.scores(), apart.scores())


def test_cora_as_three_batches_of_new_classes(data_root):
    model, hidden = Learner("analytic", device="cpu"), []
    for arrival in cut_tasks(load_dataset(data_root / "cora"), Protocol(), 0):
        model.learn(arrival.x, arrival.edge_index, labels=tuple(arrival.train), ids="global")
        hidden.append(arrival.val)
    assert len(hidden) == 3
    assert torch.cat([model.predict(nodes) == y for nodes, y in hidden]).float().mean() > 0.8
