"""Class-weighted cross-entropy with its gradient."""

import pytest
import torch
from agreement import agree_in_norm

from cgl_ext.ops.cross_entropy import cross_entropy

CASES = [(600, 6), pytest.param(10_000, 2, marks=pytest.mark.quick), (12_000, 70), (100_000, 40)]


@pytest.mark.parametrize(("rows", "classes"), CASES)
def bench_cross_entropy(versus, device, rows, classes):
    logits = torch.randn(rows, classes, device=device, requires_grad=True)
    targets = torch.randint(classes, (rows,), device=device)
    by_class = 1 / targets.bincount()
    by_row = by_class[targets] / classes

    def with_gradient(loss):
        return loss, *torch.autograd.grad(loss, logits)

    versus(
        "cross_entropy",
        lambda: with_gradient(cross_entropy(logits, targets, by_row)),
        {
            "torch": lambda: with_gradient(
                torch.nn.functional.cross_entropy(logits, targets, by_class)
            )
        },
        agree_in_norm,
        {"bytes": 2 * logits.nbytes + targets.nbytes + by_row.nbytes},
    )
