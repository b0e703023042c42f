"""The text that users' files have for nodes, classes and feature columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any


@dataclass(frozen=True, repr=False)
class Names:
    """What `Learner.learn` added has no name here until `completed` gives it one."""

    ids: list[str | None] = field(default_factory=list)  # of the first nodes; None if removed
    labels: dict[int, str] = field(default_factory=dict)
    features: tuple[str, ...] | None = None
    schema: dict[str, Any] | None = None  # each column's kind, as `Schema.to_json` gives it
    options: dict[str, Any] = field(default_factory=dict)  # the `FileOptions` that are remembered

    def completed(self, num_nodes: int, classes: Iterable[int]) -> Names:
        """With every node and class named: by its number, after a `#` if that name is taken."""
        unnamed = [label for label in classes if label not in self.labels]
        labels = dict(zip(unnamed, _spelled(unnamed, self.labels.values()), strict=True))
        ids = _spelled(range(len(self.ids), num_nodes), self.ids)
        return replace(
            self, ids=[*self.ids, *ids] if ids else self.ids, labels=self.labels | labels
        )

    def with_labels(self, names: Iterable[str]) -> Names:
        """With a number for each new name: the one that it spells if free, or the lowest free."""
        labels = dict(self.labels)
        new = sorted({*names} - {*labels.values()})
        for name in new:
            if name.isdecimal() and len(name) < 19 and name == str(int(name)):
                labels.setdefault(int(name), name)
        free, named = (label for label in count() if label not in labels), {*labels.values()}
        labels |= {next(free): name for name in new if name not in named}
        return replace(self, labels=labels)


def _spelled(numbers: Sequence[int], taken: Iterable[str | None]) -> list[str]:
    names = [*map(str, numbers)]
    if names and (taken := {*taken}):
        while not taken.isdisjoint(names):
            names = [f"#{name}" if name in taken else name for name in names]
    return names
