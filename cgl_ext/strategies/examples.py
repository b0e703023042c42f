"""Labelled nodes, and the ways to choose some of them."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Examples:
    """Distinct labelled nodes. Index it like a tensor; `+` joins two sets."""

    nodes: Tensor
    labels: Tensor  # columns of the output layer
    tasks: Tensor  # the task in which each label arrived

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, index: Tensor | slice) -> Examples:
        return Examples(self.nodes[index], self.labels[index], self.tasks[index])

    def __add__(self, other: Examples) -> Examples:
        return Examples(*torch.cat([self.packed(), other.packed()], dim=1))

    def packed(self) -> Tensor:
        """One [3, n] tensor, for a strategy's state. `Examples(*packed)` undoes it."""
        return torch.stack([self.nodes, self.labels, self.tasks])


def ranks_in_class(labels: Tensor, keys: Tensor) -> Tensor:
    """How many rows of the same label come before each row, in the order of `keys`."""
    order = keys.to(labels.device).argsort(stable=True)
    ordered, within = labels[order].sort(stable=True)
    first = torch.searchsorted(ordered, ordered)
    ranks = torch.empty_like(labels)
    ranks[order[within]] = torch.arange(len(labels), device=labels.device) - first
    return ranks


def lowest_in_class(labels: Tensor, keys: Tensor, budget: int) -> Tensor:
    """Indices of the `budget` rows of each label whose keys are lowest."""
    return (ranks_in_class(labels, keys) < budget).nonzero().squeeze(1)
