"""`mmd_test` with 1,000 permutations, on samples whose slight drift gives a middling p-value."""

import pytest
import torch
from baselines.mmd import permutation_test

from cgl_ext import mmd_test

PERMUTATIONS = 1000
SIZES = [
    (200, 200, 16),
    (250, 700, 602),
    pytest.param(1000, 1000, 128, marks=pytest.mark.quick),
    (3000, 2000, 384),
    (10_000, 10_000, 48),
]


def agree(ours, theirs):
    """The two draw different permutations, so the gap of their p-values has a spread of 0.022."""
    assert ours.statistic == pytest.approx(theirs[0], rel=1e-3, abs=2e-6)
    assert ours.p_value == pytest.approx(theirs[1], abs=0.09)


@pytest.mark.parametrize(("n", "m", "width"), SIZES)
def bench_mmd_test(versus, device, n, m, width):
    x, y = torch.randn(n + m, width, device=device).split([n, m])
    y += 0.3 / min(n, m) ** 0.5
    peers = {"eager": lambda: permutation_test(x, y, PERMUTATIONS)}
    # Each unordered pair costs a dot product, and one multiplication and addition a permutation.
    floor = {"flops": (n + m) ** 2 * (width + PERMUTATIONS)}
    versus("mmd_test", lambda: mmd_test(x, y, PERMUTATIONS), peers, agree, floor)
