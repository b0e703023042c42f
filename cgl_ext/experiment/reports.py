"""`report`: the tables and figures of one or more results, as files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cgl_ext._errors import require
from cgl_ext._files import replacing
from cgl_ext.experiment.grouping import Entry, protocol_warnings
from cgl_ext.experiment.results import load_result
from cgl_ext.experiment.tables import (
    Table,
    as_csv,
    as_latex,
    as_markdown,
    as_text,
    escape_markdown,
    make_summaries,
    make_tables,
)


@dataclass(frozen=True)
class Report:
    """What `report` made. Printing it gives the tables and the notes.

    Attributes:
        tables: One for each data set and protocol, then any across data sets.
        notes: Differences of protocol, failed runs, and figures that the results cannot give.
        files: Everything written.
    """

    tables: list[Table]
    notes: list[str]
    files: list[Path]

    def __str__(self) -> str:
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return f"{as_text(self.tables)}\n\n{notes}".rstrip()


def report(*folders: str | os.PathLike[str], figures: bool = True) -> Report:
    """Write the tables and figures of the results in `folders` into the first of them.

    The files are report.md, table.csv, table.tex, and a PNG and a PDF of each figure.
    """
    require(len(folders) > 0, "report needs the folder of at least one result")
    paths = list({Path(folder).resolve(): Path(folder) for folder in folders}.values())
    out = paths[0] if paths[0].is_dir() else paths[0].parent
    entries: list[Entry] = []
    notes = []
    for path in paths:
        result = load_result(path)
        entries += ({**entry, "folder": str(path)} for entry in result["results"])
        if failures := result.get("failures"):
            notes.append(f"{len(failures)} runs in {path} failed and are left out.")
    require(len(entries) > 0, f"every run in {', '.join(map(str, paths))} failed")
    tables = make_tables(entries) + make_summaries(entries)
    notes = protocol_warnings(entries) + notes
    page = [
        "# Results\n\nAccuracies are in per cent, on test nodes: "
        "the mean over seeds ± the standard deviation.\n",
        *(f"> {escape_markdown(note)}\n" for note in notes),
        *map(as_markdown, tables),
    ]
    files: list[Path] = []
    if figures:
        pictures, missing = _draw(entries, out, files)
        page += ["## Figures\n", *pictures]
        notes += missing
    texts = {
        "report.md": "\n".join(page),
        "table.csv": as_csv(entries),
        "table.tex": "% Needs \\usepackage{booktabs,graphicx}.\n"
        + "\n".join(map(as_latex, tables)),
    }
    for name, text in texts.items():
        with replacing(out / name) as temporary:
            temporary.write_text(text, encoding="utf-8", newline="")
    return Report(tables, notes, [*(out / name for name in texts), *files])


def _draw(entries: Sequence[Entry], out: Path, files: list[Path]) -> tuple[list[str], list[str]]:
    """Add the figures to `files`; returns their Markdown, and what the missing kinds need."""
    import matplotlib

    from cgl_ext.experiment.figures import KINDS, STYLE

    pictures, missing = [], []
    with matplotlib.rc_context(STYLE):
        for kind, (draw, needs) in KINDS.items():
            before = len(files)
            for title, figure in draw(entries):
                name = "-".join(re.findall(r"\w+", f"{kind} {title}"))[:180]
                while out / f"{name}.png" in files:
                    name += "_"
                for suffix in ("png", "pdf"):
                    files.append(out / f"{name}.{suffix}")
                    with replacing(files[-1]) as temporary:
                        figure.savefig(temporary, format=suffix)
                pictures.append(f"![{escape_markdown(f'{kind}: {title}')}]({name}.png)\n")
            if len(files) == before:
                missing.append(f"No {kind} figure: it needs {needs}.")
    return pictures, missing
