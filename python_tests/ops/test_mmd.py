"""mmd2's value and gradients against float64, on the inputs that break a plain matrix product."""

import math

import pytest
import torch
from hypothesis import given, settings, strategies as st
from step_checks import assert_same_bits_on_any_threads, both_dtypes

from cgl_ext import mmd2
from cgl_ext.ops.mmd import mmd2_sum
from cgl_ext.reference import mmd as reference

both_kernels = pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])


def evaluate(function, x, y, **options):
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
    value = function(x, y, **options)
    return value.detach(), torch.cat(torch.autograd.grad(value, (x, y)))


def assert_accurate(x, y, device, kernel, alphas=(1.0, 0.1, 0.01), unbiased=False):
    """The documented tolerances, and a millionth of them for float64."""
    options = {"alphas": alphas, "kernel": kernel, "unbiased": unbiased}
    value, gradient = evaluate(mmd2, x.to(device), y.to(device), **options)
    true_value, true_gradient = evaluate(reference.mmd2, x.double(), y.double(), **options)
    alphas = reference.median_alphas(x, y, kernel) if alphas == "median" else alphas

    def cross_term(x, y):
        return 2 * reference.kernel_matrix(x, y, alphas, kernel).mean()

    cross = evaluate(cross_term, x.double(), y.double())[1]
    scale = 1e-6 if x.dtype == torch.float64 else 1
    assert value.dtype == x.dtype and (unbiased or value >= 0)
    assert (value.cpu() - true_value).abs() <= scale * (1e-5 + 1e-4 * true_value.abs())
    allowed = 1e-3 * true_gradient.norm() + 1e-5 * cross.norm()
    assert (gradient.cpu() - true_gradient).norm() <= scale * allowed


def test_two_points_by_hand(device):
    x, y = torch.tensor([[0.0, 0.0]], device=device), torch.tensor([[3.0, 4.0]], device=device)
    for function in (mmd2, reference.mmd2):
        value, gradient = evaluate(function, x, y, alphas=[0.1], kernel="laplacian")
        assert float(value) == pytest.approx(2 - 2 * math.exp(-0.5), rel=1e-6)
        assert gradient[1].tolist() == pytest.approx([c * math.exp(-0.5) for c in (0.12, 0.16)])
        assert float(function(x, y, alphas=[0.1])) == pytest.approx(2 - 2 * math.exp(-2.5))


@both_dtypes
@pytest.mark.parametrize(
    ("n", "m", "width", "kernel"),
    [(1, 1, 1, "gaussian"), (50, 45, 67, "laplacian"), (3, 20, 300, "gaussian")],
)
def test_odd_shapes(device, dtype, n, m, width, kernel):
    x, y = (torch.randn(n + m, width, dtype=dtype) / width**0.5).split([n, m])
    assert_accurate(x, y + 0.1, device, kernel)


def test_several_large_tiles_and_slices(device, monkeypatch):
    monkeypatch.setenv("CGL_EMULATED_MULTIPROCESSORS", "2")
    x, y = (torch.randn(270, 130) / 10).split([200, 70])
    y[:20] = x[120:140] * (1 + torch.logspace(-7, -1, 20)[:, None])
    assert_accurate(x, y, device, "laplacian")


@pytest.mark.parametrize("points", [129, 200, 321, 900, 4300])
def test_every_size_of_block_meets_each_pair_once(real_device, points):
    # Points on a grid of whole numbers repeat their distances, which gives an oracle at any size.
    z = torch.arange(points, dtype=torch.float64)
    weights = torch.where(z < 100, 1 / 100, -1 / (points - 100)).double()
    gaps = torch.arange(1 - points, points, dtype=torch.float64)

    def convolved(terms):
        return torch.fft.irfft(
            torch.fft.rfft(terms, 4 * points) * torch.fft.rfft(weights, 4 * points)
        )[points - 1 : 2 * points - 1]

    terms = torch.exp(-0.001 * gaps.abs())
    x, y = z.float().to(real_device)[:, None].split([100, points - 100])
    value, gradient = evaluate(mmd2, x, y, alphas=[0.001], kernel="laplacian")
    assert float(value) == pytest.approx(float(weights @ convolved(terms)), abs=1e-6)
    expected = -0.002 * weights * convolved(terms * gaps.sign())
    assert (gradient.cpu()[:, 0] - expected).norm() <= 1e-4 * expected.norm()


def hidden_states(noise):
    centres = 3 * torch.randn(3, 24)
    x = (centres.repeat(12, 1) + 0.01 * torch.randn(36, 24)).relu()
    return x, x * (1 + noise * torch.randn_like(x))


def partly_equal():
    x, y = hidden_states(1e-3)
    y[::3] = x[::3]
    return x, y


def one_near_pair_late_in_a_tile():
    x, y = torch.randn(150, 16).split([100, 50])
    y[40] = x[58] + 1e-6
    return x, y


def twins(noise):
    """Rows that lie well apart, each with one close partner, as before and after a graph grows."""
    x = torch.randn(40, 24).relu() / 4
    return x, x * (1 + noise * torch.randn_like(x))


def clusters_between_near_and_tight():
    x = torch.randn(2, 24).repeat(40, 1) / 4 + 0.015 * torch.randn(80, 24)
    return x, x + 1e-4 * torch.randn_like(x)


HARD = {
    "near twins": lambda: twins(0.1),
    "tight twins": lambda: twins(1e-4),
    "near clusters": clusters_between_near_and_tight,
    "far from the origin": lambda: (torch.randn(70, 20) + 1e4).split(35),
    "far clusters": lambda: (torch.randn(70, 8) + 1e3 * torch.randn(2, 8).repeat(35, 1)).split(35),
    "identical and spread": lambda: [6 * torch.randn(40, 64)] * 2,
    "shuffled copy": lambda: (x := torch.randn(40, 9), x[torch.randperm(40)]),
    "last bit apart": lambda: (x := torch.randn(40, 9), torch.nextafter(x, x + 1)),
    "nearly equal": lambda: hidden_states(1e-5),
    "partly equal": partly_equal,
    "repeated rows": lambda: torch.randn(4, 5)[torch.randint(4, (70,))].split([30, 40]),
    "one near pair": one_near_pair_late_in_a_tile,
    "tiny": lambda: (1e-12 * torch.randn(40, 9)).split(20),
    "outlier among few": lambda: torch.cat([torch.full((1, 9), 1e25), torch.randn(9, 9)]).split(5),
    "outlier": lambda: torch.cat([torch.full((1, 9), 1e25), torch.randn(39, 9)]).split(20),
}


@both_kernels
@pytest.mark.parametrize("case", HARD)
def test_hard_inputs(device, case, kernel):
    assert_accurate(*HARD[case](), device, kernel)


@settings(max_examples=10)
@given(
    sizes=st.tuples(st.integers(1, 70), st.integers(1, 70), st.integers(1, 40)),
    exponents=st.tuples(st.integers(-4, 0), st.integers(-1, 3)),
    alphas=st.lists(st.floats(1e-3, 0.5), min_size=1, max_size=5),
    kernel=st.sampled_from(["gaussian", "laplacian"]),
    unbiased=st.booleans(),
)
def test_random_clusters(device, sizes, exponents, alphas, kernel, unbiased):
    (n, m, width), (spread, offset) = sizes, exponents
    torch.manual_seed(sum(sizes))
    z = torch.randn(4, width)[torch.randint(4, (n + m,))] + 10**spread * torch.randn(n + m, width)
    x, y = (z / width**0.5 + 10**offset).split([n, m])
    assert_accurate(x, y, device, kernel, alphas, unbiased and min(n, m) > 1)


@pytest.mark.parametrize("case", ["shuffled copy", "repeated rows", "partly equal"])
def test_the_unbiased_estimate_counts_equal_rows_as_pairs(device, case):
    assert_accurate(*HARD[case](), device, "laplacian", unbiased=True)


def test_the_unbiased_estimate_averages_zero_without_drift():
    samples = torch.randn(300, 15, 2)
    plain, fair = (
        torch.stack([mmd2(z[:5], z[5:], unbiased=unbiased) for z in samples])
        for unbiased in (False, True)
    )
    assert fair.min() < 0 and fair.mean().abs() < 3 * fair.std() / 300**0.5 < plain.mean() / 5


@both_kernels
@pytest.mark.parametrize(("rows", "repeats"), [(12, 3), (150, 1)])
def test_median_alphas(device, kernel, rows, repeats):
    x, y = (100 * torch.randn(rows, 5)).repeat(repeats, 1).tensor_split([10])
    assert_accurate(x, y, device, kernel, "median")


@both_kernels
@pytest.mark.parametrize("factor", [1e-30, 3.7, 1e30])
def test_median_alphas_suit_any_scale(real_device, kernel, factor):
    x, y = torch.randn(50, 4, device=real_device).split([20, 30])
    value, gradient = evaluate(mmd2, factor * x, factor * y, alphas="median", kernel=kernel)
    expected = evaluate(mmd2, x, y, alphas="median", kernel=kernel)
    torch.testing.assert_close((value, factor * gradient), expected, rtol=1e-4, atol=1e-6)


def test_median_alphas_where_the_sampled_rows_are_equal(real_device):
    x, y = torch.zeros(2, 256, 3, device=real_device)
    assert mmd2(x, y, alphas="median") == 0
    y[1::4] = 1e-4
    assert float(mmd2(x, y, alphas="median")) == pytest.approx(
        sum(2 * (1 - math.exp(-alpha)) for alpha in (0.5, 1, 2)) / 16, rel=1e-4
    )


@pytest.mark.parametrize("sizes", [(3, 4), (30, 30, 7, 2), (10, 125, 70)])
def test_a_weighted_sum_equals_its_terms(device, sizes):
    z, weights = torch.randn(sum(sizes), 9) / 3, [0.5, 2.0, 0.1][: len(sizes) - 1]
    z[sizes[0] :][:3] = z[:3] + torch.tensor([[0], [1e-5], [0.02]])
    ours, exact = z.to(device, copy=True).requires_grad_(), z.double().requires_grad_()
    value = mmd2_sum(ours, sizes, weights, kernel="laplacian")
    first, *others = exact.split(sizes)
    terms = zip(weights, others, strict=True)
    expected = sum(weight * reference.mmd2(first, y, kernel="laplacian") for weight, y in terms)
    torch.autograd.backward([3 * value, 3 * expected])
    assert value.item() == pytest.approx(expected.item(), abs=1e-5)
    assert (ours.grad.cpu() - exact.grad).norm() <= 1e-4 * exact.grad.norm()
    torch.testing.assert_close(mmd2_sum(ours.detach(), sizes, weights, kernel="laplacian"), value)


@both_kernels
def test_gradcheck(real_device, kernel):
    inputs = [torch.randn(n, 3).double().to(real_device).requires_grad_() for n in (4, 5)]
    assert torch.autograd.gradcheck(lambda x, y: mmd2(x, y, kernel=kernel), inputs)


@pytest.mark.parametrize("side", [None, 0, 1])
def test_asking_for_fewer_gradients_changes_nothing_else(device, side):
    x = torch.randn(70, 5, device=device)
    inputs = [x, torch.cat([x[:40], x[40:] + 1])]
    value, gradient = evaluate(mmd2, *inputs)
    if side is not None:
        inputs[side].requires_grad_()
    partial = mmd2(*inputs)
    torch.testing.assert_close(partial, value)
    if side is not None:
        partial.backward()
        torch.testing.assert_close(
            inputs[side].grad, gradient.split(70)[side], rtol=1e-4, atol=1e-8
        )


@pytest.mark.parametrize(("n", "m", "width"), [(0, 3, 2), (3, 0, 2), (0, 0, 2), (3, 4, 0)])
def test_empty_inputs_give_zero(device, n, m, width):
    x, y = torch.randn(n + m, width, device=device).split([n, m])
    value, gradient = evaluate(mmd2, x, y)
    assert value <= 1e-6
    assert gradient.shape == (n + m, width) and not gradient.any()


@both_dtypes
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_what_is_not_finite_gives_nan(device, dtype, bad):
    x = torch.randn(40, 3, dtype=dtype, device=device)
    x[17, 1] = bad
    for y in (torch.randn_like(x), x):
        value, gradient = evaluate(mmd2, x, y)
        assert value.isnan() and gradient[17].isnan().any()


def test_same_bits_on_every_run_and_thread_count(real_device):
    x, y = torch.randn(1100, 40, device=real_device).split([500, 600])
    assert_same_bits_on_any_threads(lambda: evaluate(mmd2, x, y, kernel="laplacian"))
