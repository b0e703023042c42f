"""Results as tables of plain text."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import rich.filesize

from cgl_ext.experiment.reporting.grouping import (
    Entry,
    by_protocol,
    distinctions,
    grouped,
    setting_title,
)

_MEANINGS = {
    "AP": "mean score on all tasks at the end",
    "AF": "mean change on earlier tasks (negative is forgetting)",
    "FAF": "AF with the last task's 0 in the mean",
    "FWT": "points above chance on a task before learning it",
    "memory": "all that the strategy keeps or reads again",
}


@dataclass(frozen=True)
class ResultTable:
    """Cells of plain text. `best` has the row and column of the highest figures."""

    title: str
    header: list[str]
    rows: list[list[str]]
    best: frozenset[tuple[int, int]] = frozenset()

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it is aligned to the right."""
        return [name not in ("strategy", "settings", "stream") for name in self.header]


def legend(tables: Iterable[ResultTable]) -> str:
    """What the tables' columns mean, in a line."""
    headers = {name for table in tables for name in table.header}
    return " ".join(f"{name}: {text}." for name, text in _MEANINGS.items() if name in headers)


def make_tables(entries: Sequence[Entry]) -> list[ResultTable]:
    """A table for each data set and protocol."""
    return [_table(title, group) for title, group in by_protocol(entries).items()]


def _table(title: str, entries: Sequence[Entry]) -> ResultTable:
    # Where every task brings new classes, forward transfer is 0 by construction.
    recurring = entries[0]["protocol"].get("scenario") not in ("class", "task")
    figures = ("ap", "af", "faf", "fwt") if recurring else ("ap", "af", "faf")
    rows = [
        {
            "strategy": entry["strategy"],
            "settings": settings,
            **{name.upper(): _with_spread(entry, name) for name in figures},
            "seconds": f"{entry['seconds']:.2f}" if "seconds" in entry else "",
            "memory": _memory(entry),
            "seeds": str(len(entry["runs"])),
        }
        for entry, settings in zip(entries, distinctions(entries), strict=True)
    ]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [[row[name] for name in header] for row in rows]
    ranked = [at for at, name in enumerate(header) if name.lower() in figures]
    return ResultTable(title, header, cells, _best(cells, ranked))


def make_summaries(entries: Sequence[Entry]) -> list[ResultTable]:
    """Strategies against data sets, as papers print them, wherever several data sets were run."""
    tables = []
    for title, group in grouped(entries, setting_title).items():
        by_data = grouped(group, lambda entry: entry["data"])
        cells = {(entry["strategy"], entry["data"]): entry for entry in group}
        if len(by_data) > 1 and len(cells) == len(group):
            columns = [(data, name) for data in by_data for name in ("ap", "af")]
            rows = [
                [strategy, *(_with_spread(cells.get((strategy, d), {}), n) for d, n in columns)]
                for strategy in dict.fromkeys(entry["strategy"] for entry in group)
            ]
            header = ["strategy", *(f"{data} {name.upper()}" for data, name in columns)]
            tables.append(ResultTable(title, header, rows, _best(rows, range(1, len(header)))))
    return tables


def make_statistics(entries: Sequence[Entry]) -> list[ResultTable]:
    """The size of each stream, as in Table 1 of the SSRM paper, if the runs recorded any."""
    rows = []
    for title, group in by_protocol(entries).items():
        runs = {run.get("seed"): run for entry in group for run in entry["runs"] if "stream" in run}
        if runs:
            nodes, edges, classes = (
                statistics.fmean(run["stream"][name] for run in runs.values())
                for name in ("nodes", "edges", "classes")
            )
            tasks = len(next(iter(runs.values()))["matrix"])
            counts = nodes, edges, classes, tasks, nodes / tasks, edges / tasks
            rows.append([title, *(f"{count:,.0f}" for count in counts)])
    header = ["stream", "nodes", "edges", "classes", "tasks", "nodes a task", "edges a task"]
    return [ResultTable("The streams", header, rows)] if rows else []


def _best(rows: Sequence[Sequence[str]], columns: Iterable[int]) -> frozenset[tuple[int, int]]:
    """The cells with each column's highest mean as it is printed, unless all are level."""
    best = set()
    for column in columns:
        means = {at: float(row[column].split()[0]) for at, row in enumerate(rows) if row[column]}
        if len(set(means.values())) > 1:
            best |= {(at, column) for at, mean in means.items() if mean == max(means.values())}
    return frozenset(best)


def _with_spread(entry: Entry, name: str) -> str:
    if name not in entry:
        return ""
    spread = f" ± {entry[f'{name}_std']:.1f}" if len(entry["runs"]) > 1 else ""
    return f"{round(entry[name], 1) + 0:.1f}{spread}"  # Adding 0 turns -0.0 into 0.0.


def _memory(entry: Entry) -> str:
    """Results of release 0.1 left out the neighbourhoods that replay reads, so they are bounds."""
    if "replay_bytes" in entry:
        return _size(entry["replay_bytes"])
    return f"≥ {_size(entry['stored_bytes'])}" if "stored_bytes" in entry else ""


def _size(count: float) -> str:
    return rich.filesize.decimal(round(count)) if count else "0"
