"""radius_count against float64 distances, and what coverage_select promises."""

import math

import pytest
import torch
from hypothesis import given, settings, strategies as st
from step_checks import assert_same_bits_on_any_threads, both_dtypes

from cgl_ext import coverage_select, radius_count
from cgl_ext.features import SparseRows
from cgl_ext.reference import coverage as reference


def assert_exact(x, labels, radius, device):
    counts = radius_count(x.to(device), labels.to(device), radius)
    assert counts.dtype == torch.int64
    assert torch.equal(counts.cpu(), reference.radius_count(x, labels, radius))
    return counts


def between_distances(x, share=0.2):
    """A radius in the middle of a gap between two pairs' distances."""
    distances = torch.pdist(x.double()).unique()
    at = int(share * len(distances))
    return float(distances[at : at + 2].mean())


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@both_dtypes
@pytest.mark.parametrize(
    ("rows", "width", "classes"), [(5, 1, 2), (300, 7, 5), (100, 161, 2), (130, 20, 100)]
)
def test_dense_rows(device, dtype, rows, width, classes):
    x = torch.randn(rows, width, dtype=dtype)
    labels = (torch.randperm(rows) % classes - 1) * 10**12
    assert assert_exact(x, labels, between_distances(x), device).any()


def test_more_than_one_band_of_tiles(device):
    x, labels = torch.randn(1100, 3), (torch.arange(1100) > 1060).long()
    assert assert_exact(x, labels, 1.0, device).any()


@both_dtypes
@pytest.mark.parametrize("binary", [True, False])
def test_sparse_rows(device, dtype, binary):
    x = (torch.rand(60, 401) < 0.02).to(dtype) * (1 if binary else torch.randn(60, 401))
    x[3], x[:, -1] = 0, torch.arange(60) % 2
    assert assert_exact(x, torch.randint(3, (60,)), between_distances(x, 0.4), device).any()


@both_dtypes
@pytest.mark.parametrize("density", [0, 0.02, 0.6])
def test_the_sparse_type_gives_what_its_dense_rows_give(real_device, dtype, density):
    x = (torch.randn(70, 300, dtype=dtype) * (torch.rand(70, 300) < density)).to(real_device)
    rows, labels = SparseRows.of(x), torch.randint(3, (70,)).to(real_device)
    radius = 1e-3 + (500 * density) ** 0.5
    assert torch.equal(radius_count(rows, labels, radius), radius_count(x, labels, radius))
    assert torch.equal(
        *(coverage_select(form, labels, 4, generator=seeded(0)) for form in (rows, x))
    )


def test_sparse_rows_whose_norms_dwarf_the_radius():
    x = torch.zeros(40, 400, dtype=torch.float64)
    x[:, 7], x[:, 300] = 1e9, torch.arange(40) % 4
    x[torch.arange(40), 10 + torch.arange(40)] = 0.1
    labels = torch.arange(40) % 3
    expected = reference.radius_count(x, labels, 1.5)
    assert expected.any() and torch.equal(radius_count(SparseRows.of(x), labels, 1.5), expected)


@pytest.mark.parametrize("shape", ["level", "one peak", "one heavy stretch"])
def test_the_largest_products_that_16_bit_rows_can_have(device, shape):
    # Rows that point along one line, either way, bring the integer sums to their bound.
    line = torch.ones(600)
    line[
        {"level": slice(0), "one peak": slice(5, 6), "one heavy stretch": slice(256, 512)}[shape]
    ] = 1e3
    x = torch.linspace(-1, 1, 24)[:, None] * line
    assert assert_exact(x, torch.arange(24) % 2, 0.35 * float(line.norm()), device).any()


def test_dense_rows_that_a_sample_takes_for_sparse(real_device):
    x = torch.randn(256, 200) * (torch.arange(256) % 4 > 0)[:, None]
    assert_exact(x, torch.arange(256) // 64, 19.5, real_device)


@pytest.mark.parametrize("density", [0.02, 0.5])
def test_pairs_at_exactly_the_radius_are_outside(device, density):
    x, labels = (torch.rand(40, 200) < density).float(), torch.randint(2, (40,))
    squared = (x[:, None] - x).square().sum(2)
    for limit in squared.flatten().quantile(torch.tensor([0.3, 0.6]), interpolation="lower"):
        expected = ((squared < limit) & (labels[:, None] != labels)).sum(1)
        counts = radius_count(x.to(device), labels.to(device), math.sqrt(limit))
        assert torch.equal(counts.cpu(), expected)


@both_dtypes
def test_pairs_that_float32_cannot_tell_from_the_radius(device, dtype):
    # Each row has one partner, two millionths inside or outside the radius, far from the centre.
    first = torch.randn(30, 40, dtype=torch.float64).mul(4).round()
    second = first.clone()
    first[:, 0], second[:, 0] = 0, 1 + 2e-6 * (-1) ** torch.arange(30)
    x, labels = torch.cat([first, second]).to(dtype), torch.arange(60) // 30
    assert assert_exact(x, labels, 1.0, device).tolist() == [0, 1] * 30


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        (torch.float32, 1, 1e5),
        (torch.float32, 1e-36, 0),
        (torch.float32, 1e37, 0),
        (torch.float64, 1, 1e12),
        (torch.float64, 1e-100, 0),
        (torch.float64, 1e100, 0),
    ],
)
def test_any_scale_and_offset(device, dtype, scale, offset):
    x = torch.randn(30, 6, dtype=dtype) * scale + offset
    assert assert_exact(x, torch.randint(3, (30,)), between_distances(x), device).any()


@pytest.mark.parametrize("radius", [0, 1e-200, 1e-20, 1e30, math.inf])
def test_extreme_radii(device, radius):
    x = torch.randn(10, 4).repeat(2, 1)
    assert_exact(x, torch.arange(20) // 10, radius, device)


@pytest.mark.parametrize(("rows", "width", "classes"), [(0, 3, 1), (1, 3, 1), (9, 3, 1), (9, 0, 2)])
def test_empty_inputs_and_one_class(device, rows, width, classes):
    x, labels = torch.randn(rows, width), torch.arange(rows) % classes
    assert_exact(x, labels, 5.0, device)
    assert len(coverage_select(x.to(device), labels.to(device), 2)) == min(rows, 2 * classes)


@settings(max_examples=8)
@given(rows=st.integers(3, 150), width=st.integers(1, 40), density=st.sampled_from([0.05, 1]))
def test_random_rows(device, rows, width, density):
    torch.manual_seed(rows * width)
    x = torch.randn(rows, width) * (torch.rand(rows, width) < density)
    assert_exact(x, torch.randint(1 + rows % 7, (rows,)), 0.9 * (density * width) ** 0.5, device)


@pytest.mark.parametrize("density", [0.01, 1])
def test_large_tiles_on_any_thread_count(real_device, density):
    # Whole numbers make a plain product exact, and so a quick oracle.
    x = torch.randint(1, 4, (1500, 200)) * (torch.rand(1500, 200) < density).float()
    labels, norms = torch.randint(4, (1500,)), x.square().sum(1)
    squared = norms[:, None] + norms - 2 * x @ x.T
    limit = float(squared[0].median()) + 0.5
    expected = ((squared < limit) & (labels[:, None] != labels)).sum(1)
    inputs = x.to(real_device), labels.to(real_device), math.sqrt(limit)
    assert torch.equal(radius_count(*inputs).cpu(), expected)
    assert_same_bits_on_any_threads(lambda: radius_count(*inputs))


@pytest.mark.parametrize("budget", [0, 3, 10**30])
def test_selection_takes_each_class_lowest_counts(device, budget):
    x, labels = torch.randn(60, 3), torch.tensor([7] * 2 + [-1, 40] * 29)
    expected = reference.coverage_select(x, labels, budget, radius=1.0, generator=seeded(1))
    rows = coverage_select(x.to(device), labels.to(device), budget, radius=1.0, generator=seeded(1))
    assert torch.equal(rows.cpu(), expected)


def test_ties_follow_the_generator_and_leave_the_global_one_alone(real_device):
    x, labels = torch.eye(50, device=real_device), torch.arange(50, device=real_device) % 2
    before = torch.get_rng_state()
    picks = [coverage_select(x, labels, 5, generator=seeded(seed)).tolist() for seed in (0, 0, 1)]
    assert picks[0] == picks[1] != picks[2]
    assert torch.equal(torch.get_rng_state(), before)


def test_default_radius_holds_a_tenth_of_the_pairs_between_classes(device, monkeypatch):
    labels = torch.tensor([0] * 150 + [1] * 40 + [2] * 10)[torch.randperm(200)]
    x = torch.randn(200, 4) + torch.tensor([0, 4, 1.0])[labels, None]
    radii = []
    monkeypatch.setattr("cgl_ext.ops.coverage._checked_radius", lambda r: radii.append(r) or r)
    coverage_select(x.to(device), labels.to(device), 3)
    share = reference.radius_count(x, labels, *radii).sum() / (labels[:, None] != labels).sum()
    assert share == pytest.approx(0.1, abs=0.015)
