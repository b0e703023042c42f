"""The forms in which a learner takes features, and where its results go."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from streams import batches, small_learner

from cgl_ext import InputError, Learner
from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.learner.encoding import BUCKETS, Encoding

RINGS = [[*range(20)], [*range(1, 10), 0, *range(11, 20), 10]]
TRUTH = torch.arange(20) // 10
SHOWN = TRUTH.where(torch.arange(20) % 5 < 4, -1)


@pytest.mark.parametrize("strategy", ["stacked", "analytic", "ergnn"])
def test_large_values_keep_their_small_differences(strategy, tmp_path):
    x = 1_700_000_000 + 3 * TRUTH[:, None].numpy() + np.linspace(0, 1, 20)[::-1, None]
    learner = small_learner(strategy, epochs=60, lr=0.02)
    learner.learn(x, None, SHOWN)
    learner.save(tmp_path)
    learner = Learner.load(tmp_path, device="cpu")
    learner.learn(x[[0, 19]])
    assert learner.predict().tolist() == [*TRUTH.tolist(), 0, 1]


def test_removed_nodes_do_not_distort_the_columns_after_a_refit():
    learner = Learner(device="cpu")
    learner.learn(1_700_000_000 + 3 * TRUTH.repeat(3)[:, None], None, SHOWN.repeat(3))
    learner.remove(range(40))
    learner.refit("analytic")
    assert learner.predict().tolist() == [-1] * 40 + TRUTH.tolist()


def test_an_early_batch_of_other_magnitudes_costs_no_digits():
    learner = Learner(device="cpu")
    learner.learn([[9_999_999_999.5]], None, [-1])
    learner.learn(1e-3 * TRUTH[:, None].double(), None, SHOWN)
    assert torch.equal(learner.predict()[1:], TRUTH)


@pytest.mark.parametrize("strategy", ["stacked", "analytic", "ergnn"])
def test_nodes_need_no_features(strategy, tmp_path):
    learner = small_learner(strategy)
    learner.learn(torch.empty(20, 0), RINGS, SHOWN)
    learner.save(tmp_path)
    assert torch.equal(Learner.load(tmp_path, device="cpu").scores(), learner.scores())
    assert strategy != "stacked" or torch.equal(learner.predict(), TRUTH)


def test_an_array_may_have_gaps_under_stacked_and_a_refit_fills_them():
    learner = Learner(device="cpu")
    learner.learn(torch.stack([TRUTH, TRUTH.where(SHOWN >= 0, torch.nan)], 1), None, SHOWN)
    learner.refit("analytic")
    assert learner.scores().isfinite().all()


def test_a_dataframe_is_matched_by_name():
    learner = Learner(device="cpu")
    learner.learn(pd.DataFrame({"a": TRUTH, "b": 1 - TRUTH}), None, SHOWN)
    assert learner.predict(learner.learn(pd.DataFrame({"b": [1, 0], "a": [0, 1]}))).tolist() == [
        0,
        1,
    ]
    for frame, message in [
        ({"a": [1]}, "lacks the column 'b'"),
        ({"a": [1], "b": [1], "c": [1]}, "the column 'c'"),
        ({"a": [1], "b": ["text"]}, "learn_files"),
    ]:
        with pytest.raises(InputError, match=message):
            learner.learn(pd.DataFrame(frame))


def check_data(kind):
    learner = Learner(device="cpu")
    edges = torch.tensor(RINGS)
    learner.learn(kind(edge_index=edges, y=TRUTH, train_mask=SHOWN >= 0, num_nodes=20))
    learner.learn(kind(edge_index=edges, y=SHOWN, num_nodes=20))
    assert [batch["labels"] for batch in learner.batches] == [16, 16]
    assert torch.equal(learner.predict(), TRUTH.repeat(2))
    masks = torch.ones(20, 3, dtype=torch.bool)
    with pytest.raises(InputError, match="several splits"):
        learner.learn(kind(edge_index=edges, y=TRUTH, train_mask=masks, num_nodes=20))


def test_a_data_object_numbers_its_own_edges_and_hides_its_test_labels():
    check_data(SimpleNamespace)


def test_pygs_own_data_is_such_an_object(pyg):
    check_data(pyg.data.Data)


@pytest.mark.parametrize("strategy", ["stacked", "ergnn"])
def test_results_go_where_the_first_x_was_and_to_the_cpu_after_load(gpu, strategy, tmp_path):
    def devices(learner):
        results = learner.predict(), learner.predict_proba([0]), learner.embed([0]), learner.classes
        return {result.device for result in (*results, learner.learn(x[:1].to(gpu)))}

    x, edges, y = batches()[0]
    for home in (torch.device("cpu"), gpu):
        learner = small_learner(strategy, device=gpu)
        learner.learn(x.to(home), edges, y)
        assert devices(learner) == {home}
    learner.save(tmp_path)
    assert devices(Learner.load(tmp_path, device=gpu)) == {torch.device("cpu")}


def test_a_network_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"1,000,000 hidden units .* would take [\d,.]+ GB"):
        Learner("bare", hidden=10**6, layers=3).learn(*batches()[0])


@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 2 * BUCKETS]))
def test_sparse_and_dense_rows_are_encoded_alike(seed, scaled, hashed):
    random = torch.Generator().manual_seed(seed)
    x = torch.randn(30, 5, generator=random, dtype=torch.float64)
    x = (x + torch.tensor([1e9, 5, 0, 0, 0])) * (torch.rand(30, 5, generator=random) < 0.7)
    x[:3, 1] = torch.nan
    words = torch.zeros(30, hashed, dtype=torch.float64)
    words[:5, 7::BUCKETS] = 1
    whole = torch.cat([x, words], 1)

    def encoded(chunk, hashed):
        store = FeatureStore(chunk.shape[1], torch.float64, torch.device("cpu"), (chunk,))
        encoding = Encoding.fit(store, hashed, neutral=False, scaled=scaled)
        return encoding.encode(store, torch.float32, measure=True)[0].dense(torch.arange(30))

    rows, numbers = encoded(SparseRows.of(whole), hashed), encoded(x, 0)
    torch.testing.assert_close(rows[:, :6], numbers)
    assert numbers.isfinite().all() and numbers[:, 5].tolist() == [1] * 3 + [0] * 27
    assert rows[:, 6:].nonzero().tolist() == [[row, 7] for row in range(5) if hashed]
