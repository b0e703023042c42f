"""`cgl run`, `cgl sweep` and `cgl report`."""

import gc
import shlex
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from cgl_ext._errors import require
from cgl_ext.cli.options import EXPERIMENT, FILES, option, taking
from cgl_ext.cli.values import parse_pairs, parse_value, parse_values, read_sweep_file


@taking(EXPERIMENT, FILES)
def run(**options: Any) -> None:
    """Compare strategies on a stream of tasks, and print their AP and AF."""
    _perform("run", _arguments(options))


@taking(EXPERIMENT, FILES)
def sweep(
    file: Annotated[
        Path | None, typer.Argument(help="A TOML file of the same choices; options override it.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        option("--grid", "KEY=A,B", "Values to choose among, such as budget=10,100."),
    ] = None,
    ray: Annotated[str | None, option("--ray", "ADDRESS", "Run on this Ray cluster.")] = None,
    **options: Any,
) -> None:
    """Choose settings on validation nodes, and print test figures for the choice."""
    typed = _arguments({**options, "grid": grid, "ray": ray})
    arguments = read_sweep_file(file) if file else {}
    named = {*typed, *typed.get("settings", ()), *typed.get("grid", ())}
    for table in ("settings", "grid"):
        kept = {key: value for key, value in arguments.pop(table, {}).items() if key not in named}
        typed[table] = kept | typed.get(table, {})
    _perform("sweep", {key: arguments[key] for key in arguments if key not in named} | typed)


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of results.")],
    figures: Annotated[bool, typer.Option(help="Draw the figures too.")] = True,
) -> None:
    """Write the tables and figures of results into the first folder."""
    made = _experiment().report(*folders, figures=figures)
    typer.echo(f"{made}\n\nWrote {len(made.files)} files; {made.files[0]} shows them.")


def _experiment() -> Any:
    """The package `cgl_ext.experiment`. Importing it, and with it torch, is most of a short run."""
    if "torch" not in sys.modules:
        # Imports make many objects and no garbage, so the collector is told to skip them for good.
        gc.disable()
        import_module("cgl_ext.experiment")
        gc.freeze()
        gc.enable()
    return import_module("cgl_ext.experiment")


def _arguments(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as the Python call takes them."""
    given = {name: value for name, value in options.items() if value not in (None, [])}
    parsers: dict[str, Callable[[Any], Any]] = {
        "data": lambda texts: [source for text in texts for source in _sources(text)],
        "scenario": parse_value,
        "edges": parse_value,
        "settings": lambda pairs: parse_pairs(pairs, "--set", parse_value),
        "grid": lambda pairs: parse_pairs(pairs, "--grid", parse_values),
    }
    return given | {name: parse(given[name]) for name, parse in parsers.items() if name in given}


def _sources(text: str) -> list[str]:
    return [text] if Path(text).exists() else [part.strip() for part in text.split(",")]


def _perform(call: str, arguments: dict[str, Any]) -> None:
    experiment = _experiment()
    from cgl_ext.data import FileOptions, load_dataset

    if columns := {name: arguments.pop(name) for name in FILES if name in arguments}:
        require("data" in arguments, "column names need --data, with a folder of your own tables")
        root, options = arguments.get("data_root"), FileOptions(**columns)
        arguments["data"] = [load_dataset(one, root, options=options) for one in arguments["data"]]
    out = arguments.get("out")
    try:
        result = getattr(experiment, call)(**arguments)
    except experiment.RunsFailedError as error:
        if error.result["results"]:
            typer.echo(f"\n{error.result}\n")
        raise
    except KeyboardInterrupt:
        typer.echo("Stopped." + (" The same command goes on from here." if out else ""), err=True)
        raise typer.Exit(130) from None
    typer.echo(f"\n{result}\n")
    for note in result["notes"]:
        typer.echo(f"Note: {note}")
    for failure in result["failures"]:
        typer.echo(f"Left out: {failure['run']}: {failure['error']}")
    if out is None:
        typer.echo("Add --out DIR to keep these results and to resume after an interruption.")
    else:
        command = f"cgl report {shlex.quote(str(out))}"
        typer.echo(f"Wrote {Path(out) / 'result.json'}; `{command}` makes tables and figures.")
