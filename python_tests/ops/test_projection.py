import pytest
import torch
from hypothesis import given, strategies as st
from step_checks import assert_near, assert_same_bits_on_any_threads, both_dtypes

from cgl_ext.ops.projection import add_combination, gem_coefficients, gram_of, gram_of_runs
from cgl_ext.reference import projection as reference

RIDGE = 1e-3


def check(old, new, margin):
    problem = (old @ old.T, old @ new, margin, RIDGE)
    expected = reference.gem_coefficients(*problem)
    torch.testing.assert_close(gem_coefficients(*problem), expected, rtol=1e-6, atol=1e-6)


@given(st.integers(1, 12), st.integers(1, 15), st.sampled_from([0, 0.05, 0.5]), st.integers(0, 99))
def test_matches_the_reference(device, tasks, width, margin, seed):
    torch.manual_seed(seed)
    gradients = torch.randn(tasks + 1, width, dtype=torch.float64, device=device)
    check(gradients[1:], 10 * gradients[0], margin)


@pytest.mark.parametrize("width", [40, 1000])
def test_hundreds_of_tasks(real_device, width):
    gradients = torch.randn(301, width, dtype=torch.float64, device=real_device)
    check(gradients[1:], 100 * gradients[0], 0.5)


def test_more_tasks_than_a_warp_has_lanes(device):
    gradients = torch.randn(41, 30, dtype=torch.float64, device=device)
    check(gradients[1:], 50 * gradients[0], 0.05)


@pytest.mark.parametrize("products", [[], [0.0], [1.0, 0.0, 2.0]])
def test_is_zero_when_nothing_is_opposed(device, products):
    products = torch.tensor(products, device=device)
    gram = torch.eye(len(products), device=device)
    assert gem_coefficients(gram, products, 0.5, RIDGE).tolist() == [0] * len(products)


def degenerate(device, dtype):
    a, b, other = torch.randn(3, 50, dtype=dtype, device=device)
    return torch.stack([a, a, -a, 0 * a, b, 3 * b, b - a]), other - 9 * b - 5 * a


def test_zero_repeated_and_opposite_gradients(device):
    check(*degenerate(device, torch.float64), 0.5)


@pytest.mark.parametrize("ridge", [RIDGE, 0])
@pytest.mark.parametrize("size", [1e-10, 1, 1e3, 1e12])
def test_projects_when_rounding_swamps_the_ridge(device, size, ridge):
    for _ in range(10):
        old, new = (size * part for part in degenerate(device, torch.float32))
        coefficients = gem_coefficients(old @ old.T, old @ new, 0.5, ridge)
        assert coefficients.isfinite().all() and (coefficients >= 0.5).all()
        projected = new + coefficients @ old.double()
        assert projected.norm() < 1.5 * new.norm()
        if size >= 1:
            assert (old.double() @ projected).min() > -1e-3 * (old @ new).abs().max()


def test_ends_on_nan(device):
    gram = torch.full((3, 3), torch.nan, device=device)
    assert gem_coefficients(gram, -torch.ones(3, device=device), 0.5, RIDGE).tolist() == [0.5] * 3


def project_gradients(gradients, old, margin, ridge):
    gram = gram_of([*old, gradients])
    add_combination(gradients, old, gem_coefficients(gram[:-1, :-1], gram[-1, :-1], margin, ridge))


@both_dtypes
@pytest.mark.parametrize(("count", "width"), [(1, 2), (13, 38), (5, 64)])
def test_the_gram_matrix_of_gradients_that_have_only_some_rows(device, dtype, count, width):
    present = torch.rand(40, count, device=device) < torch.rand(40, 1, device=device) + 0.1
    dense = torch.randn(40, count, width, dtype=dtype, device=device) * present[..., None]
    runs = torch.nn.functional.pad(present.sum(1).cumsum(0), (1, 0))
    start = torch.ones(count, count, dtype=torch.float64, device=device)
    gram = gram_of_runs(
        dense[present].unflatten(1, (2, -1)).transpose(0, 1).contiguous(),
        runs,
        present.nonzero()[:, 1].int(),
        start,
    )
    assert_near(gram.to(dtype), 1 + torch.einsum("raw,rbw->ab", dense.double(), dense.double()))


def projected(project, tasks):
    gradients = [gradient.clone() for gradient in tasks[-1]]
    project(gradients, tasks[:-1], 0.05, RIDGE)
    return gradients


def task_gradients(count, shapes, device, dtype=torch.float32):
    """The last task opposes the first."""
    tasks = [[torch.randn(s, dtype=dtype, device=device) for s in shapes] for _ in range(count)]
    return [*tasks, [3 * torch.randn_like(gradient) - gradient for gradient in tasks[0]]]


@both_dtypes
@pytest.mark.parametrize("count", [1, 4, 9])
def test_projection_matches_the_reference(device, dtype, count):
    tasks = task_gradients(count, [(71, 61), (0,), (5,)], device, dtype)
    actual = projected(project_gradients, tasks)
    assert_near(actual, projected(reference.project_gradients, tasks))
    assert not torch.equal(actual[0], tasks[-1][0])


def test_projection_of_more_tasks_than_one_launch_takes(device):
    tasks = task_gradients(66, [(300,)], device)
    assert_near(projected(project_gradients, tasks), projected(reference.project_gradients, tasks))


def test_an_unopposed_gradient_keeps_its_bits(device):
    tasks = [[gradient] for gradient in torch.rand(4, 99, device=device)]
    assert torch.equal(projected(project_gradients, tasks)[0], tasks[-1][0])


def test_bits_do_not_depend_on_threads(real_device):
    tasks = task_gradients(5, [(30_001,)], real_device, torch.float64)
    assert_same_bits_on_any_threads(lambda: projected(project_gradients, tasks))


def test_refuses_mismatched_arguments():
    with pytest.raises(ValueError, match=r"each gradient must have shape \[3\], got \[2\]"):
        project_gradients([torch.ones(2)], [[torch.ones(3)]], 0.5, RIDGE)
    with pytest.raises(ValueError, match=r"gram must have shape \[2, 2\], got \[3, 3\]"):
        gem_coefficients(torch.eye(3), torch.ones(2), 0.5, RIDGE)
    with pytest.raises(ValueError, match="ridge at least 0"):
        gem_coefficients(torch.eye(2), torch.ones(2), 0.5, -1)
