"""The `cgl` command. Commands import torch only when they run, so that help is instant."""

import sys
from collections.abc import Sequence
from pathlib import Path

import typer

from cgl_ext._errors import InputError
from cgl_ext.cli import experiments, info, learn, predict

app = typer.Typer(
    help="Continual learning on growing graphs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_EXPERIMENTS = (experiments.run, experiments.sweep, experiments.report)
_CHANGES = (learn.learn, learn.update, learn.remove, learn.refit)
_QUESTIONS = (predict.predict, predict.evaluate, predict.export, info.info)
for command in (*_EXPERIMENTS, *_CHANGES, *_QUESTIONS):
    app.command(short_help=str(command.__doc__).partition("\n")[0])(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit; a user's mistake gets one message and exit code 2."""
    # Lets `module:Class` name a file in the current folder. Last, so it shadows no package.
    sys.path.append(str(Path.cwd()))
    try:
        app(arguments, prog_name="cgl")
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
