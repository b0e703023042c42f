"""`run` and `sweep`. A run is a sweep in which each strategy has one candidate."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from cgl_ext._errors import InputError, require
from cgl_ext.data import load_dataset
from cgl_ext.experiment.dispatch import run_trials
from cgl_ext.experiment.display import Display
from cgl_ext.experiment.environment import environment
from cgl_ext.experiment.placement import Placement, place
from cgl_ext.experiment.plan import Contest, Planner
from cgl_ext.experiment.progress import ProgressFolder
from cgl_ext.experiment.reporting.grouping import Entry, assignments
from cgl_ext.experiment.reporting.results import FORMAT, RESULT_FILE, Result, averages, write_json
from cgl_ext.experiment.request import Request, Strategies, one_each
from cgl_ext.experiment.trial import Record
from cgl_ext.experiment.user_code import Callback, as_function

PathLike = str | os.PathLike[str]


class RunsFailedError(InputError):
    """Failed runs left a strategy without a result. `result` holds what the others gave."""

    def __init__(self, result: Result) -> None:
        first, *others = result["failures"]
        more = f" ({len(others)} more failed)" if others else ""
        super().__init__(f"{first['run']}: {first['error']}{more}")
        if first.get("trace"):
            self.add_note(first["trace"])
        self.result = result


def run(
    data: Any = None,
    strategies: Strategies | None = None,
    *,
    preset: str | None = None,
    seeds: int | Iterable[int] = 1,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    data_root: PathLike | None = None,
    device: str = "auto",
    jobs: int = 1,
    threads: int | None = None,
    callbacks: Iterable[Callback | str] = (),
    progress: bool = True,
    **more_settings: Any,
) -> Result:
    """Let each strategy learn the tasks of a data set, once for each seed.

    Args:
        data: Whatever `load_dataset` takes, or a list of such; by default a generated graph.
        strategies: Names such as `"ergnn+ssrm"` and `"module:Class"`, or `Strategy` classes.
        preset: The name of a paper's protocol, which also brings its strategies.
        seeds: How many seeds, counting from 0, or the seeds themselves.
        settings: Values by key, such as `{"budget": 100, "ergnn.sampler": "mean"}`.
        out: A folder for result.json and for the progress that a repeated call resumes from.
        data_root: Where named data sets are looked for.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        jobs: How many runs work at once, each in its own process if there are several.
        threads: CPU threads a run; by default torch's, divided among the jobs.
        callbacks: Functions that get an `Event` after each epoch and each task of every run.
        progress: Whether to show progress on standard error.
        **more_settings: Keys without a dot, such as `epochs=50`. A list of values for
            `scenario` or `edges` gives results for each. `backbone` may be a function that
            returns your own module, given the number of features.

    Raises:
        RunsFailedError: After all other runs have finished, if one failed.
    """
    request = Request.of(strategies, preset, seeds, {**(settings or {}), **more_settings}, None)
    if threads is None:
        threads = max(torch.get_num_threads() // max(jobs, 1), 1)
    placement = place(device, jobs, threads, None)
    return _experiment(request, data, data_root, out, placement, _functions(callbacks), progress)


def sweep(
    data: Any = None,
    strategies: Strategies | None = None,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    preset: str | None = None,
    seeds: int | Iterable[int] = 3,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    data_root: PathLike | None = None,
    device: str = "auto",
    jobs: int | None = None,
    threads: int = 1,
    ray: str | None = None,
    callbacks: Iterable[Callback | str] = (),
    progress: bool = True,
    **more_settings: Any,
) -> Result:
    """Choose each strategy's settings by mean validation AP, and give test figures for the choice.

    The arguments are those of `run`, and:

    Args:
        grid: The values to try by key, such as `{"budget": [10, 100]}`, on top of the preset's
            grid. Values of a protocol setting are not chosen among: each gets its own results.
        jobs: By default as many as fill the cores and fit on the GPUs. With callbacks it is 1,
            so that they run in this process.
        threads: CPU threads a trial, the same wherever it runs so that its numbers are too.
        ray: The address of a Ray cluster to run the trials on.

    Raises:
        RunsFailedError: After all other trials have finished, if every candidate of a strategy
            failed. Other failures are only listed in the result.
    """
    fixed = {**(settings or {}), **more_settings}
    request, functions = (
        Request.of(strategies, preset, seeds, fixed, grid or {}),
        _functions(callbacks),
    )
    placement = place(device, 1 if jobs is None and functions else jobs, threads, ray)
    return _experiment(request, data, data_root, out, placement, functions, progress)


def _functions(callbacks: Iterable[Callback | str]) -> tuple[Callback, ...]:
    several = isinstance(callbacks, Iterable) and not isinstance(callbacks, str)
    return tuple(
        as_function("callback", given) for given in (callbacks if several else [callbacks])
    )


def _experiment(
    request: Request,
    data: Any,
    data_root: PathLike | None,
    out: PathLike | None,
    placement: Placement,
    callbacks: tuple[Callback, ...],
    progress: bool,
) -> Result:
    notes = request.check()
    sources = data if isinstance(data, list | tuple) else [data]
    require(len(sources) > 0, "no data set is given")
    loaded = (
        Planner(load_dataset(one, data_root), request.seeds, placement.kind) for one in sources
    )
    planners = {(planner.fingerprint, planner.annotations): planner for planner in loaded}.values()
    folder = None if out is None else ProgressFolder(Path(out))
    contests = [
        contest for planner in planners for contest in _plan(request, planner, folder, notes)
    ]
    trials = [trial for contest in contests for entry in contest for trial in entry.trials]

    display = Display(visible=progress, choosing=request.tried is not None)
    with folder.claim(trials) if folder else nullcontext(), display:
        records, failures = run_trials(trials, placement, callbacks, folder, display)
        entries = [_entry(contest, records) for contest in contests]
        notes += [note for t in trials if t.key in records for note in records[t.key]["notes"]]
        content = {
            "format": FORMAT,
            "config": {
                "command": "run" if request.tried is None else "sweep",
                "data": [planner.dataset.name for planner in planners],
                "strategies": request.strategies,
                "preset": request.preset,
                "seeds": request.seeds,
                "settings": request.fixed,
                "grid": request.tried or {},
                "device": placement.kind,
            },
            "environment": environment(),
            "notes": list(dict.fromkeys(notes)),
            "failures": [
                {"run": str(trial), **vars(failures[trial.key]), **trial.identity}
                for trial in trials
                if trial.key in failures
            ],
            "results": [entry for entry in entries if entry],
        }
        result = Result(json.loads(json.dumps(content, default=str)))
        if folder:
            write_json(folder.path / RESULT_FILE, result)
            folder.keep(trial for trial in trials if trial.key in records)
    if not all(entries):
        raise RunsFailedError(result)
    return result


def _plan(
    request: Request, planner: Planner, folder: ProgressFolder | None, notes: list[str]
) -> list[Contest]:
    """The contests on one data set, under the defaults that its runs in `folder` began with."""
    layers = request.layers(planner.dataset.name)
    today = planner.contests(request.strategies, layers)
    if not (folder and (former := folder.former_defaults(planner.fingerprint))):
        return today
    contests = planner.contests(request.strategies, [one_each(former), *layers])
    if kept := [name for name in former if _values(contests, name) != _values(today, name)]:
        notes.append(
            f"{planner.dataset.name}: its runs in {folder.path} keep the defaults that they began "
            f"with ({', '.join(assignments(former, kept))}); a new folder gets today's"
        )
    return contests


def _values(contests: Sequence[Contest], name: str) -> list[Any]:
    trials = (candidate.trials[0] for contest in contests for candidate in contest)
    return [(trial.protocol | trial.settings).get(name) for trial in trials]


def _entry(contest: Contest, records: Mapping[str, Record]) -> Entry | None:
    """The results of the best candidate among those that finished every seed, if any did."""
    finished = [
        (candidate, runs, averages(runs))
        for candidate in contest
        if all(trial.key in records for trial in candidate.trials)
        and (runs := [records[trial.key] for trial in candidate.trials])
    ]
    if not finished:
        return None
    best, runs, figures = max(finished, key=lambda scored: scored[2].get("val_ap", 0))
    identity = best.trials[0].identity
    described = ("data", "fingerprint", "annotations", "protocol", "training", "settings")
    candidates = [
        {"values": candidate.values, **{k: v for k, v in means.items() if k.startswith("val_")}}
        for candidate, _, means in finished
    ]
    return {
        "strategy": identity["strategy"],
        **figures,
        **{name: identity[name] for name in described if name in identity},
        "chosen": best.values,
        "candidates": candidates if len(contest) > 1 else [],
        "runs": runs,
    }
