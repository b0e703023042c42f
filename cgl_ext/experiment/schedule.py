"""Decides where trials run, skips those that are done, and keeps what the others return."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import torch

from cgl_ext._errors import require
from cgl_ext.data import Dataset
from cgl_ext.experiment.cluster import run_on_ray
from cgl_ext.experiment.display import Display
from cgl_ext.experiment.folder import Folder
from cgl_ext.experiment.pool import Failure, Outcomes, run_here, run_in_workers
from cgl_ext.experiment.trial import Job, Record, Trial
from cgl_ext.learner.device import pick_device

_FIGURES = {"ap": "AP", "val_ap": "validation AP"}


@dataclass(frozen=True)
class Placement:
    """Where trials run: in `devices` at once on this machine, or on the cluster at `ray`."""

    devices: list[str]
    threads: int
    ray: str | None

    @property
    def kind(self) -> str:
        """The type of the devices."""
        return torch.device(self.devices[0]).type


def place(device: str, jobs: int | None, threads: int, ray: str | None) -> Placement:
    """Check the request; `jobs=None` fills the cores, or gives each GPU one trial."""
    for name, count in (("jobs", 1 if jobs is None else jobs), ("threads", threads)):
        require(type(count) is int and count > 0, f"{name} must be at least 1, not {count!r}")
    if ray is not None and device == "cuda":  # the cluster has the GPUs, and hands them out
        return Placement([device], threads, ray)
    found = pick_device(device)
    pool = [str(found)]
    if found.type == "cuda" and ":" not in str(device):
        pool = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if jobs is None:
        jobs = len(pool) if found.type == "cuda" else max(torch.get_num_threads() // threads, 1)
    return Placement([pool[slot % len(pool)] for slot in range(jobs)], threads, ray)


def run_trials(
    trials: Sequence[Trial],
    datasets: Mapping[str, Dataset],
    placement: Placement,
    folder: Folder | None,
    display: Display,
    shown: str,
) -> tuple[dict[str, Record], dict[str, Failure]]:
    """The records and the failures of `trials` by key; each line shows the figure `shown`."""
    records: dict[str, Record] = {}
    failures: dict[str, Failure] = {}
    jobs = []
    for trial in trials:
        if folder and (record := folder.finished(trial)):
            records[trial.key] = record
        else:
            jobs.append(Job(trial, placement.threads, folder.checkpoint(trial) if folder else None))
    if folder and folder.resumed:
        started = sum(job.checkpoint is not None and job.checkpoint.exists() for job in jobs)
        display.say(
            f"Resuming in {folder.path}: {len(records)} of {len(trials)} runs are done"
            + (f", and {started} go on from the last saved task" if started else "")
        )
    display.count(len(records), len(trials))
    with closing(_start(jobs, datasets, placement, display)) as outcomes:
        for job, outcome in outcomes:
            trial = job.trial
            if isinstance(outcome, Failure):
                failures[trial.key] = outcome
                display.finish(trial, f"{trial} failed: {outcome.trace or outcome.error}")
                continue
            records[trial.key] = outcome
            if folder:
                folder.finish(trial, outcome)
            figure = f"{_FIGURES[shown]} {outcome[shown]:.1f}"
            display.finish(trial, f"{trial}: {figure} in {outcome['seconds']:.1f} s")
    return records, failures


def _start(
    jobs: Sequence[Job], datasets: Mapping[str, Dataset], placement: Placement, display: Display
) -> Outcomes:
    # No other process can import a strategy that the running script or notebook defines.
    here = [job for job in jobs if job.trial.strategy.startswith("__main__:")]
    portable = [job for job in jobs if not job.trial.strategy.startswith("__main__:")]
    if here and (placement.ray is not None or len(placement.devices) > 1):
        display.say(f"{here[0].trial.strategy} is in no module, so it runs in this process only")
    if portable and placement.ray is not None:
        yield from run_on_ray(portable, datasets, placement.ray)
    elif len(devices := placement.devices[: len(portable)]) > 1:
        yield from run_in_workers(portable, datasets, devices, display)
    else:
        here = list(jobs)
    yield from run_here(here, datasets, placement.devices[0], display)
