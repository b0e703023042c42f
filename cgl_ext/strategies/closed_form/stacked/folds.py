"""The labelled nodes in folds, of which some are held out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor

FOLDS = 8
# The combiner gets at least the first number of held-out labels, and up to the second while the
# folds' classes together are no more than COLUMNS.
FEWEST_HELD, MOST_HELD = 2000, 4000
COLUMNS = 128  # The folds that are solved side by side have about this many columns together.


@dataclass(frozen=True, eq=False)
class Folds:
    """The labelled nodes, sorted by fold. The nodes of the first `len(sizes)` folds are held out.

    Every expert gives those nodes scores for which it has not seen their own labels.
    """

    nodes: Tensor
    labels: Tensor
    classes: int
    sizes: list[int]

    @staticmethod
    def of(labels: Tensor, classes: int, draws: Tensor, hold_all: bool) -> Folds:
        nodes = (labels >= 0).nonzero()[:, 0]
        nodes = nodes[draws[nodes].argsort()]
        fold, order = (draws[nodes] % FOLDS).sort(stable=True)
        fewest, most = (math.ceil(FOLDS * rows / len(nodes)) for rows in (FEWEST_HELD, MOST_HELD))
        held = FOLDS if hold_all else max(fewest, min(most, COLUMNS // classes))
        sizes = torch.bincount(fold, minlength=FOLDS)[:held].tolist()
        return Folds(nodes[order], labels[nodes[order]], classes, sizes)

    @property
    def held(self) -> slice:
        """The places of the held-out nodes."""
        return slice(sum(self.sizes))

    @property
    def places(self) -> list[slice]:
        """The places of each fold that is held out."""
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    def one_hot(self) -> Tensor:
        return torch.nn.functional.one_hot(self.labels, self.classes).float()

    def groups(self, and_whole: bool = False) -> Iterator[tuple[list[slice], Tensor]]:
        """A few folds at a time: the places of each, and `[labelled, folds, 1]` weights that are 0
        at those places and 1 elsewhere. With `and_whole` the last fold is empty."""
        places = [*self.places, slice(0)] if and_whole else self.places
        step = max(COLUMNS // self.classes, 1)
        for start in range(0, len(places), step):
            group = places[start : start + step]
            shown = self.nodes.new_ones(len(self.nodes), len(group), 1, dtype=torch.float32)
            for column, place in enumerate(group):
                shown[place, column] = 0
            yield group, shown

    def others_of_class(self) -> Tensor:
        """For each held-out node, how many labels of its class lie outside its fold."""
        totals = torch.bincount(self.labels, minlength=self.classes)
        parts = self.labels[self.held].split(self.sizes)
        return torch.cat([(totals - part.bincount(minlength=self.classes))[part] for part in parts])
