"""Runs jobs on this machine, in this process or in one worker process for each slot."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait

from cgl_ext.data import Dataset
from cgl_ext.experiment.display import Display
from cgl_ext.experiment.trial import Job, OnProgress, Record, run_job

# Not `multiprocessing`: CUDA and OpenMP do not survive its fork, and its spawn runs the user's
# script again. Ctrl-C is the parent's to handle.
_PROGRAM = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
descriptor, device, *sys.path = sys.argv[1:]
from cgl_ext.experiment.pool import serve
serve(int(descriptor), device)
"""


@dataclass(frozen=True)
class Failure:
    """Why a trial has no record. `trace` is given when the cause may be a fault in code."""

    error: str
    trace: str = ""


Outcomes = Generator[tuple[Job, Record | Failure]]


def attempt(job: Job, dataset: Dataset, device: str, on_progress: OnProgress) -> Record | Failure:
    """Run a job, and keep its failure from ending the others."""
    try:
        return run_job(job, dataset, device, on_progress)
    except Exception as error:
        if isinstance(error, ValueError | OSError):
            return Failure(str(error))
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


def run_here(
    jobs: Sequence[Job], datasets: Mapping[str, Dataset], device: str, display: Display
) -> Outcomes:
    """Run the jobs one after another in this process."""
    for job in jobs:
        on_progress = partial(display.advance, job.trial)
        yield job, attempt(job, datasets[job.trial.fingerprint], device, on_progress)


def run_in_workers(
    jobs: Sequence[Job], datasets: Mapping[str, Dataset], devices: Sequence[str], display: Display
) -> Outcomes:
    """Run the jobs in one process for each of `devices`; a process that dies costs one job."""
    waiting = deque(jobs)
    workers = [_Worker(device) for device in devices]
    try:
        while waiting or any(worker.job for worker in workers):
            for worker in workers:
                if waiting and worker.job is None:
                    job = waiting.popleft()
                    worker.assign(job, datasets[job.trial.fingerprint])
            ready = wait([worker.pipe for worker in workers if worker.job])
            for worker in workers:
                if worker.job and worker.pipe in ready:
                    job, message = worker.job, worker.receive()
                    if isinstance(message, tuple):
                        display.advance(job.trial, *message)
                    else:
                        yield job, message
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """A process that runs one job at a time, and keeps the last data set that it was sent."""

    def __init__(self, device: str) -> None:
        self.job: Job | None = None
        self._device = device
        self._start()

    def _start(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            arguments = [str(theirs.fileno()), self._device, *map(str, sys.path)]
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )
        self._dataset: Dataset | None = None

    def assign(self, job: Job, dataset: Dataset) -> None:
        if self._process.poll() is not None:
            self.stop()
            self._start()
        self.job = job
        # Plain pickle, as the pipe's own would move tensors to shared memory, which may be small.
        message = pickle.dumps((job, None if dataset is self._dataset else dataset))
        self._dataset = dataset
        with suppress(OSError):  # `receive` reports the death
            self.pipe.send_bytes(message)

    def receive(self) -> tuple[float, int] | Record | Failure:
        try:
            message = self.pipe.recv()
        except EOFError, OSError:
            code = self._process.wait()
            hint = "; if memory ran out, use fewer jobs" if code == -signal.SIGKILL else ""
            message = Failure(f"its process ended with code {code}{hint}")
        if not isinstance(message, tuple):
            self.job = None
        return message

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()
        self.pipe.close()


def serve(descriptor: int, device: str) -> None:
    """A worker's whole life: answer each job on the pipe with progress and then its outcome."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with Connection(descriptor) as pipe, suppress(EOFError, ConnectionError):
        while True:
            job, sent = pickle.loads(pipe.recv_bytes())
            if sent is not None:
                dataset = sent
            pipe.send(attempt(job, dataset, device, lambda *progress: pipe.send(progress)))


def _exit_with_parent() -> None:
    """A killed parent cannot stop its workers, which would go on writing into its folder."""
    os.read(sys.stdin.fileno(), 1)  # returns once the parent's end is closed
    os._exit(1)
