"""Checks that the tests of the training step's kernels share."""

import pytest
import torch

both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])


def assert_near(actual, expected):
    """Equal to the rounding of `actual`'s type, relative to the largest expected element."""
    if not isinstance(actual, torch.Tensor):
        for pair in zip(actual, expected, strict=True):
            assert_near(*pair)
        return
    tolerance = 1e-5 if actual.dtype == torch.float32 else 1e-11
    size = float(expected.detach().abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=tolerance * size)


def with_gradients(function, *inputs):
    """The output, then each input's gradient along a fixed, strided direction."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*inputs)
    direction = torch.arange(2 * out.numel(), device=out.device).cos()[::2].view(out.shape)
    return out, *torch.autograd.grad(out, inputs, direction.to(out.dtype))


def assert_twice_differentiable(function, *inputs):
    inputs = [tensor.double().requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def assert_same_bits_on_any_threads(call):
    before = torch.get_num_threads()
    results = []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(call())
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results[1:], results[:-1], rtol=0, atol=0)
