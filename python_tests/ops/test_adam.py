from functools import partial

import pytest
import torch
from step_checks import assert_near, assert_same_bits_on_any_threads, both_dtypes

from cgl_ext.ops import adam
from cgl_ext.ops.adam import AdamSettings, AdamTensors, adam_idle_steps
from cgl_ext.reference import adam as reference


def scalar(value, device="cpu"):
    return torch.tensor(value, dtype=torch.float64, device=device)


def adam_step(weight, gradient, mean, square, count, kind=adam, scale=None, **settings):
    penalty = [settings.pop(name, None) for name in ("importance", "anchor")]
    tensors = AdamTensors(weight, mean, square, *penalty)
    kind.adam_step([tensors], [gradient], AdamSettings(count, **settings), scale)


def descend(step, start, gradients, **settings):
    weight, mean, square = start.clone(), torch.zeros_like(start), torch.zeros_like(start)
    for count, gradient in enumerate(gradients, 1):
        step(weight, gradient, mean, square, scalar(count, start.device), **settings)
    return weight, mean, square


@both_dtypes
@pytest.mark.parametrize("shape", [(), (0, 3), (17,), (71, 131)])
def test_matches_the_reference_with_every_term(device, dtype, shape):
    start, anchor, *gradients = torch.randn(5, *shape, dtype=dtype, device=device)
    settings = {"lr": 0.01, "beta1": 0.8, "beta2": 0.99, "eps": 1e-3, "weight_decay": 0.1}
    settings |= {"importance": torch.rand_like(start), "anchor": anchor}
    settings |= {"scale": scalar(0.3, device)}
    expected = descend(partial(adam_step, kind=reference), start, gradients, **settings)
    assert_near(descend(adam_step, start, gradients, **settings), expected)


def test_follows_torch_adam_on_strided_gradients(device):
    start, gradients = torch.randn(9, 7, device=device), torch.randn(20, 7, 9, device=device).mT
    weight = torch.nn.Parameter(start.clone())
    optimizer = torch.optim.Adam([weight], lr=0.005, weight_decay=5e-4)
    for gradient in gradients:
        weight.grad = gradient.contiguous()
        optimizer.step()
    assert_near(descend(adam_step, start, gradients, lr=0.005, weight_decay=5e-4)[0], weight)


def test_stores_no_denormal_and_leaves_the_threads_arithmetic_alone(device):
    tiny = torch.finfo().tiny
    weight, mean, square = (torch.full((20,), tiny, device=device) for _ in range(3))
    adam_step(weight, torch.zeros_like(weight), mean, square, scalar(1, device), lr=5e-10)
    assert mean.count_nonzero() == square.count_nonzero() == 0
    assert ((weight == 0) | (weight.abs() >= tiny)).all()
    assert torch.tensor(tiny) / 2 > 0


def test_one_call_takes_many_weights_of_either_type(device):
    types = [torch.float32] * 9 + [torch.float64, torch.float32]
    starts = [torch.rand(3, 70 * i, dtype=dtype, device=device) for i, dtype in enumerate(types)]
    gradients, results = [torch.randn_like(start[0]) for start in starts], []
    for kind in adam, reference:
        results.append([AdamTensors(*start.clone()) for start in starts])
        kind.adam_step(results[-1], gradients, AdamSettings(scalar(4, device), 0.1))
    assert_near(*([each[:3] for each in result] for result in results))


@pytest.mark.parametrize("penalty", [False, True])
@pytest.mark.parametrize("size", [1, 1e-36])
def test_idle_steps_are_steps_with_no_gradient(device, penalty, size):
    """Tiny weights come to rest on the way, after which only their second moments change."""
    start = torch.rand(3 + 2 * penalty, 5, 19, device=device)
    start[:2] *= size
    late, timely, rows = start.clone(), start.clone(), torch.tensor([3, 0], device=device)
    settings = AdamSettings(scalar(7, device), 0.01, 5e-4)
    steps = 300 if size == 1 and not penalty else 60
    for _ in range(steps):
        settings.count.add_(1)
        adam.adam_step([AdamTensors(*timely)], [torch.zeros_like(start[0])], settings)
    adam_idle_steps(AdamTensors(*late), rows, settings, scalar(7, device))
    torch.testing.assert_close(late[:, rows], timely[:, rows], rtol=1e-5, atol=1e-6 * size)
    assert torch.equal(late[:, 1:3], start[:, 1:3])


def test_nan_reaches_the_weight(device):
    start = torch.ones(2, device=device)
    weight, _, _ = descend(adam_step, start, [start.new_tensor([torch.nan, 1])], lr=0.1)
    assert weight.isnan().tolist() == [True, False]


def test_autograd_notices_the_write():
    weight = torch.ones(3, requires_grad=True)
    loss = weight.square().sum()
    adam_step(weight, torch.ones(3), torch.zeros(3), torch.zeros(3), scalar(1), lr=0.1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_bits_do_not_depend_on_threads(real_device):
    start, *gradients = torch.randn(3, 50_001, device=real_device)
    assert_same_bits_on_any_threads(lambda: descend(adam_step, start, gradients, lr=0.1))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"mean": torch.zeros(4)}, r"mean must have shape \[3\], got \[4\]"),
        ({"square": torch.zeros(6)[::2]}, "contiguous"),
        ({"gradient": torch.zeros(3).double()}, "float32, got float64"),
        ({"count": torch.tensor(1.0)}, "float64, got float32"),
        ({"importance": torch.zeros(3)}, "both importance and anchor"),
    ],
)
def test_refuses_mismatched_arguments(wrong, message):
    arguments = {name: torch.ones(3) for name in ("weight", "gradient", "mean", "square")}
    with pytest.raises(ValueError, match=message):
        adam_step(**arguments | {"count": scalar(1)} | wrong, lr=0.1)
    assert (arguments["weight"] == 1).all()
