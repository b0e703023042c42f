"""Results as tables, and tables as text, Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import rich.box
import rich.console
import rich.filesize
import rich.table

from cgl_ext.experiment.grouping import Entry, by_protocol, distinctions, grouped, setting_title


@dataclass(frozen=True)
class Table:
    """Cells of plain text. The first column and any `settings` are words; the rest, numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it is aligned to the right."""
        return [name not in ("strategy", "settings") for name in self.header]


def make_tables(entries: Sequence[Entry]) -> list[Table]:
    """A table for each data set and protocol."""
    return [_table(title, group) for title, group in by_protocol(entries).items()]


def _table(title: str, entries: Sequence[Entry]) -> Table:
    rows = [
        {
            "strategy": entry["strategy"],
            "settings": settings,
            **{name.upper(): _with_spread(entry, name) for name in ("ap", "af", "faf")},
            "seconds": f"{entry['seconds']:.2f}" if "seconds" in entry else "",
            "stored": _size(entry["stored_bytes"]) if "stored_bytes" in entry else "",
            "seeds": str(len(entry["runs"])),
        }
        for entry, settings in zip(entries, distinctions(entries), strict=True)
    ]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    return Table(title, header, [[row[name] for name in header] for row in rows])


def make_summaries(entries: Sequence[Entry]) -> list[Table]:
    """Strategies against data sets, as papers print them, wherever several data sets were run."""
    tables = []
    for title, group in grouped(entries, setting_title).items():
        by_data = grouped(group, lambda entry: entry["data"])
        cells = {(entry["strategy"], entry["data"]): entry for entry in group}
        if len(by_data) > 1 and len(cells) == len(group):
            columns = [(data, name) for data in by_data for name in ("ap", "af")]
            rows = [
                [strategy, *(_with_spread(cells.get((strategy, d)), name) for d, name in columns)]
                for strategy in dict.fromkeys(entry["strategy"] for entry in group)
            ]
            header = ["strategy", *(f"{data} {name.upper()}" for data, name in columns)]
            tables.append(Table(title, header, rows))
    return tables


def _with_spread(entry: Entry | None, name: str) -> str:
    if entry is None:
        return "-"
    spread = f" ± {entry[f'{name}_std']:.1f}" if len(entry["runs"]) > 1 else ""
    return f"{round(entry[name], 1) + 0:.1f}{spread}"  # adding 0 turns -0.0 into 0.0


def _size(count: float) -> str:
    return rich.filesize.decimal(round(count)) if count else "0"


def as_text(tables: Iterable[Table]) -> str:
    """For a terminal; no cell is ever cut short or wrapped."""
    console = rich.console.Console(
        file=io.StringIO(), width=10_000, color_system=None, markup=False, emoji=False
    )
    blocks = []
    for table in tables:
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name, numeric in zip(table.header, table.numeric, strict=True):
            grid.add_column(name, justify="right" if numeric else "left")
        for row in table.rows:
            grid.add_row(*row)
        with console.capture() as captured:
            console.print(grid)
        blocks.append(f"{table.title}\n{captured.get()}")
    return "\n".join(blocks).rstrip()


def escape_markdown(text: str) -> str:
    """`text` with nothing left that Markdown would act on."""
    special = r"[\\`*\[\]<>|&$#!~]|(?<![^\W_])_|_(?![^\W_])"  # an underscore within a word is safe
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def as_markdown(table: Table) -> str:
    """A heading and a pipe table."""
    header, *rows = (list(map(escape_markdown, row)) for row in (table.header, *table.rows))
    rule = ["---:" if numeric else "---" for numeric in table.numeric]
    lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
    return f"## {escape_markdown(table.title)}\n\n{''.join(lines)}"


_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "#$%&_{}"},
        **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
        **{"[": "{[}", "*": "{*}", "±": r"$\pm$", "\n": " "},
    }
)


def as_latex(table: Table) -> str:
    """A `table` environment in the style of booktabs, shrunk if it is wider than the text."""

    def line(row: Sequence[str]) -> str:
        cells = (re.sub(r"^-(?=\d)", "$-$", cell.translate(_LATEX)) for cell in row)
        return " & ".join(cells) + r" \\"

    columns = "".join("r" if numeric else "l" for numeric in table.numeric)
    lines = [
        *(r"\begin{table}", r"\centering", rf"\caption{{{table.title.translate(_LATEX)}}}"),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(table.header), r"\midrule"),
        *map(line, table.rows),
        *(r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""),
    ]
    return "\n".join(lines)


def as_csv(entries: Sequence[Entry]) -> str:
    """A row for each entry, with unrounded figures and a column for each setting."""
    figures = [f"{name}{end}" for name in ("ap", "af", "faf", "val_ap") for end in ("", "_std")]
    rows = [
        {
            **{name: entry.get(name) for name in ("data", "strategy", *figures)},
            **{name: entry.get(name) for name in ("seconds", "stored_bytes")},
            "seeds": len(entry["runs"]),
            **entry["protocol"],
            **entry["training"],
            **entry["settings"],
        }
        for entry in entries
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writerow({name: _inert(name) for name in writer.fieldnames})
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
