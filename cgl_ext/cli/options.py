"""Options that several commands take."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, metavar: str, text: str) -> Any:
    """An option whose help says what its default is."""
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def taking(*groups: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Give a command groups of options, which reach its `**keywords`: None if not typed."""

    def decorate(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for group in groups
            for name, kind in group.items()
        ]
        command.__signature__ = inspect.Signature([*own, *shared])
        return command

    return decorate


def _text(name: str, metavar: str, text: str) -> Any:
    return Annotated[str | None, option(name, metavar, text)]


def _texts(name: str, metavar: str, text: str) -> Any:
    return Annotated[list[str] | None, option(name, metavar, text)]


def _count(name: str, text: str) -> Any:
    return Annotated[int | None, option(name, "N", text)]


def _folder(name: str, text: str) -> Any:
    return Annotated[Path | None, option(name, "DIR", text)]


def _column(role: str, holds: str) -> Any:
    return option(f"--{role}-column", "NAME", f'The column of {holds}, if not "{role}".')


Device = Annotated[str | None, option("--device", "auto|cpu|cuda", "By default a GPU if usable.")]
Epochs = Annotated[int | None, option("--epochs", "N", "Epochs a task. By default 200.")]
IdColumn = Annotated[str | None, _column("id", "node ids")]
Encoding = Annotated[str | None, option("--encoding", "NAME", "If not Unicode or cp1252.")]

# By the names of `FileOptions`.
FILES = {
    "id": IdColumn,
    "label": Annotated[str | None, _column("label", "labels")],
    "time": Annotated[str | None, _column("time", "times, which is no feature")],
    "source": Annotated[str | None, _column("source", "the nodes that edges leave")],
    "target": Annotated[str | None, _column("target", "the nodes that edges enter")],
    "ignore": _texts("--ignore", "COLUMN", "A column that is no feature; repeatable."),
    "keep": _texts("--keep", "COLUMN", "Use a column that would be left out or questioned."),
    "categories": _texts("--category", "COLUMN", "Read a column as categories; repeatable."),
    "missing_labels": _texts("--missing-label", "TEXT", 'A label that means "unknown".'),
    "class_labels": _texts("--class-label", "TEXT", "A label such as NA that is a class."),
    "skip_unknown_edges": Annotated[
        bool | None,
        typer.Option("--skip-unknown-edges", help="Drop and count edges whose end is no node."),
    ],
    "sheet": _text("--sheet", "NAME", "A workbook's sheet, if several would fit."),
    "encoding": Encoding,
    "date_order": _text("--date-order", "dmy|mdy", "For 01/02/2024, if the dates leave it open."),
    "decimal": _text("--decimal", ".|,", "The decimal mark, if the numbers leave it open."),
}

# By the names of the arguments of `cgl_ext.run`.
EXPERIMENT = {
    "data": _texts(
        "--data",
        "NAME|PATH",
        "A named data set (citeseer, cora, pubmed, corafull, ogbn-arxiv, ogbn-products, reddit) "
        "or a path; commas separate several. By default a generated graph.",
    ),
    "strategies": _texts(
        "--strategy",
        "A,B+ssrm",
        "Any of bare, joint, ewc, mas, lwf, gem, twp, ergnn, metaclgraph, ssm, cat, puma, delome "
        "(each also with +ssrm), tem, analytic, stacked, and your own as module:Class.",
    ),
    "scenario": _text(
        "--scenario", "class|task|time|given", "By default class; commas give several."
    ),
    "edges": _text(
        "--edges", "evolving|isolated|full", "By default evolving; commas give several."
    ),
    "preset": _text("--preset", "NAME", "A paper's protocol: ssrm-paper or metaclgraph-paper."),
    "seeds": _count("--seeds", "Use seeds 0 to N - 1. By default 1; in a sweep 3."),
    "epochs": Epochs,
    "settings": _texts(
        "--set",
        "KEY=VALUE",
        "Any setting, such as lr=0.01, ergnn.budget=100, split=given, class_order=4,0,2, "
        "accuracy=f1, patience=20 or backbone=module:function.",
    ),
    "callbacks": _texts("--callback", "MODULE:FUNCTION", "Called after each epoch and each task."),
    "device": Device,
    "data_root": _folder("--data-root", "Where named data sets are kept."),
    "out": _folder("--out", "Gets result.json, and the progress that the same command resumes."),
    "jobs": _count("--jobs", "Runs at once. By default 1; a sweep fills the cores or the GPUs."),
    "threads": _count("--threads", "CPU threads a run. By default its share; in a sweep 1."),
}
