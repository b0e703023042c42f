"""`radius_count`, at a radius that holds a tenth of the pairs."""

import pytest
import torch
from baselines.coverage import by_cdist, by_compiled_product

from cgl_ext import radius_count

# A case has rows, classes, a width, and the share of entries that are 1 (None for normal entries).
CASES = [
    (1000, 2, 64, None),
    (1000, 2, 8710, None),
    pytest.param(5000, 10, 128, None, marks=pytest.mark.quick),
    (5000, 10, 767, 0.35),
    (4000, 40, 3000, None),
    (3000, 6, 8710, 0.01),
    (20_000, 2, 128, None),
    (10_000, 40, 500, None),
    (100_000, 40, 64, None),
]


def agree(ours, theirs):
    """The peers are not exact: float32 may put a pair near the radius on the wrong side."""
    assert (ours - theirs).abs().sum() <= 1e-3 * ours.sum()


@pytest.mark.parametrize(("rows", "classes", "width", "density"), CASES)
def bench_radius_count(versus, device, rows, classes, width, density):
    x = torch.randn(rows, width) if density is None else (torch.rand(rows, width) < density).float()
    # The factor moves the radius off the many equal distances of binary rows.
    radius = 1.0001 * float(torch.pdist(x[:100]).quantile(0.1))
    x, labels = x.to(device), torch.randint(classes, (rows,), device=device)
    peers = {
        "cdist": lambda: by_cdist(x, labels, radius),
        "compiled": lambda: by_compiled_product(x, labels, radius),
    }
    # Each unordered pair between classes costs a dot product, but sparse rows only need reading.
    sparse = density is not None and density < 0.1
    floor = {"bytes": x.nbytes} if sparse else {"flops": rows**2 * (1 - 1 / classes) * width}
    versus("radius_count", lambda: radius_count(x, labels, radius), peers, agree, floor)
