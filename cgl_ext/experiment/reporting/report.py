"""`report`: the tables and figures of one or more results, as files."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cgl_ext._errors import require
from cgl_ext.experiment.reporting import formats
from cgl_ext.experiment.reporting.grouping import Entry, protocol_warnings
from cgl_ext.experiment.reporting.output import ReportOutput
from cgl_ext.experiment.reporting.results import load_result
from cgl_ext.experiment.reporting.tables import (
    ResultTable,
    legend,
    make_statistics,
    make_summaries,
    make_tables,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Report:
    """What `report` made. Printing it gives the tables and the notes.

    Attributes:
        tables: One for each data set and protocol, any across data sets, and the streams' sizes.
        notes: Differences of protocol, failed runs, and figures that the results cannot give.
        files: Everything written, with the Markdown page first.
        figures: The matplotlib figures, by the names of their files without the suffix.
    """

    tables: list[ResultTable]
    notes: list[str]
    files: list[Path]
    figures: dict[str, Figure]

    def __str__(self) -> str:
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return f"{formats.as_text(self.tables)}\n\n{legend(self.tables)}\n\n{notes}".rstrip()


def report(*folders: str | os.PathLike[str], figures: bool = True) -> Report:
    """Write the tables and figures of the results in `folders` into the first of them.

    The files are report.md, table.csv, table.tex, and a PNG and a PDF of each figure. Where a name
    is taken by a file that no report wrote, or that was edited since, ours gets a number.
    """
    require(len(folders) > 0, "report needs the folder of at least one result")
    paths = list({Path(folder).resolve(): Path(folder) for folder in folders}.values())
    entries: list[Entry] = []
    failed = []
    for path in paths:
        result = load_result(path)
        entries += ({**entry, "folder": str(path)} for entry in result["results"])
        if failures := result.get("failures"):
            failed.append(f"{len(failures)} runs in {path} failed and are left out.")
    require(len(entries) > 0, f"every run in {', '.join(map(str, paths))} failed")
    results, sizes = make_tables(entries) + make_summaries(entries), make_statistics(entries)
    warnings = protocol_warnings(entries)
    notes = warnings + failed
    page = [
        "# Results\n\nScores are in per cent, on test nodes: the mean over seeds ± the standard "
        f"deviation. {legend(results)}\n",
        *(f"> {formats.escape_markdown(note)}\n" for note in notes),
        *map(formats.as_markdown, results + sizes),
    ]
    latex = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        *(formats.as_latex(table, warnings) for table in results),
        *map(formats.as_latex, sizes),
    ]
    with ReportOutput(paths[0] if paths[0].is_dir() else paths[0].parent) as output:
        drawn = _draw(entries, output, page, notes) if figures else {}
        pictures = len(output.files)
        output.write("report", {"md": "\n".join(page).encode()})
        output.write("table", {"csv": formats.as_csv(entries).encode()})
        output.write("table", {"tex": "\n".join(latex).encode()})
    if spared := ", ".join(path.name for path in output.spared):
        notes.append(
            f"Left as they are, since they may hold your own work: {spared}. "
            "The new files have a number in their names instead."
        )
    return Report(results + sizes, notes, output.files[pictures:] + output.files[:pictures], drawn)


def _draw(
    entries: Sequence[Entry], output: ReportOutput, page: list[str], notes: list[str]
) -> dict[str, Figure]:
    """Write the figures, and add them to `page` and what the missing kinds need to `notes`."""
    import matplotlib

    from cgl_ext.experiment.reporting.figures import KINDS
    from cgl_ext.experiment.reporting.style import STYLE, Palette

    drawn: dict[str, Figure] = {}
    palette = Palette(entries)
    page.append("## Figures\n")
    with matplotlib.rc_context(STYLE):
        for kind, (draw, needs) in KINDS.items():
            before = len(drawn)
            for title, figure in draw(entries, palette):
                stem = "-".join(re.findall(r"\w+", f"{kind} {title}"))[:180]
                name = output.write(stem, {end: _rendered(figure, end) for end in ("png", "pdf")})
                drawn[name] = figure
                page.append(f"![{formats.escape_markdown(f'{kind}: {title}')}]({name}.png)\n")
            if len(drawn) == before:
                notes.append(f"No {kind} figure: it needs {needs}.")
    return drawn


def _rendered(figure: Figure, suffix: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=suffix)
    return content.getvalue()
