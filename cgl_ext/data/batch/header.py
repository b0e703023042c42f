"""Column names, and the rule for where a table starts below a title or comments."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median_low
from typing import NamedTuple
from unicodedata import normalize

from cgl_ext.data.options import FileOptions

HEADER_WITHIN_LINES = 50
COMMENT_SIGNS = ("#", "%")

# The names tried in turn for each role, unless an option gives one.
USUAL_NAMES = {
    "id": ("id", "node_id", "node"),
    "label": ("label", "target", "class"),
    "time": ("time",),
    "source": ("source", "src", "from", "id_1"),
    "target": ("target", "dst", "to", "id_2"),
}


@lru_cache(1024)
def header_key(name: str) -> str:
    """A column's name as it is matched: "Node ID" and "node_id" are the same."""
    bare = name.strip().removeprefix("#").strip() or name
    return re.sub(r"[\s_-]+", "_", normalize("NFC", bare).casefold())


def names_for(role: str, options: FileOptions) -> tuple[str, ...]:
    """The names that the column for `role` may have, best first."""
    given = getattr(options, role)
    return USUAL_NAMES[role] if given is None else (given,)


def is_named(name: str, names: Sequence[str]) -> bool:
    """Whether an option's list of columns has `name`."""
    return bool(names) and header_key(name) in map(header_key, names)


class Start(NamedTuple):
    """The row with which a table starts: its header, or else its first row of data."""

    row: int
    has_header: bool


@dataclass(frozen=True)
class Layout:
    """What a reader expects of a table.

    Attributes:
        holds: What the rows are, such as "edges". A workbook's sheet of that name is preferred.
        roles: The columns that it needs, each with the names that it may have.
        is_data: Recognises a row of a table that has no header, and those columns in that order.
            None if there must be a header.
    """

    holds: str
    roles: Mapping[str, tuple[str, ...]]
    is_data: Callable[[list[str]], bool] | None = None

    def is_header(self, cells: list[str]) -> bool:
        """Whether a row has a name for every role."""
        text = normalize("NFC", " ".join(cells)).casefold()
        for names in self.roles.values():
            # The search in the whole row spares the rows of a wide table a look at each cell.
            keys = {key for key in map(header_key, names) if key.partition("_")[0] in text}
            if not keys or keys.isdisjoint(map(header_key, cells)):
                return False
        return True

    def find_start(self, rows: list[list[str]]) -> Start | None:
        """Where the table starts among a file's first rows, whose cells are trimmed."""
        headers = [at for at, cells in enumerate(rows) if self.is_header(cells)]
        if self.is_data is not None:
            # A comment is a header only if the rows below it fit it.
            headers = [at for at in headers if not _is_remark(rows[at]) or fits_below(rows, at)]
            for at, cells in enumerate(rows):
                # In a bare list of ids, a node may itself be called "id" or "node".
                if any(cells) and (at not in headers or len(cells) == 1) and self.is_data(cells):
                    return Start(at, has_header=False)
                if at in headers or (any(cells) and not _is_remark(cells)):
                    break
        # A line such as "ID,4711" among an export's details gives way to a wider header below.
        filled = [sum(map(bool, cells)) for cells in rows]
        wide = [at for at in headers if filled[at] > 2 and fits_below(rows, at)]
        if wide and filled[headers[0]] == 2 and median_low(filled[wide[0] :]) > 2:
            return Start(wide[0], has_header=True)
        return Start(headers[0], has_header=True) if headers else None


def fits_below(rows: list[list[str]], at: int) -> bool:
    """Whether the next row that is no comment has as many cells as row `at`, if there is one."""
    below = (cells for cells in rows[at + 1 :] if any(cells) and not _is_remark(cells))
    return len(next(below, rows[at])) == len(rows[at])


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith((*COMMENT_SIGNS, "sep="))
