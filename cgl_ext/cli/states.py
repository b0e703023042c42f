"""What the commands on a state share. They import torch only when they run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cgl_ext._errors import require
from cgl_ext.cli.options import option
from cgl_ext.cli.state_info import counted, shown
from cgl_ext.cli.values import parse_pairs, parse_value

if TYPE_CHECKING:
    from cgl_ext.data.options import FileOptions
    from cgl_ext.learner import Learner

State = Annotated[Path, typer.Argument(metavar="STATE", help="The folder that keeps the model.")]
OwnStrategy = Annotated[
    str | None, option("--strategy", "module:Class", "If the state was made with your own.")
]
Backbone = Annotated[
    str | None, option("--backbone", "gcn|sgc|sage|gin", "For a strategy that takes one.")
]
Settings = Annotated[
    list[str] | None, option("--set", "KEY=VALUE", "Any setting, such as budget=100.")
]


def files(name: str, text: str) -> Any:
    """An option that takes a file, and may be repeated."""
    return option(name, "FILE", f"{text} Repeatable.")


def one(paths: list[Path] | None, name: str) -> Path | None:
    """The file of an option that must not be repeated."""
    require(len(paths or ()) <= 1, f"{name} takes one file")
    return paths[0] if paths else None


def file_options(given: dict[str, Any]) -> FileOptions:
    """The options for reading files, among those that were typed."""
    from cgl_ext.data.options import FileOptions

    typed = {field.name: given.get(field.name) for field in fields(FileOptions)}
    return FileOptions(**{name: value for name, value in typed.items() if value is not None})


def choices(settings: list[str] | None, **typed: Any) -> dict[str, Any]:
    """The pairs of `--set`, and the options among `typed` that were given."""
    given = {name: value for name, value in typed.items() if value is not None}
    return parse_pairs(settings or (), "--set", parse_value) | given


def opened(state: Any, device: str | None, strategy: str | None = None) -> Learner:
    from cgl_ext.learner import Learner

    return Learner.load(state, device=device or "auto", strategy=strategy)


@contextmanager
def changing(state: Path, device: str | None, strategy: str | None = None) -> Iterator[Learner]:
    """The state's learner, which is saved if all goes well. Other writers are kept out."""
    from cgl_ext.state.folder import Folder

    folder = Folder(state)
    require(folder.manifest() is not None, f"there is no state in {state}")
    with folder.locked():
        learner = opened(folder, device, strategy)
        yield learner
        learner.save(folder)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar of epochs, on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bars = Progress(console=console, transient=True, redirect_stdout=False)
    task = bars.add_task("Learning", total=None)
    with bars if console.is_terminal else nullcontext():
        yield lambda epoch, epochs: bars.update(task, completed=epoch, total=epochs)


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"Note: {shown(note)}", err=True)


def tell_size(state: Path, learner: Learner) -> None:
    nodes = counted(learner.num_nodes - len(learner.held.removed), "node")
    typer.echo(f"{state} now has {nodes} and {counted(len(learner.classes), 'class', 'classes')}.")
