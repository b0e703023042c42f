from functools import partial

import pytest
import torch
from hypothesis import given, strategies as st
from step_checks import (
    assert_near,
    assert_same_bits_on_any_threads,
    assert_twice_differentiable,
    both_dtypes,
    with_gradients,
)

from cgl_ext.features import SparseRows
from cgl_ext.ops.sparse_matmul import sparse_matmul
from cgl_ext.reference import sparse_matmul as reference


def sample(lengths, width, device, dtype=torch.float32):
    """Rows of these lengths, whose columns are unsorted and may repeat."""
    columns = torch.randint(width, (sum(lengths),), dtype=torch.int32, device=device)
    offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
    return SparseRows(offsets, columns, torch.randn_like(columns, dtype=dtype), width)


def check(rows, outputs):
    weight = rows.values.new_empty(outputs, rows.shape[1]).normal_().T
    expected = with_gradients(partial(reference.sparse_matmul, rows), weight)
    assert_near(with_gradients(partial(sparse_matmul, rows), weight), expected)


@both_dtypes
@pytest.mark.parametrize("outputs", [0, 1, 7, 40, 256, 499])
def test_matches_the_reference(device, dtype, outputs):
    check(sample([3, 0, 1, 300, 0, 17], 23, device, dtype), outputs)


@both_dtypes
def test_a_large_weight_that_is_read_many_times(device, dtype):
    check(sample([0, 1, 2, 4000, 17001], 1030, device, dtype), 512)


@given(st.lists(st.integers(0, 30), max_size=12), st.integers(1, 20), st.integers(1, 70))
def test_random_shapes(device, lengths, width, outputs):
    check(sample(lengths, width, device), outputs)


def test_a_weight_at_an_odd_address(device):
    rows, weight = sample([2, 5], 4, device), torch.randn(33, device=device)[1:].view(4, 8)
    assert_near(sparse_matmul(rows, weight), reference.sparse_matmul(rows, weight))


def test_is_twice_differentiable(device):
    rows = sample([2, 0, 4], 5, device, torch.float64)
    assert_twice_differentiable(partial(sparse_matmul, rows), torch.randn(5, 3, device=device))


@pytest.mark.parametrize(("length", "width", "outputs"), [(20, 500, 100), (601, 8200, 64)])
def test_bits_do_not_depend_on_threads(real_device, length, width, outputs):
    rows = sample([length] * 301, width, real_device)
    weight = torch.randn(width, outputs, device=real_device)
    assert_same_bits_on_any_threads(lambda: with_gradients(partial(sparse_matmul, rows), weight))


def test_refuses_a_weight_of_another_height():
    with pytest.raises(ValueError, match=r"weight must have shape \[5, 2\], got \[4, 2\]"):
        sparse_matmul(sample([1], 5, "cpu"), torch.ones(4, 2))
