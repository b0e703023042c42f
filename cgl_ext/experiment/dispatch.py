"""Skips the trials that are done, hands out the others, and keeps what they return."""

from collections.abc import Sequence
from contextlib import closing

from cgl_ext.experiment.cluster import run_on_ray
from cgl_ext.experiment.display import Display
from cgl_ext.experiment.job import Failure, Job
from cgl_ext.experiment.placement import Placement
from cgl_ext.experiment.pool import Outcomes, run_here, run_in_workers
from cgl_ext.experiment.progress import ProgressFolder
from cgl_ext.experiment.trial import Record, Trial
from cgl_ext.experiment.user_code import Callback


def run_trials(
    trials: Sequence[Trial],
    placement: Placement,
    callbacks: tuple[Callback, ...],
    folder: ProgressFolder | None,
    display: Display,
) -> tuple[dict[str, Record], dict[str, Failure]]:
    """The records and the failures of `trials`, by key."""
    records: dict[str, Record] = {}
    failures: dict[str, Failure] = {}
    jobs = []
    for trial in trials:
        if folder and (record := folder.finished(trial)):
            records[trial.key] = record
        else:
            checkpoint = folder.checkpoint(trial) if folder else None
            jobs.append(Job(trial, placement.threads, checkpoint, callbacks))
    if folder and folder.resumed:
        started = sum(job.checkpoint is not None and job.checkpoint.exists() for job in jobs)
        display.say(
            f"Resuming in {folder.path}: {len(records)} of {len(trials)} runs are done"
            + (f", and {started} go on from the last saved task" if started else "")
        )
    display.count(len(records), len(trials))
    with closing(_start(jobs, placement, display)) as outcomes:
        for job, outcome in outcomes:
            if isinstance(outcome, Failure):
                failures[job.trial.key] = outcome
            else:
                records[job.trial.key] = outcome
                if folder:
                    folder.finish(job.trial, outcome)
            display.finish(job.trial, outcome)
    return records, failures


def _start(jobs: Sequence[Job], placement: Placement, display: Display) -> Outcomes:
    if not jobs:
        return
    slots = [] if placement.ray is not None else placement.slots([job.trial for job in jobs])
    # No other process can import a strategy that the running script or notebook defines.
    here = [job for job in jobs if job.trial.strategy.startswith("__main__:")]
    portable = [job for job in jobs if not job.trial.strategy.startswith("__main__:")]
    if len(slots) == 1:
        here, portable = list(jobs), []
    elif here:
        display.say(f"{here[0].trial.strategy} is in no module, so it runs in this process only")
    for sharing in (True, False):
        if not portable:
            break
        if placement.ray is not None:
            outcomes = run_on_ray(portable, placement.ray, share_gpus=sharing)
        else:
            devices = slots if sharing else placement.devices
            outcomes = run_in_workers(portable, devices[: len(portable)], display)
        portable = []
        with closing(outcomes):
            for job, outcome in outcomes:
                # A trial that found its GPU full runs again at the end, with one to itself.
                if sharing and isinstance(outcome, Failure) and outcome.out_of_memory:
                    portable.append(job)
                else:
                    yield job, outcome
    yield from run_here(here, placement.devices[0], display)
