"""`run` and `sweep`. A run is a sweep in which each strategy has one candidate."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.data import Dataset, load_dataset
from cgl_ext.experiment.display import Display
from cgl_ext.experiment.environment import environment
from cgl_ext.experiment.folder import Folder
from cgl_ext.experiment.grouping import Entry
from cgl_ext.experiment.plan import Contest, fingerprint, plan_contests
from cgl_ext.experiment.presets import NO_PRESET, PRESETS
from cgl_ext.experiment.results import FORMAT, RESULT_FILE, Result, averages, write_json
from cgl_ext.experiment.schedule import Placement, place, run_trials
from cgl_ext.experiment.settings import Grid, canonical, check_keys
from cgl_ext.experiment.trial import Record, Trial

PathLike = str | os.PathLike[str]
Strategies = str | type | Sequence[str | type]


class RunsFailedError(InputError):
    """Failed runs left a strategy without a result. `result` holds what the others gave."""

    def __init__(self, result: Result) -> None:
        first, *others = result["failures"]
        more = f" ({len(others)} more failed)" if others else ""
        super().__init__(f"{first['run']}: {first['error']}{more}")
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
        progress: Whether to show progress on standard error.
        **more_settings: Keys without a dot, such as `epochs=50`. A list of values for
            `scenario` or `edges` gives results for each.

    Raises:
        RunsFailedError: After all other runs have finished, if one failed.
    """
    fixed = _fixed(settings, more_settings)
    if threads is None:
        threads = max(torch.get_num_threads() // max(jobs, 1), 1)
    placement = place(device, jobs, threads, None)
    return _experiment(
        data, strategies, preset, seeds, fixed, None, out, data_root, placement, progress
    )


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
    progress: bool = True,
    **more_settings: Any,
) -> Result:
    """Choose each strategy's settings by mean validation AP, and give test figures for the choice.

    The arguments are those of `run`, and:

    Args:
        grid: The values to try by key, such as `{"budget": [10, 100]}`, on top of the preset's
            grid. Values of a protocol setting are not chosen among: each gets its own results.
        jobs: By default as many as fill the cores, or one for each GPU.
        threads: CPU threads a trial, the same wherever it runs so that its numbers are too.
        ray: The address of a Ray cluster to run the trials on.

    Raises:
        RunsFailedError: After all other trials have finished, if every candidate of a strategy
            failed. Other failures are only listed in the result.
    """
    fixed = _fixed(settings, more_settings)
    tried = {key: _listed(values) for key, values in (grid or {}).items()}
    placement = place(device, jobs, threads, ray)
    return _experiment(
        data, strategies, preset, seeds, fixed, tried, out, data_root, placement, progress
    )


def _experiment(
    data: Any,
    strategies: Strategies | None,
    preset_name: str | None,
    seeds: int | Iterable[int],
    fixed: Mapping[str, Any],
    tried: Grid | None,
    out: PathLike | None,
    data_root: PathLike | None,
    placement: Placement,
    progress: bool,
) -> Result:
    if preset_name is not None and preset_name not in PRESETS:
        raise unknown("preset", preset_name, list(PRESETS))
    preset = NO_PRESET if preset_name is None else PRESETS[preset_name]
    if tried is None:
        preset = replace(preset, grid={})
    names = _strategy_names(preset.strategies if strategies is None else strategies)
    seed_list, grid = _seed_list(seeds), _one_grid(fixed, tried or {})
    check_keys(grid, names)
    plan_contests("", "", names, preset, grid, [0], placement.kind)  # before a slow download

    sources = data if isinstance(data, list | tuple) else [data]
    require(len(sources) > 0, "no data set is given")
    loaded = (load_dataset(source, data_root) for source in sources)
    datasets = {fingerprint(dataset): dataset for dataset in loaded}
    contests = [
        contest
        for digest, dataset in datasets.items()
        for contest in plan_contests(
            dataset.name, digest, names, preset, grid, seed_list, placement.kind
        )
    ]
    trials = [trial for contest in contests for entry in contest for trial in entry.trials]
    _check_streams(trials, datasets)

    folder = None if out is None else Folder(Path(out))
    with folder.claim(trials) if folder else nullcontext(), Display(visible=progress) as display:
        shown = "ap" if tried is None else "val_ap"
        records, failures = run_trials(trials, datasets, placement, folder, display, shown)
        entries = [_entry(contest, records) for contest in contests]
        config = {
            "command": "run" if tried is None else "sweep",
            "data": [dataset.name for dataset in datasets.values()],
            "strategies": names,
            "preset": preset_name,
            "seeds": seed_list,
            "settings": dict(fixed),
            "grid": tried or {},
            "device": placement.kind,
        }
        content = {
            "format": FORMAT,
            "config": config,
            "environment": environment(),
            "notes": list(dict.fromkeys(n for t in trials for n in _notes(t, records))),
            "failures": [
                {"run": str(trial), "error": failure.error, **trial.identity}
                for trial in trials
                if (failure := failures.get(trial.key))
            ],
            "results": [entry for entry in entries if entry],
        }
        result = Result(json.loads(json.dumps(content, default=lambda number: number.item())))
        if folder:
            write_json(folder.path / RESULT_FILE, result)
            folder.keep(trial for trial in trials if trial.key in records)
    if not all(entries):
        raise RunsFailedError(result)
    return result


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
    best, runs, figures = max(finished, key=lambda scored: scored[2]["val_ap"])
    identity = best.trials[0].identity
    described = ("data", "fingerprint", "protocol", "training", "settings")
    candidates = [
        {"values": candidate.values, **{k: v for k, v in means.items() if k.startswith("val_")}}
        for candidate, _, means in finished
    ]
    return {
        "strategy": identity["strategy"],
        **figures,
        **{name: identity[name] for name in described},
        "chosen": best.values,
        "candidates": candidates if len(contest) > 1 else [],
        "runs": runs,
    }


def _notes(trial: Trial, records: Mapping[str, Record]) -> list[str]:
    return records[trial.key]["notes"] if trial.key in records else []


def _check_streams(trials: Sequence[Trial], datasets: Mapping[str, Dataset]) -> None:
    """Refuse a data set that a protocol cannot cut, once and not in every trial."""
    for trial in {(t.fingerprint, *t.protocol.values()): t for t in trials}.values():
        trial.stream(datasets[trial.fingerprint])


def _fixed(settings: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    for singular, plural in (("strategy", "strategies"), ("seed", "seeds")):  # easy slips
        require(
            singular not in keywords, f"unknown argument {singular!r}: did you mean {plural!r}?"
        )
    return {**(settings or {}), **keywords}


def _listed(values: Any) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if several else [values]


def _strategy_names(strategies: Strategies) -> list[str]:
    names: list[str] = []
    for strategy in _listed(strategies):
        if isinstance(strategy, type):
            names.append(f"{strategy.__module__}:{strategy.__qualname__}")
        elif isinstance(strategy, str):
            names += filter(None, map(str.strip, strategy.split(",")))
        else:
            raise TypeError(
                f"each run makes its own strategy, so give a name or a class, not {strategy!r}, "
                "and its settings as keyword arguments"
            )
    require(len(names) > 0, "no strategy is given")
    return list(dict.fromkeys(map(canonical, names)))


def _seed_list(seeds: int | Iterable[int]) -> list[int]:
    listed = [int(seed) for seed in (seeds if isinstance(seeds, Iterable) else range(seeds))]
    require(
        len(listed) > 0 and min(listed) >= 0,
        f"seeds must be a count of at least 1 or a list of non-negative seeds, not {seeds}",
    )
    return list(dict.fromkeys(listed))


def _one_grid(fixed: Mapping[str, Any], tried: Grid) -> Grid:
    for key in fixed:
        require(key not in tried, f"{key} is both set and in the grid; leave one out")
    crossed = ("scenario", "edges")
    return {**{k: _listed(v) if k in crossed else [v] for k, v in fixed.items()}, **tried}
