"""mmd_test's statistics against float64, and what its p-values promise."""

import math
import runpy
from itertools import combinations
from pathlib import Path

import pytest
import torch
from scipy import stats
from step_checks import assert_same_bits_on_any_threads

from cgl_ext import mmd2, mmd_test
from cgl_ext.ops.mmd_test import split_statistics
from cgl_ext.reference import mmd_test as reference

ALPHAS = [1.0, 0.1]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def drawn_splits(x, y, splits, kernel="gaussian"):
    """The kernel's statistics, and its splits as bool [splits, rows of x and then of y]."""
    found = split_statistics(x, y, splits, 7, ALPHAS, None, kernel == "laplacian")
    statistics, words, order = (part.cpu() for part in found)
    at_positions = (words.T[:, :, None] >> torch.arange(32) & 1).flatten(1)[:, : len(order)]
    return statistics, at_positions[:, order.argsort()].bool()


@pytest.mark.parametrize(
    ("n", "m", "width", "splits", "kernel", "dtype"),
    [
        (1, 1, 1, 2, "gaussian", torch.float32),
        (120, 83, 19, 37, "laplacian", torch.float32),
        (3, 30, 140, 270, "gaussian", torch.float32),
        (97, 2, 3, 9, "gaussian", torch.float32),
        (40, 61, 5, 20, "laplacian", torch.float64),
    ],
)
def test_every_split_has_its_statistic(device, monkeypatch, n, m, width, splits, kernel, dtype):
    monkeypatch.setenv("CGL_EMULATED_MULTIPROCESSORS", "2")
    z = torch.randn(n + m, width, dtype=dtype) / width**0.5 + 50
    z[-1] = z[0] + 1e-4
    statistics, in_first = drawn_splits(*z.to(device).split([n, m]), splits, kernel)
    assert (in_first.sum(1) == n).all() and in_first[0, :n].all()
    expected = reference.split_statistics(z.double(), in_first, ALPHAS, kernel)
    tolerance = 1e-12 if dtype == torch.float64 else 2e-6
    torch.testing.assert_close(statistics, expected, rtol=0, atol=tolerance)


def test_every_split_is_equally_likely():
    _, in_first = drawn_splits(torch.randn(2, 1), torch.randn(4, 1), 3000)
    counts = in_first[1:].unique(dim=0, return_counts=True)[1]
    assert len(counts) == math.comb(6, 2) and stats.chisquare(counts).pvalue > 0.01


def test_a_seed_gives_one_p_value_on_every_backend(device):
    x, y = torch.randn(50, 3).split([20, 30])
    before = torch.get_rng_state()
    statistic, p_value = mmd_test(x.to(device), y.to(device), 99, generator=seeded())
    assert torch.equal(torch.get_rng_state(), before)
    assert statistic == pytest.approx(
        float(mmd2(x.double(), y.double(), alphas="median")), abs=2e-6
    )
    assert p_value == mmd_test(x.double(), y.double(), 99, generator=seeded()).p_value
    assert 0.05 < p_value < 1


@pytest.mark.parametrize("permutations", [3000, 9000])
def test_the_p_value_approaches_that_of_all_splits(permutations):
    z = torch.randn(8, 2) + 0.7 * (torch.arange(8) < 4)[:, None]
    every = torch.tensor(
        [[row in taken for row in range(8)] for taken in combinations(range(8), 4)]
    )
    statistics = reference.split_statistics(z.double(), every, ALPHAS, "gaussian")
    exact = float((statistics >= statistics[0] - 1e-12).double().mean())
    found = mmd_test(z[:4], z[4:], permutations, alphas=ALPHAS).p_value
    assert found == pytest.approx(exact, abs=3 * (exact * (1 - exact) / permutations) ** 0.5)


@pytest.mark.parametrize(("n", "m", "width"), [(20, 20, 2), (5, 60, 100)])
def test_p_values_are_uniform_without_drift(n, m, width):
    samples = torch.randn(300, n + m, width).exp()
    ranks = torch.tensor([round(20 * mmd_test(z[:n], z[n:], 19).p_value) for z in samples])
    assert stats.chisquare(ranks.bincount(minlength=21)[1:]).pvalue > 0.01


@pytest.mark.parametrize("drift", [lambda y: y + 0.3, lambda y: 1.4 * y], ids=["mean", "spread"])
def test_drift_is_found(real_device, drift):
    x, y = torch.randn(2, 150, 8, device=real_device)
    assert mmd_test(x, drift(y), 99).p_value == 0.01


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
def test_rescaling_the_data_moves_nothing(kernel):
    x, y = torch.randn(300, 6).split([100, 200])
    results = [
        mmd_test(factor * x, factor * y, 200, kernel=kernel, generator=seeded())
        for factor in (1, 1e-30, 0.37, 1e5, 1e30)
    ]
    assert len({result.p_value for result in results}) == 1 and 0.02 < results[0].p_value < 0.98
    assert [r.statistic for r in results] == pytest.approx([results[0].statistic] * 5, rel=1e-4)


@pytest.mark.parametrize("values", [1, 3], ids=["constant", "three values"])
def test_rounding_breaks_no_tie(device, values):
    # Both samples hold the values in the same shares, so no split has a smaller statistic.
    x, y = ((torch.arange(size, device=device) % values)[:, None] + 0.1 for size in (21, 48))
    assert mmd_test(x, y, 60).p_value == 1


def test_same_bits_on_every_run_and_thread_count(real_device):
    x, y = torch.randn(300, 20, device=real_device).split([100, 200])
    assert_same_bits_on_any_threads(lambda: drawn_splits(x, y, 40))


def test_the_example_finds_a_new_class_in_real_embeddings(data_root):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/drift.py"))
    p_values = example["main"](str(data_root / "cora"))
    assert p_values[0] > 0.05 and p_values[0.4] < 0.01
