import pytest
import torch
from step_checks import (
    assert_near,
    assert_same_bits_on_any_threads,
    assert_twice_differentiable,
    both_dtypes,
    with_gradients,
)

from cgl_ext.features import SparseRows
from cgl_ext.ops.cross_entropy import cross_entropy, head_cross_entropy
from cgl_ext.reference import cross_entropy as reference

masked_or_not = pytest.mark.parametrize("masked", [False, True], ids=["all", "masked"])


def sample(rows, columns, masked, device, dtype=torch.float32):
    logits = 4 * torch.randn(columns, rows, dtype=dtype, device=device).T
    targets = torch.randint(columns, (rows,), device=device)
    mask = (torch.rand_like(logits) < 0.5).scatter(1, targets[:, None], True) if masked else None
    return logits, (targets, torch.rand(rows, dtype=dtype, device=device), mask)


@both_dtypes
@masked_or_not
@pytest.mark.parametrize("shape", [(0, 3), (5, 1), (1, 2), (1301, 2), (45, 7), (32, 16), (99, 70)])
def test_matches_the_reference(device, dtype, masked, shape):
    logits, (targets, weights, mask) = sample(*shape, masked, device, dtype)
    expected = with_gradients(
        lambda z: reference.cross_entropy(z, targets, weights.double(), mask), logits.double()
    )
    assert_near(
        with_gradients(lambda z: cross_entropy(z, targets, weights, mask), logits), expected
    )
    assert_near(cross_entropy(logits, targets, weights, mask), expected[0])


def test_more_rows_than_the_partial_sums_have_blocks_for(device, monkeypatch):
    monkeypatch.setattr("cgl_ext.ops.cross_entropy._PARTIAL_SUMS", 3)
    logits, rest = sample(1000, 20, True, device)
    assert_near(cross_entropy(logits, *rest), reference.cross_entropy(logits, *rest))


@masked_or_not
def test_is_twice_differentiable(device, masked):
    logits, rest = sample(6, 4, masked, device)
    assert_twice_differentiable(lambda z: cross_entropy(z, *rest), logits / 4)


def test_each_probability_is_accurate_however_small(device):
    gaps = torch.linspace(-80, 0, 999, device=device)
    logits = torch.stack([torch.zeros_like(gaps), gaps], 1)
    rest = (torch.zeros_like(gaps).long(), torch.ones_like(gaps))
    _, gradient = with_gradients(lambda z: cross_entropy(z, *rest), logits)
    torch.testing.assert_close(gradient[:, 1], gaps.sigmoid(), rtol=1e-6, atol=0)


def test_huge_logits_and_masked_nans_do_no_harm(device):
    logits = torch.tensor([[1e30, -1e30, torch.nan], [5e4, 5e4 - 200, torch.inf]], device=device)
    rest = (torch.arange(2, device=device), logits.new_ones(2), logits.isfinite())
    loss, gradient = with_gradients(lambda z: cross_entropy(z, *rest), logits)
    assert loss == 200
    assert gradient.tolist() == [[0, 0, 0], [1, -1, 0]]


@pytest.mark.parametrize(
    ("logit", "target"), [(torch.nan, 0), (torch.inf, 0), (0.0, -1), (0.0, 2), (0.0, 2**32)]
)
def test_a_bad_logit_or_target_shows_in_the_loss(device, logit, target):
    logits, targets = torch.tensor([[1, logit]]).to(device), torch.tensor([target]).to(device)
    assert not cross_entropy(logits, targets, logits.new_ones(1)).isfinite()


def test_bits_do_not_depend_on_threads(real_device):
    logits, rest = sample(9001, 5, True, real_device)
    assert_same_bits_on_any_threads(
        lambda: with_gradients(lambda z: cross_entropy(z, *rest), logits)
    )


def test_refuses_mismatched_arguments():
    logits, (targets, weights, mask) = sample(4, 3, True, "cpu")
    with pytest.raises(ValueError, match=r"targets must have shape \[4\], got \[3\]"):
        cross_entropy(logits, targets[1:], weights)
    with pytest.raises(ValueError, match=r"mask must have shape \[4, 3\]"):
        cross_entropy(logits, targets, weights, mask.T)
    with pytest.raises(ValueError, match="logits must have 2 dimensions"):
        cross_entropy(weights, targets, weights)


@both_dtypes
@pytest.mark.parametrize(("rows", "classes"), [(1, 1), (300, 3), (41, 70)])
def test_the_loss_of_a_head_matches_the_reference(device, dtype, rows, classes):
    like = {"dtype": dtype, "device": device}
    matrix = torch.randn(rows, 50, **like) * (torch.rand(rows, 50, device=device) < 0.1)
    out, bias, weights = (torch.rand(s, **like) for s in ((50, classes), (classes,), (rows,)))
    targets = torch.randint(classes, (rows,), device=device)
    mask = (torch.rand(rows, classes, device=device) < 0.7).scatter_(1, targets[:, None], True)
    found = head_cross_entropy(out, SparseRows.of(matrix), bias, targets, weights, mask)
    out, bias = out.double().requires_grad_(), bias.double().requires_grad_()
    logits = matrix.double() @ out + bias
    loss = reference.cross_entropy(logits, targets, weights.double(), mask)
    assert_near(found, [loss, *torch.autograd.grad(loss, [logits, out, bias])])
