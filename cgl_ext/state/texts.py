"""The cells of the columns of categories and of free text, as users' tables had them."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypedDict


class Run(TypedDict):
    """The cells of the nodes from `first` on, by column."""

    first: int
    columns: dict[str, list[str]]


class Texts:
    """Some runs, or a function that reads them when they are first needed."""

    def __init__(self, source: list[Run] | Callable[[], list[Run]]) -> None:
        self._source = source

    @cached_property
    def runs(self) -> list[Run]:
        return self._source() if callable(self._source) else self._source

    @staticmethod
    def of(first: int, columns: dict[str, list[str]]) -> tuple[Texts, ...]:
        """What a learner keeps of these columns: nothing if there are none."""
        return (Texts([Run(first=first, columns=columns)]),) if columns else ()


def whole_columns(texts: Iterable[Texts], num_nodes: int) -> dict[str, list[str]]:
    """Each column for all nodes, as a new list. A node without a cell has the empty text."""
    columns: dict[str, list[str]] = {}
    for run in (run for each in texts for run in each.runs):
        for name, cells in run["columns"].items():
            if name not in columns:
                columns[name] = [""] * num_nodes
            columns[name][run["first"] : run["first"] + len(cells)] = cells
    return columns
