"""The commands that read a state: `cgl predict`, `evaluate` and `export`."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cgl_ext.cli import states
from cgl_ext.cli.options import FILES, Device, option, taking
from cgl_ext.cli.state_info import counted, shown
from cgl_ext.cli.states import OwnStrategy, State, files

_OF_IDS = {name: FILES[name] for name in ("id", "sheet", "encoding")}
_OF_LABELS = _OF_IDS | {name: FILES[name] for name in ("label", "missing_labels", "class_labels")}


@taking(_OF_IDS)
def predict(
    state: State,
    out: Annotated[
        Path | None,
        option("--out", "FILE", "A .csv, .tsv, .json, .jsonl or .parquet. By default it prints."),
    ] = None,
    ids: Annotated[list[Path] | None, files("--ids", "The nodes to predict, if not all.")] = None,
    top: Annotated[int, option("--top", "K", "How many labels a node gets. By default 1.")] = 1,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file that is no earlier prediction.")
    ] = False,
    strategy: OwnStrategy = None,
    device: Device = None,
    **columns: Any,
) -> None:
    """Write each node's id, most likely label, and that label's probability."""
    from cgl_ext.tabular import predict_table
    from cgl_ext.tabular.writing import check_destination, rounded, write_csv, write_predictions

    out = None if out == Path("-") else out
    if out is not None:
        check_destination(out, force)
    learner = states.opened(state, device, strategy)
    table = predict_table(learner, ids or None, states.file_options(columns), top=top)
    if out is None:
        marked = write_csv(rounded(table), sys.stdout.buffer, bom=False)
        sys.stdout.flush()
    else:
        marked = write_predictions(table, out)
        typer.echo(f"Wrote {counted(len(table), 'prediction')} to {out}.", err=True)
    if marked:
        kept = f"an apostrophe keeps {counted(marked, 'cell')} from being taken for a formula"
        states.tell([f"{kept}; --out FILE.parquet has the exact text"])


@taking(_OF_LABELS)
def evaluate(
    state: State,
    labels: Annotated[
        list[Path] | None, files("--labels", "Score on these, without learning them: id, label.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    strategy: OwnStrategy = None,
    device: Device = None,
    **columns: Any,
) -> None:
    """Say how good the predictions are: overall, for each class and for each batch.

    Without --labels, each of the state's own labels is predicted without itself.
    """
    from cgl_ext import tabular

    learner = states.opened(state, device, strategy)
    result = tabular.evaluate(learner, labels or None, states.file_options(columns))
    states.tell(result["notes"])
    typer.echo(json.dumps(result, indent=1) if as_json else _report(result, not labels))


def export(
    state: State,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Gets nodes.csv and edges.csv.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files of those names.")] = False,
    strategy: OwnStrategy = None,
) -> None:
    """Write the nodes and edges that a state holds, as files that cgl learn reads."""
    from cgl_ext import tabular
    from cgl_ext.state.folder import MANIFEST

    learner = states.opened(state, "cpu", strategy)
    options = tabular.export(learner, folder, overwrite=force, like=state / MANIFEST)
    nodes = counted(learner.num_nodes - len(learner.held.removed), "node")
    typer.echo(f"Wrote {nodes} to {folder}. To learn them again:")
    typer.echo(shown(shlex.join(["cgl", "learn", "NEW_STATE", *options])))


def _report(result: dict[str, Any], own: bool) -> str:
    def share(value: float | None) -> str:
        return f"{'-':>10}" if value is None else f"{value:>9.1f}%"

    lines = [
        f"Scored on {counted(result['nodes'], 'held-out label' if own else 'label')}.",
        "",
        f"accuracy          {share(result['accuracy'])}",
        f"balanced accuracy {share(result['balanced_accuracy'])}",
        f"AUC               {share(result['auc'])}",
        f"calibration error {result['calibration_error']:>10.3f}",
        "",
        f"{'nodes':>10}{'accuracy':>10}{'precision':>10}{'AUC':>10}  class",
    ]
    for name, row in result["classes"].items():
        shares = "".join(share(row[key]) for key in ("accuracy", "precision", "auc"))
        lines.append(f"{row['nodes']:>10,}{shares}  {shown(name)}")
    lines += ["", f"{'nodes':>10}{'accuracy':>10}  batch in which they came"]
    lines += [f"{r['nodes']:>10,}{share(r['accuracy'])}  {r['batch']}" for r in result["batches"]]
    return "\n".join(lines)
