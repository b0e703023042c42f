"""`cgl learn` and `cgl predict`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from cgl_ext.cli.options import FILES, Device, Encoding, Epochs, IdColumn, option, taking
from cgl_ext.cli.state_info import batch_line, counted
from cgl_ext.cli.values import parse_pairs, parse_value


def _file(name: str, text: str) -> Any:
    return option(name, "FILE", text)


State = Annotated[Path, typer.Argument(metavar="STATE", help="The folder that keeps the model.")]


@taking(FILES)
def learn(
    state: State,
    nodes: Annotated[Path | None, _file("--nodes", "New nodes: id, label, features.")] = None,
    edges: Annotated[Path | None, _file("--edges", "New edges: source, target.")] = None,
    features: Annotated[
        Path | None, _file("--features", "Features apart from the nodes: .npy, .npz or a table.")
    ] = None,
    labels: Annotated[Path | None, _file("--labels", "Labels of known nodes: id, label.")] = None,
    strategy: Annotated[
        str | None,
        option("--strategy", "NAME", "By default analytic; the others are those of cgl run."),
    ] = None,
    backbone: Annotated[
        str | None, option("--backbone", "gcn|sgc|sage|gin", "For a strategy that takes one.")
    ] = None,
    epochs: Epochs = None,
    settings: Annotated[
        list[str] | None, option("--set", "KEY=VALUE", "Any setting, such as budget=100.")
    ] = None,
    seed: Annotated[int | None, option("--seed", "N", "By default 0.")] = None,
    directed: Annotated[
        bool, typer.Option("--directed", help="Only an edge's target sees its source.")
    ] = False,
    device: Device = None,
    drop_new_features: Annotated[
        bool,
        typer.Option("--drop-new-features", help="Leave out features that the first batch lacked."),
    ] = False,
    **columns: Any,
) -> None:
    """Learn a batch of your own graph, and keep the model in a folder.

    The first batch fixes the strategy and its settings. Column names are remembered.
    """
    given = {name: value for name, value in (locals() | columns).items() if value is not None}
    from cgl_ext.data.options import FileOptions
    from cgl_ext.learner import Learner
    from cgl_ext.learner.recipe import arguments_from, require_choices
    from cgl_ext.state.folder import Folder
    from cgl_ext.tabular import learn_files

    options = FileOptions(**{f.name: given[f.name] for f in fields(FileOptions) if f.name in given})
    files = {
        role: given[role] for role in ("nodes", "edges", "features", "labels") if role in given
    }
    choices = parse_pairs(settings or (), "--set", parse_value)
    choices |= {name: given[name] for name in ("backbone", "epochs", "seed") if name in given}
    choices |= {"directed": True} if directed else {}

    folder = Folder(state)
    # A new state is locked only as it is saved, so that a refused first batch leaves no folder.
    exists = folder.manifest() is not None
    with folder.locked() if exists else nullcontext():
        if exists:
            learner = Learner.load(folder, device=device or "auto", strategy=strategy)
            require_choices(learner.recipe, choices)
        else:
            learner = Learner(
                **arguments_from(strategy or "stacked", choices), device=device or "auto"
            )
        with _progress() as progress:
            notes = learn_files(learner, **files, options=options, progress=progress)
        learner.save(folder)

    for note in [*notes, *learner.notes]:
        typer.echo(f"Note: {note}", err=True)
    classes = counted(len(learner.classes), "class", "classes")
    typer.echo(f"Batch {len(learner.batches)}: {batch_line(learner.batches[-1])}.")
    typer.echo(f"{state} now has {counted(learner.num_nodes, 'node')} and {classes}.")


def predict(
    state: State,
    out: Annotated[
        Path | None, _file("--out", "A .csv, .tsv, .gz or .parquet. By default standard output.")
    ] = None,
    ids: Annotated[Path | None, _file("--ids", "The nodes to predict. By default all.")] = None,
    strategy: Annotated[
        str | None, option("--strategy", "module:Class", "If the state was made with your own.")
    ] = None,
    device: Device = None,
    id: IdColumn = None,
    encoding: Encoding = None,
) -> None:
    """Write each node's id, most likely label, and that label's probability."""
    from cgl_ext.data.options import FileOptions
    from cgl_ext.learner import Learner
    from cgl_ext.state.folder import Folder
    from cgl_ext.tabular import predict_table
    from cgl_ext.tabular.writing import check_destination, rounded, write_csv, write_predictions

    folder = Folder(state)
    if out is not None and out != Path("-"):
        check_destination(out, False)
    learner = Learner.load(folder, device=device or "auto", strategy=strategy)
    table = predict_table(learner, ids, FileOptions(id=id, encoding=encoding or "utf-8"))
    if out is None or out == Path("-"):
        marked = write_csv(rounded(table), sys.stdout.buffer, bom=False)
    else:
        marked = write_predictions(table, out)
        typer.echo(f"Wrote {counted(len(table), 'prediction')} to {out}.", err=True)
    if marked:
        typer.echo(
            f"Note: an apostrophe keeps {counted(marked, 'cell')} from being taken for a formula; "
            "--out FILE.parquet has the exact text",
            err=True,
        )


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """A bar of epochs, on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bars = Progress(console=console, transient=True, redirect_stdout=False)
    task = bars.add_task("Learning", total=None)
    with bars if console.is_terminal else nullcontext():
        yield lambda epoch, epochs: bars.update(task, completed=epoch, total=epochs)
