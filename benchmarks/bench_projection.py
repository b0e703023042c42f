"""GEM's projection of a first layer's gradient against those of the old tasks."""

import pytest
import torch
from agreement import agree_in_norm

from cgl_ext.ops.projection import add_combination, gem_coefficients as solve, gram_of
from cgl_ext.reference.projection import gem_coefficients

MARGIN, RIDGE = 0.5, 1e-3
CASES = [pytest.param(2, 3703, marks=pytest.mark.quick), (19, 128), (34, 8710)]


@pytest.mark.parametrize(("tasks", "width"), CASES)
def bench_projection(versus, device, tasks, width):
    stacked = torch.randn(tasks, width * 256, device=device)
    gradient = torch.randn_like(stacked[0]) - stacked[0]
    old = [[row] for row in stacked]

    def ours():
        projected = [gradient.clone()]
        gram = gram_of([*old, projected])
        add_combination(projected, old, solve(gram[:-1, :-1], gram[-1, :-1], MARGIN, RIDGE))
        return projected

    def plain():
        """Given the old gradients already stacked, with SciPy for the programme."""
        mix = gem_coefficients(stacked @ stacked.T, stacked @ gradient, MARGIN, RIDGE)
        return [gradient.addmv(stacked.T, mix.float())]

    floor = {"bytes": 2 * stacked.nbytes + 3 * gradient.nbytes}
    versus("projection", ours, {"torch and SciPy": plain}, agree_in_norm, floor)
