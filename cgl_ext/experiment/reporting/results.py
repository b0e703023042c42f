"""The contents of result.json: how runs become its entries, and how it is read back."""

import json
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cgl_ext._errors import InputError, require
from cgl_ext._files import replacing
from cgl_ext.experiment.reporting.formats import as_text
from cgl_ext.experiment.reporting.grouping import Entry
from cgl_ext.experiment.reporting.metrics import (
    final_metrics,
    forgetting_sequence,
    mean_and_spread,
    performance_sequence,
)
from cgl_ext.experiment.reporting.tables import legend, make_tables

FORMAT = 1
RESULT_FILE = "result.json"

_AVERAGED = (
    "ap",
    "af",
    "faf",
    "fwt",
    "val_ap",
    "val_af",
    "seconds",
    "stored_bytes",
    "replay_bytes",
)


class Result(dict[str, Any]):
    """The dictionary that result.json holds. Printing it gives its tables."""

    def __str__(self) -> str:
        tables = make_tables(self["results"])
        return f"{as_text(tables)}\n\n{legend(tables)}".strip()


def complete_run(run: dict[str, Any]) -> dict[str, Any]:
    """A run with the figures that follow from its matrices."""
    matrix = run["matrix"]
    figures: dict[str, Any] = final_metrics(matrix)
    if "val_matrix" in run:
        validation = final_metrics(run["val_matrix"])
        figures |= {"val_ap": validation["ap"], "val_af": validation["af"]}
    if "forward" in run:
        figures["fwt"] = statistics.fmean(run["forward"] or [0])
    figures |= {"aps": performance_sequence(matrix), "afs": forgetting_sequence(matrix)}
    return run | figures


def averages(runs: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The mean and spread, over complete runs, of each figure that they all have."""
    figures = {}
    for name in _AVERAGED:
        if all(name in run for run in runs):
            figures[name], figures[f"{name}_std"] = mean_and_spread([run[name] for run in runs])
    return figures


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a result.json, given the file or its folder.

    Only each entry's `strategy` and each run's `matrix` are needed, so that results from other
    code can be reported beside ours; the figures are derived from the matrices.
    """
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    require(
        file.is_file(),
        f"{file} does not exist; `cgl run` and `cgl sweep` write it into --out at their end",
    )
    result = read_json(file)
    version = result.get("format")
    require(isinstance(version, int), f"{file} is not a result of cgl_ext: it names no format")
    require(
        version in range(FORMAT + 1),
        f"{file} has format {version} and this release reads up to {FORMAT}; upgrade cgl_ext",
    )
    try:
        return Result(result, results=[_complete_entry(entry) for entry in result["results"]])
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{file} is damaged ({type(error).__name__}: {error})") from None


def _complete_entry(entry: Entry) -> Entry:
    tasks = len(entry["runs"][0]["matrix"])
    for run in entry["runs"]:
        lengths = [len(row) for row in run["matrix"]]
        require(lengths == list(range(1, tasks + 1)), f"a matrix has rows of {lengths} entries")
    runs = [complete_run(run) for run in entry["runs"]]
    unstated: Entry = {"data": "data", "fingerprint": "", "candidates": [], "chosen": {}}
    unstated |= {"protocol": {}, "training": {}, "settings": {}}
    return {**unstated, **entry, "strategy": str(entry["strategy"]), **averages(runs), "runs": runs}


def read_json(path: Path) -> dict[str, Any]:
    """The object in one of our JSON files."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    require(isinstance(content, dict), f"{path} is damaged: it holds no JSON object")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replace a JSON file in one step."""
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1) + "\n")
