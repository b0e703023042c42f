"""Runs jobs on a Ray cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cgl_ext._errors import InputError
from cgl_ext.data import Dataset
from cgl_ext.experiment.pool import Failure, Outcomes, attempt
from cgl_ext.experiment.trial import Job, Record

_RETRIES = 3  # of a job whose worker or node was lost


def run_on_ray(jobs: Sequence[Job], datasets: Mapping[str, Dataset], address: str) -> Outcomes:
    """Run each job as a Ray task, through this process's connection if it already has one."""
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError("Ray is not installed: install cgl_ext with its `ray` extra") from None

    connected = ray.is_initialized()
    if not connected:
        ray.init(address=address)
    pending = {}
    try:
        shared = {digest: ray.put(dataset) for digest, dataset in datasets.items()}
        task = ray.remote(_attempt)
        for job in jobs:
            gpus = int(job.trial.device == "cuda")
            sized = task.options(num_cpus=job.threads, num_gpus=gpus, max_retries=_RETRIES)
            pending[sized.remote(job, shared[job.trial.fingerprint])] = job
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
        if not connected:
            ray.shutdown()


def _attempt(job: Job, dataset: Dataset) -> Record | Failure:
    if job.checkpoint and not job.checkpoint.parent.is_dir():  # this node lacks the folder
        job = replace(job, checkpoint=None)
    return attempt(job, dataset, job.trial.device, lambda *_: None)
