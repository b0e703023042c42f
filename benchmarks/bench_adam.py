"""One optimiser step on a first layer, with and without a quadratic penalty."""

import pytest
import torch
from agreement import agree_in_norm

from cgl_ext.ops.adam import AdamSettings, AdamTensors, adam_step

SETTINGS = {"lr": 0.005, "weight_decay": 5e-4}


@pytest.mark.parametrize("penalty", [False, True], ids=["plain", "penalty"])
@pytest.mark.parametrize("width", [128, pytest.param(3703, marks=pytest.mark.quick), 8710])
def bench_adam(versus, device, width, penalty):
    start, gradient, anchor = (torch.randn(width, 256, device=device) * 0.01 for _ in range(3))
    importance = torch.rand_like(start)
    terms = {"importance": importance, "anchor": anchor} if penalty else {}
    weight, mean, square = start.clone(), torch.zeros_like(start), torch.zeros_like(start)
    count = start.new_zeros((), dtype=torch.float64)

    def ours():
        tensors = AdamTensors(weight, mean, square, **terms)
        adam_step([tensors], [gradient], AdamSettings(count.add_(1), **SETTINGS))
        return [weight]

    def torch_adam(**kind):
        own = start.clone()
        optimizer = torch.optim.Adam([own], **SETTINGS, **kind)

        def step():
            own.grad = gradient.addcmul(importance, own - anchor, value=2) if penalty else gradient
            optimizer.step()
            return [own]

        return step

    peers = {"Adam": torch_adam(), "fused Adam": torch_adam(fused=True)}
    versus("adam", ours, peers, agree_in_norm, {"bytes": (7 + len(terms)) * start.nbytes})
