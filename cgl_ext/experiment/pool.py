"""Runs jobs on this machine, in this process or in one worker process for each slot."""

import gc
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from functools import partial
from multiprocessing.connection import Connection, Pipe

import torch

from cgl_ext.experiment.display import Display
from cgl_ext.experiment.job import Failure, Job, attempt
from cgl_ext.experiment.trial import Record

Outcomes = Generator[tuple[Job, Record | Failure]]

_parent: Connection  # In a worker, this is its pipe to the process that started it.


def run_here(jobs: Sequence[Job], device: str, display: Display) -> Outcomes:
    """Run the jobs one after another in this process."""
    for job in jobs:
        on_progress = partial(display.advance, job.trial) if display.live else None
        yield job, attempt(job, device, on_progress)


def run_in_workers(jobs: Sequence[Job], devices: Sequence[str], display: Display) -> Outcomes:
    """Run the jobs in one process for each of `devices`; a process that dies costs one job."""
    # loky replaces a worker that has grown, as one does after a larger trial, and calls it a leak.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    waiting, slots = deque(jobs), [_Slot(device) for device in devices]
    idle = list(slots)
    running: dict[Future[Record | Failure], tuple[Job, _Slot]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                job, slot = waiting.popleft(), idle.pop()
                running[slot.submit(job)] = job, slot
            done, _ = wait(running, timeout=0.2, return_when=FIRST_COMPLETED)
            for job, slot in running.values():
                while slot.pipe.poll():
                    display.advance(job.trial, *slot.pipe.recv())
            for future in done:
                job, slot = running.pop(future)
                idle.append(slot)
                yield job, _outcome(future)
    finally:
        for slot in slots:
            slot.close()


def _outcome(future: Future[Record | Failure]) -> Record | Failure:
    try:
        return future.result()
    except BrokenExecutor as error:
        if "SIGKILL" in str(error):
            return Failure("its process was killed; if memory ran out, use fewer jobs")
        return Failure("its process ended unexpectedly", f"{error.__cause__ or ''}{error}")


class _Slot:
    """A pool of one worker: when a worker dies, loky fails all the jobs of its pool."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.pipe, self._theirs = Pipe()
        self._open()

    def _open(self) -> None:
        from loky import ProcessPoolExecutor

        self._pool = ProcessPoolExecutor(1, initializer=_start_worker, initargs=(self._theirs,))

    def submit(self, job: Job) -> Future[Record | Failure]:
        # Ctrl-C is the parent's to handle. A worker that starts now inherits the blocked signal.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return self._pool.submit(_work, job, self._device)
        except BrokenExecutor:
            self._open()
            return self._pool.submit(_work, job, self._device)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)
        self.pipe.close()
        self._theirs.close()


def _start_worker(parent: Connection) -> None:
    global _parent
    _parent = parent
    gc.freeze()  # Later collections then skip everything that the imports made.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A killed parent cannot stop its workers, which would go on writing into its folder."""
    _parent.poll(None)  # The parent sends nothing, so this returns only once its end is closed.
    os._exit(1)


def _work(job: Job, device: str) -> Record | Failure:
    outcome = attempt(job, device, lambda *progress: _parent.send(progress))
    if job.trial.device == "cuda":  # Other workers share this GPU.
        gc.collect()
        torch.cuda.empty_cache()
    return outcome
