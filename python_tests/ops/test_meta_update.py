import pytest
import torch
from step_checks import assert_near, assert_same_bits_on_any_threads, both_dtypes

from cgl_ext.ops import meta_update as ops
from cgl_ext.reference import meta_update as reference

sizes = pytest.mark.parametrize("size", [0, 19, 9001])


def draws(count, size, device, dtype=torch.float32):
    """Small enough that some gradients are clamped and some are not."""
    return 0.1 * torch.randn(count, size, dtype=dtype, device=device)


@both_dtypes
@sizes
def test_inner_step_and_its_derivatives_match_the_reference(device, dtype, size):
    weight, gradient, rate, mean, root = draws(5, size, device, dtype)
    count = torch.tensor(3.0, dtype=torch.float64, device=device)

    def run(module, second_order):
        moments = mean.clone(), root**2 + 1e-3
        out = module.inner_step(weight, gradient, rate, *moments, count, second_order=second_order)
        return [tensor for tensor in (*out, *moments) if tensor is not None]

    assert_near(run(ops, True), run(reference, True))
    assert_near(run(ops, False), run(reference, False))


def gradients_and_factors(module, inputs):
    by_rate, at_fast, at_weight = (list(part.tensor_split([5])) for part in inputs.clone())
    factors = module.rate_gradients(by_rate, at_fast, at_weight)
    return *by_rate, factors.to(inputs.dtype)


@both_dtypes
@sizes
def test_rate_gradients_match_the_reference(device, dtype, size):
    inputs = 2 * draws(3, size, device, dtype)
    actual = gradients_and_factors(ops, inputs)
    assert_near(actual, gradients_and_factors(reference, inputs))
    assert (actual[-1] < 1).tolist() == [size > 1000] * 2


@both_dtypes
@sizes
def test_descend_matches_the_reference(device, dtype, size):
    ours = draws(6, size, device, dtype)
    theirs = ours.clone()
    ops.descend(*ours, lr=0.5)
    reference.descend(*theirs, lr=0.5)
    assert_near(ours, theirs)


def test_bits_do_not_depend_on_threads(real_device):
    inputs = draws(3, 50_001, real_device, torch.float64)
    assert_same_bits_on_any_threads(lambda: gradients_and_factors(ops, inputs))


def test_refuses_a_rate_of_another_shape():
    weight, rate, *rest = draws(6, 4, "cpu")
    with pytest.raises(ValueError, match=r"rate must have shape \[4\], got \[3\]"):
        ops.descend(weight, rate[1:], *rest, lr=0.1)
