from itertools import pairwise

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
from cgl_ext.ops.adam import AdamSettings, AdamTensors
from cgl_ext.ops.first_layer import SparseInputs
from cgl_ext.ops.perceptron import Upstream, perceptron
from cgl_ext.reference import adam
from cgl_ext.reference.first_layer import hidden_layer


def eighths(*shape):
    """Multiples of 1/8, whose first layer is exact, so that no rounding flips a ReLU."""
    return (8 * torch.randn(shape)).round() / 8


class Case:
    """A chain of matrices between these `sizes`, from the features to the hidden rows."""

    def __init__(self, sizes, h, c, device, dtype=torch.float32, length=3, rectified=True):
        self.chain = []
        for width, height in pairwise(sizes):
            rows = torch.randint(-2, 3, (height, width)) * (
                torch.rand(height, width) * width < length
            )
            rows[:, ::5] = 0
            self.chain.append(SparseRows.of(rows.to(device, dtype)))
        self.probed = torch.randperm(sizes[-1], device=device)[: sizes[-1] // 2]
        self.weights = [eighths(*s).to(device, dtype) for s in ((sizes[0], h), (h,), (h, c))]
        self.inputs = SparseInputs(self.chain[0], self.chain[1:], self.probed, rectified)

    def ours(self, w1, b1, w2):
        return torch.cat([part.flatten() for part in perceptron(self.inputs, w1, b1, w2)])

    def hidden(self, w1, b1):
        chain = [SparseRows(m.offsets, m.columns, m.values.to(w1), m.width) for m in self.chain]
        return hidden_layer(chain, w1, b1, self.inputs.rectified)

    def plain(self, w1, b1, w2):
        hidden = self.hidden(w1, b1)
        return torch.cat([(hidden @ w2).flatten(), hidden[self.probed].flatten()])

    def check(self):
        expected = with_gradients(self.plain, *(w.double() for w in self.weights))
        assert_near(with_gradients(self.ours, *self.weights), expected)

    def upstream(self):
        w2, rows = self.weights[2], self.inputs.rows
        of_out = torch.arange(rows * w2.shape[1]).to(w2).cos().view(rows, -1)
        of_probed = torch.arange(len(self.probed) * len(w2)).to(w2).sin().view(-1, len(w2))
        return Upstream(w2, of_out, of_probed)

    def step(self, penalty):
        """Our tensors before and after a step, and the hidden layer that it leaves."""
        torch.manual_seed(1)
        before = [
            AdamTensors(w, *(torch.rand(2 + 2 * penalty, *w.shape).to(w) + 0.5))
            for w in self.weights[:2]
        ]
        after = [AdamTensors(*(t if t is None else t.clone() for t in each)) for each in before]
        count = self.weights[0].new_tensor(3, dtype=torch.float64)
        hidden = self.inputs.new_hidden(len(self.weights[1]))
        self.inputs.forward(hidden, *self.weights)
        settings = AdamSettings(count, 0.01, 0.1)
        packed = self.inputs.pack(after[0])
        of_w2 = self.inputs.step(hidden, self.upstream(), packed, after[1], settings)
        self.inputs.unpack(packed)
        return before, after, settings, of_w2, self.inputs.forward(hidden, None, None, None).probed


@both_dtypes
@pytest.mark.parametrize(
    ("sizes", "h", "c"),
    [((1, 1), 1, 1), ((30, 0, 0), 8, 2), ((41, 25, 110), 70, 11), ((30, 20, 25, 9), 64, 3)],
)
def test_matches_the_reference(device, dtype, sizes, h, c):
    Case(sizes, h, c, device, dtype).check()


@given(st.lists(st.integers(1, 25), min_size=2, max_size=4), st.integers(1, 70), st.booleans())
def test_random_shapes(real_device, sizes, h, rectified):
    Case(sizes, h, 1 + h % 7, real_device, rectified=rectified).check()


@pytest.mark.parametrize("sizes", [(7000, 50, 40), (50, 7000, 40)])
def test_matrices_that_are_cut_into_blocks(real_device, sizes):
    Case(sizes, 33, 2, real_device, torch.float64, length=40).check()


@both_dtypes
@pytest.mark.parametrize("penalty", [False, True])
def test_a_step_is_the_gradient_then_adam_then_the_forward_pass(device, dtype, penalty):
    case = Case((41, 25, 30), 45, 3, device, dtype)
    before, after, settings, of_w2, probed = case.step(penalty)
    weights, upstream = [w.clone().requires_grad_() for w in case.weights], case.upstream()
    along = torch.cat([upstream.of_out.flatten(), upstream.of_probed.flatten()])
    gradients = torch.autograd.grad(case.plain(*weights), weights, along)
    idle = case.inputs.idle
    assert len(idle) and all(
        torch.equal(a[idle], b[idle]) for a, b in zip(after[0][:3], before[0], strict=False)
    )
    adam.adam_step(before, gradients[:2], settings)
    used = case.inputs.used.long()
    assert_near([t[used] for t in after[0][:3]], [t[used] for t in before[0][:3]])
    assert_near(after[1][:3], before[1][:3])
    assert_near(of_w2, gradients[2])
    assert_near(probed, case.hidden(after[0].weight, after[1].weight)[case.probed])


def test_groups_and_signs(device):
    case = Case((41, 25, 300), 20, 3, device, torch.float64)
    inputs, upstream = case.inputs, case.upstream()._replace(of_probed=None)
    hidden, cuts = inputs.new_hidden(20), torch.tensor([0, 7, 7, 300], device=device)
    inputs.forward(hidden, *case.weights)
    signs, of_b1, of_w2 = inputs.backward(hidden, hidden, upstream, "signs", cuts)
    used, rows = inputs.used.long(), torch.arange(300, device=device)[:, None]
    expected = inputs.backward(hidden, hidden, upstream).of_w1.sign()
    assert torch.equal(signs.transpose(0, 1).flatten(1)[:, :20], expected[used])
    assert_near(
        *(inputs.forward(inputs.new_hidden(20), w, None, None).probed for w in (signs, expected))
    )
    for group in range(3):
        own = upstream.of_out * ((cuts[group] <= rows) & (rows < cuts[group + 1]))
        alone = inputs.backward(hidden, hidden, upstream._replace(of_out=own), None)
        assert_near([of_b1[group], of_w2[group]], alone[1:])


@pytest.mark.parametrize("second", [False, True])
def test_is_twice_differentiable(real_device, second):
    case = Case((9, 6, 7), 5, 2, real_device, torch.float64)
    w1, b1, w2 = case.weights
    if second:
        assert_twice_differentiable(case.ours, w1, b1 + 0.01, w2)
    else:
        assert_twice_differentiable(lambda *w: perceptron(case.inputs, *w).probed, w1, b1 + 0.01)


def test_bits_do_not_depend_on_threads(real_device):
    case = Case((500, 400, 600), 150, 5, real_device, length=9)
    case.weights = [torch.randn_like(w) for w in case.weights]
    assert_same_bits_on_any_threads(
        lambda: (with_gradients(case.ours, *case.weights), case.step(True)[1:])
    )


def test_refuses_mismatched_arguments():
    case = Case((9, 6, 7), 5, 2, "cpu")
    w1, b1, w2 = case.weights
    with pytest.raises(ValueError, match="w1 must have 9 rows"):
        case.ours(w1[1:], b1, w2)
    with pytest.raises(ValueError, match=r"w2 must have shape \[5, 2\]"):
        case.ours(w1, b1, w2[1:])
    with pytest.raises(ValueError, match="each mix must have a column for each row"):
        SparseInputs(case.chain[1], case.chain)
