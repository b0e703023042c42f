"""Tables as text, Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import rich.box
import rich.console
import rich.table

from cgl_ext._spreadsheet import escaped
from cgl_ext.experiment.reporting.grouping import Entry
from cgl_ext.experiment.reporting.tables import ResultTable


def as_text(tables: Iterable[ResultTable]) -> str:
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
    # An underscore within a word is safe.
    special = r"[\\`*\[\]<>|&$#!~]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def as_markdown(table: ResultTable) -> str:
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
        **{"[": "{[}", "*": "{*}", "±": r"$\pm$", "≥": r"$\geq$", "\n": " "},
    }
)


def as_latex(table: ResultTable, warnings: Sequence[str] = ()) -> str:
    """A `table` environment in the style of booktabs, shrunk if it is wider than the text."""

    def line(row: Sequence[str], at: int | None = None) -> str:
        cells = [re.sub(r"^-(?=\d)", "$-$", cell.translate(_LATEX)) for cell in row]
        marked = (
            rf"\textbf{{{cell}}}" if (at, column) in table.best else cell
            for column, cell in enumerate(cells)
        )
        return " & ".join(marked) + r" \\"

    sentences = [f"{table.title}.", *["The best is in bold."] * bool(table.best), *warnings]
    caption = " ".join(sentences).translate(_LATEX)
    columns = "".join("r" if numeric else "l" for numeric in table.numeric)
    lines = [
        *(r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(table.header), r"\midrule"),
        *(line(row, at) for at, row in enumerate(table.rows)),
        *(r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""),
    ]
    return "\n".join(lines)


def as_csv(entries: Sequence[Entry]) -> str:
    """A row for each entry, with unrounded figures and a column for each setting."""
    averaged = ("ap", "af", "faf", "val_ap", "fwt")
    figures = [f"{name}{end}" for name in averaged for end in ("", "_std")]
    rows = [
        {
            **{name: entry.get(name) for name in ("data", "strategy", *figures)},
            **{name: entry.get(name) for name in ("seconds", "stored_bytes", "replay_bytes")},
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
    return escaped(value) if isinstance(value, str) else value
