"""`radius_count` and `coverage_select` in plain PyTorch."""

import torch
from torch import Tensor


def radius_count(x: Tensor, labels: Tensor, radius: float) -> Tensor:
    """For each row, the rows of another label nearer than `radius`, from float64 distances."""
    distance = torch.cdist(x.double(), x.double(), compute_mode="donot_use_mm_for_euclid_dist")
    return ((distance < radius) & (labels[:, None] != labels)).sum(1)


def coverage_select(
    x: Tensor, labels: Tensor, budget: int, *, radius: float, generator: torch.Generator
) -> Tensor:
    """The `budget` rows of each class with the lowest count, ties in a shuffled order."""
    counts = radius_count(x, labels, radius).tolist()
    classes = labels.tolist()
    shuffled = torch.randperm(len(x), generator=generator).tolist()
    chosen: list[int] = []
    for label in sorted(set(classes)):
        members = [row for row in shuffled if classes[row] == label]
        chosen += sorted(members, key=counts.__getitem__)[:budget]
    return torch.tensor(chosen, dtype=torch.int64, device=x.device)
