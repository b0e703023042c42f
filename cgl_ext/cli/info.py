"""`cgl info`."""

from pathlib import Path
from typing import Annotated

import typer

from cgl_ext.cli.state_info import describe_state


def info(
    state: Annotated[Path | None, typer.Argument(help="A folder that `cgl learn` keeps.")] = None,
) -> None:
    """Show the build and GPUs; or check a state, and show its graph, classes and batches."""
    if state is not None:
        typer.echo(describe_state(state))
        return
    from cgl_ext.experiment.environment import environment
    from cgl_ext.learner.device import all_gpus

    facts = environment()
    if not facts["without_cuda"]:
        del facts["without_cuda"]
    facts |= {str(gpu.device): gpu.fault or "works" for gpu in all_gpus()}
    width = max(map(len, facts))
    for name, value in facts.items():
        text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
        typer.echo(f"{name:{width}}  {text or 'none'}")
