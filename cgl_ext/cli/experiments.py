"""`cgl run`, `cgl sweep` and `cgl report`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from cgl_ext.cli.values import parse_pairs, parse_value, parse_values, read_sweep_file


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


Data = Annotated[
    list[str] | None,
    _option(
        "--data",
        "NAME|PATH",
        "A named data set (citeseer, cora, pubmed, corafull, ogbn-arxiv, ogbn-products, reddit) "
        "or a path; commas separate several. By default a generated graph.",
    ),
]
Strategies = Annotated[
    list[str] | None,
    _option(
        "--strategy",
        "A,B+ssrm",
        "Any of bare, joint, ewc, mas, lwf, gem, twp, ergnn, metaclgraph (each also with +ssrm), "
        "tem, analytic, and your own as module:Class.",
    ),
]
Scenario = Annotated[
    str | None, _option("--scenario", "class|task|time", "By default class; commas give several.")
]
Edges = Annotated[
    str | None,
    _option("--edges", "evolving|isolated|full", "By default evolving; commas give several."),
]
Preset = Annotated[
    str | None, _option("--preset", "NAME", "A paper's protocol: ssrm-paper or metaclgraph-paper.")
]
Seeds = Annotated[
    int | None, _option("--seeds", "N", "Use seeds 0 to N - 1. By default 1; in a sweep 3.")
]
Epochs = Annotated[int | None, _option("--epochs", "N", "Epochs a task. By default 200.")]
Settings = Annotated[
    list[str] | None,
    _option("--set", "KEY=VALUE", "Any setting, such as lr=0.01, budget=100 or ergnn.budget=100."),
]
Device = Annotated[str | None, _option("--device", "auto|cpu|cuda", "By default a GPU if usable.")]
DataRoot = Annotated[Path | None, _option("--data-root", "DIR", "Where named data sets are kept.")]
Out = Annotated[
    Path | None,
    _option("--out", "DIR", "Gets result.json, and the progress that the same command resumes."),
]
Jobs = Annotated[
    int | None,
    _option("--jobs", "N", "Runs at once. By default 1; a sweep fills the cores or the GPUs."),
]
Threads = Annotated[
    int | None,
    _option("--threads", "N", "CPU threads a run. By default its share of all; in a sweep 1."),
]


def run(
    data: Data = None,
    strategies: Strategies = None,
    scenario: Scenario = None,
    edges: Edges = None,
    preset: Preset = None,
    seeds: Seeds = None,
    epochs: Epochs = None,
    settings: Settings = None,
    device: Device = None,
    data_root: DataRoot = None,
    out: Out = None,
    jobs: Jobs = None,
    threads: Threads = None,
) -> None:
    """Compare strategies on a stream of tasks, and print their AP and AF."""
    arguments = _arguments(locals())
    from cgl_ext import experiment

    _perform(experiment.run, arguments)


def sweep(
    file: Annotated[
        Path | None, typer.Argument(help="A TOML file of the same choices; options override it.")
    ] = None,
    data: Data = None,
    strategies: Strategies = None,
    grid: Annotated[
        list[str] | None,
        _option("--grid", "KEY=A,B", "Values to choose among, such as budget=10,100."),
    ] = None,
    scenario: Scenario = None,
    edges: Edges = None,
    preset: Preset = None,
    seeds: Seeds = None,
    epochs: Epochs = None,
    settings: Settings = None,
    device: Device = None,
    data_root: DataRoot = None,
    out: Out = None,
    jobs: Jobs = None,
    threads: Threads = None,
    ray: Annotated[str | None, _option("--ray", "ADDRESS", "Run on this Ray cluster.")] = None,
) -> None:
    """Choose settings on validation nodes, and print test figures for the choice."""
    typed = _arguments(locals())
    arguments = read_sweep_file(typed.pop("file")) if file else {}
    named = {*typed, *typed.get("settings", ()), *typed.get("grid", ())}
    for table in ("settings", "grid"):
        kept = {key: value for key, value in arguments.pop(table, {}).items() if key not in named}
        typed[table] = kept | typed.get(table, {})
    arguments = {key: value for key, value in arguments.items() if key not in named} | typed
    from cgl_ext import experiment

    _perform(experiment.sweep, arguments)


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of results.")],
    figures: Annotated[bool, typer.Option(help="Draw the figures too.")] = True,
) -> None:
    """Write the tables and figures of results into the first folder."""
    from cgl_ext import experiment

    made = experiment.report(*folders, figures=figures)
    typer.echo(f"{made}\n\nWrote {len(made.files)} files; {made.files[0]} shows them.")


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


def _perform(call: Callable[..., Any], arguments: dict[str, Any]) -> None:
    from cgl_ext.experiment import RunsFailedError

    out = arguments.get("out")
    try:
        result = call(**arguments)
    except RunsFailedError as error:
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
