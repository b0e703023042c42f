"""`cgl info`."""

import typer


def info() -> None:
    """Show the build: versions, instruction set, threads and CUDA architectures."""
    from cgl_ext.experiment.environment import environment

    facts = environment()
    width = max(map(len, facts))
    for name, value in facts.items():
        text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
        typer.echo(f"{name:{width}}  {text or 'none'}")
