"""Runs jobs on a Ray cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from cgl_ext._errors import InputError
from cgl_ext.data import Dataset
from cgl_ext.experiment.job import Failure, Job, attempt
from cgl_ext.experiment.placement import trials_on_one_gpu
from cgl_ext.experiment.pool import Outcomes
from cgl_ext.experiment.trial import Record

_RETRIES = 3  # A job whose worker or node was lost is tried this many more times.
_GPU_BYTES = 16e9  # Ray does not say how large its GPUs are, so small ones are assumed.


def run_on_ray(jobs: Sequence[Job], address: str, *, share_gpus: bool) -> Outcomes:
    """Run each job as a Ray task."""
    with _connected(address) as ray:
        datasets = {job.trial.dataset for job in jobs}
        shared = {dataset: ray.put(dataset) for dataset in datasets}
        pending = {}
        try:
            on_gpus = jobs[0].trial.device == "cuda"
            # A worker keeps its GPU memory for as long as it lives, so it lives for one trial.
            # Ray takes this option only here, and 0 means no limit.
            task = ray.remote(max_calls=int(on_gpus), max_retries=_RETRIES)(_attempt)
            for job in jobs:
                sharers = trials_on_one_gpu([job.trial], _GPU_BYTES) if share_gpus else 1
                sized = task.options(num_cpus=job.threads, num_gpus=on_gpus / sharers)
                dataset = shared[job.trial.dataset]
                pending[sized.remote(_with_dataset(job, None), dataset)] = job
            while pending:
                (done,), _ = ray.wait(list(pending))
                try:
                    outcome = ray.get(done)
                except ray.exceptions.RayError as error:
                    outcome = Failure(str(error))
                yield pending.pop(done), outcome
        finally:
            for unfinished in pending:
                ray.cancel(unfinished, force=True)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """The `ray` module, connected through this process's connection if it already has one."""
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError("Ray is not installed: install cgl_ext with its `ray` extra") from None
    if ray.is_initialized():
        yield ray
        return
    ray.init(address=address)
    try:
        yield ray
    finally:
        ray.shutdown()


def _with_dataset(job: Job, dataset: Any) -> Job:
    """A data set travels once, through Ray's object store, and not with each job."""
    return replace(job, trial=replace(job.trial, dataset=dataset))


def _attempt(job: Job, dataset: Dataset) -> Record | Failure:
    if job.checkpoint and not job.checkpoint.parent.is_dir():  # This node lacks the folder.
        job = replace(job, checkpoint=None)
    return attempt(_with_dataset(job, dataset), job.trial.device)
