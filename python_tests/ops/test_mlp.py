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

from cgl_ext.ops.linear import linear
from cgl_ext.ops.mlp import DenseInputs
from cgl_ext.ops.perceptron import perceptron
from cgl_ext.reference import mlp as reference

# rows, inputs, hidden units, outputs
SHAPES = [(0, 3, 40, 2), (4, 0, 40, 2), (1, 1, 1, 1), (203, 33, 256, 7), (2150, 9, 70, 41)]


def mlp(x, w1, b1, w2):
    return perceptron(DenseInputs(x), w1, b1, w2).out


def sample(n, d, h, c, device, dtype=torch.float32):
    """Strided multiples of 1/8, whose first layer is exact: no rounding flips a ReLU."""
    draws = (torch.randn(shape) for shape in ((d, n), (h, d), (h,), (c, h)))
    return [((8 * draw).round() / 8).to(device, dtype).t() for draw in draws]


def check(x, *weights):
    expected = with_gradients(partial(reference.mlp, x.double()), *(w.double() for w in weights))
    assert_near(with_gradients(partial(mlp, x), *weights), expected)
    with torch.no_grad():
        assert_near(mlp(x, *weights), expected[0])


@both_dtypes
@pytest.mark.parametrize("shape", SHAPES)
def test_matches_the_reference(device, dtype, shape):
    check(*sample(*shape, device, dtype))


@both_dtypes
@pytest.mark.parametrize("shape", [(259, 128, 70, 3), (2101, 300, 64, 2)])
def test_few_active_units_give_the_same_gradients(device, dtype, shape):
    x, w1, b1, w2 = sample(*shape, device, dtype)
    b1 = b1 - round(shape[1] ** 0.5)  # a sixth of the units stay active
    b1[0], b1[1] = 1000, -1000
    check(x, w1, b1, w2)
    expected = with_gradients(lambda w, b: (x.double() @ w + b).relu(), w1.double(), b1.double())
    assert_near(with_gradients(partial(linear, x, relu=True), w1, b1), expected)


@given(st.integers(1, 110), st.integers(1, 20), st.integers(1, 140), st.integers(1, 20))
def test_random_shapes(device, n, d, h, c):
    check(*sample(n, d, h, c, device))


@both_dtypes
@pytest.mark.parametrize("shape", [*SHAPES, (103, 256, 2, 1), (40, 77, 70, 1), (9, 130, 0, 1)])
def test_linear_matches_the_plain_product(device, dtype, shape):
    x, w, b, _ = sample(*shape, device, dtype)
    exact = [tensor.double() for tensor in (x, w, b)]
    expected = with_gradients(lambda x, w, b: (x @ w + b).relu(), *exact)
    assert_near(with_gradients(partial(linear, relu=True), x, w, b), expected)
    assert_near(with_gradients(partial(linear, x), w), with_gradients(exact[0].matmul, exact[1]))


def test_linear_works_under_torchs_transforms_and_in_half_precision():
    x, w, b, _ = sample(5, 3, 40, 1, "cpu")
    assert_near(torch.func.vmap(partial(linear, x))(w[None])[0], x @ w)
    assert_near(torch.compile(linear, backend="eager", fullgraph=True)(x, w, b), x @ w + b)
    assert torch.equal(linear(x.bfloat16(), w.bfloat16()), (x @ w).bfloat16())
    with torch.autocast("cpu"):
        assert linear(x, w, b).dtype == torch.bfloat16


def test_is_twice_differentiable(device):
    x, w1, b1, w2 = sample(7, 3, 33, 2, device, torch.float64)
    w1 = w1 + 0.01 * torch.rand_like(w1)  # away from the ReLU's corner
    assert_twice_differentiable(partial(mlp, x), w1, b1 + 0.001, w2)
    assert_twice_differentiable(partial(linear, relu=True), x, w1, b1 + 0.001)
    assert_twice_differentiable(linear, w1, w2)


@pytest.mark.parametrize("bias", [False, True])
def test_third_derivatives_match_the_reference(device, bias):
    x, w1, b1, w2 = sample(20, 5, 70, 3, device, torch.float64)

    def derivatives(function):
        weights = [w.detach().requires_grad_() for w in (w1, w2, b1)[: 2 + bias]]
        out = [function(x, weights[0], weights[2] if bias else None, weights[1])]
        for _ in range(3):
            total = sum((part / 50).sin().sum() for part in out)
            out = torch.autograd.grad(total, weights, create_graph=True)
        return out

    assert_near(derivatives(mlp), derivatives(reference.mlp))


@pytest.mark.parametrize("second", [False, True])
def test_probed_rows_match_the_reference(device, second):
    x, *weights = sample(203, 9, 70, 3, device)
    rows = torch.randperm(203, device=device)[:50]

    def ours(w1, b1, w2):
        out, probed = perceptron(DenseInputs(x, rows), w1, b1, w2 if second else None)
        return torch.cat([probed.flatten(), (out if second else w2).flatten()])

    def plain(w1, b1, w2):
        hidden = (x.double() @ w1 + b1).relu()
        return torch.cat([hidden[rows].flatten(), (hidden @ w2 if second else w2).flatten()])

    expected = with_gradients(plain, *(w.double() for w in weights))
    assert_near(with_gradients(ours, *weights), expected)


def test_nan_passes_the_relu(device):
    x, *weights = sample(3, 2, 5, 2, device)
    x[1, 0] = torch.nan
    assert mlp(x, *weights).isnan().any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("width", [30, 128])
@pytest.mark.parametrize("rows", [301, 4200])
def test_bits_do_not_depend_on_threads(real_device, rows, width):
    x, *weights = map(torch.randn_like, sample(rows, width, 200, 5, real_device))
    assert_same_bits_on_any_threads(
        lambda: (
            with_gradients(partial(mlp, x), *weights),
            with_gradients(partial(linear, x), weights[0]),
        )
    )


def test_refuses_mismatched_arguments():
    x, w1, b1, w2 = sample(4, 3, 40, 2, "cpu")
    with pytest.raises(ValueError, match=r"w1 must have shape \[3, 40\], got \[2, 40\]"):
        mlp(x, w1[1:], b1, w2)
    with pytest.raises(ValueError, match=r"b1 must have shape \[40\]"):
        mlp(x, w1, b1[1:], w2)
    with pytest.raises(ValueError, match=r"w must have shape \[3, 40\]"):
        linear(x, w1[1:])
    with pytest.raises(ValueError, match="x must be a constant"):
        mlp(x.requires_grad_(), w1, b1, w2)
