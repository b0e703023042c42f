"""Takes one trial through its stream, wherever that happens."""

import re
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from cgl_ext import __version__
from cgl_ext._errors import InputError
from cgl_ext.data import Arrival, cut_tasks
from cgl_ext.experiment.checkpoint import Checkpoint
from cgl_ext.experiment.environment import arithmetic
from cgl_ext.experiment.evaluation import Evaluation
from cgl_ext.experiment.reporting.results import complete_run
from cgl_ext.experiment.trial import Record, Trial, stream_protocol
from cgl_ext.experiment.user_code import Callback, Event

# It is told the tasks that are done, with a fraction, and the tasks in all.
OnProgress = Callable[[float, int], None]
_SECONDS_BETWEEN_PROGRESS = 0.2


@dataclass(frozen=True)
class Job:
    """A trial with what it needs to run anywhere."""

    trial: Trial
    threads: int
    checkpoint: Path | None
    callbacks: tuple[Callback, ...] = ()


@dataclass(frozen=True)
class Failure:
    """Why a trial has no record. `trace` is given when the cause may be a fault in code."""

    error: str
    trace: str = ""

    @property
    def out_of_memory(self) -> bool:
        """Whether torch, CUDA or cuBLAS found the GPU full."""
        return re.search("out of memory|ALLOC_FAILED", self.error) is not None


def attempt(job: Job, device: str, on_progress: OnProgress | None = None) -> Record | Failure:
    """Run a job to its end, from its checkpoint if it has one. Its failure ends no other job."""
    threads = torch.get_num_threads()
    torch.set_num_threads(job.threads)
    try:
        return _Run(job, device, on_progress).finish()
    except (InputError, OSError) as error:
        return Failure(str(error))
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
    finally:
        torch.set_num_threads(threads)


class _Run:
    def __init__(self, job: Job, device: str, on_progress: OnProgress | None) -> None:
        self._start = self._shown = time.perf_counter()
        trial = self._trial = job.trial
        self._callbacks, self._on_progress = job.callbacks, on_progress
        self._stream = cut_tasks(trial.dataset, stream_protocol(trial.protocol), trial.seed)
        self._learner = trial.learner(device, disposable=not job.callbacks)
        self._evaluation = Evaluation(self._learner, self._stream, trial.protocol["accuracy"])
        self._checkpoint = Checkpoint(job.checkpoint)
        self._record: Record = {"seed": trial.seed, "matrix": [], "shift": [], "forward": []}
        self._record["notes"] = []
        self._task = self._epoch = 0

    def finish(self) -> Record:
        if saved := self._checkpoint.load():
            self._resume(saved)
        record, learner, trial = self._record, self._learner, self._trial
        record |= {**arithmetic(learner.device), "version": __version__}
        for self._task in range(len(record["matrix"]), len(self._stream)):  # noqa: B020
            self._learn(self._stream[self._task])
            record["seconds"] = time.perf_counter() - self._start
            self._tell("task")
            if self._task + 1 < len(self._stream):
                self._checkpoint.save_if_cheap(
                    lambda: {"record": record, "learner": learner.state_dict()}
                )
        edges = learner.graph.num_edges // (1 if learner.graph.directed else 2)
        record["stream"] = {"nodes": learner.num_nodes, "edges": edges}
        record["stream"]["classes"] = len(learner.classes)
        record["stored_bytes"], record["replay_bytes"] = learner.stored_bytes, learner.replay_bytes
        record["notes"] += [f"{trial.dataset.name}: {note}" for note in self._stream.notes]
        record["notes"] += [f"{trial.strategy}: {note}" for note in learner.notes]
        return complete_run(record)

    def _arrive(self, arrival: Arrival) -> None:
        self._learner.learn(arrival.x, arrival.edge_index, ids="global")
        self._evaluation.add(arrival)

    def _learn(self, arrival: Arrival) -> None:
        self._arrive(arrival)
        measured = self._evaluation.before_training() if self._task else {}
        self._epoch = 0
        self._show(self._task)
        optional: dict[str, Any] = {}
        if self._callbacks or self._on_progress:
            optional["progress"] = self._after_epoch
        if self._trial.training.get("patience") is not None:
            optional["validation"] = arrival.val
        self._learner.learn(labels=arrival.train, **optional)
        measured |= self._evaluation.after_training()
        name = self._trial.dataset.class_name
        measured["class_accuracy"] = {name(y): a for y, a in measured["class_accuracy"].items()}
        for key, row in measured.items():
            self._record.setdefault(key, []).append(row)

    def _resume(self, saved: dict[str, Any]) -> None:
        record = self._record = saved["record"]
        for task in range(len(record["matrix"])):
            self._arrive(self._stream[task])
        self._learner.load_state_dict(saved["learner"])
        self._evaluation.after_training()  # The next task's shift is measured against this.
        self._start = time.perf_counter() - record["seconds"]
        if any(record[name] != value for name, value in arithmetic(self._learner.device).items()):
            record["notes"].append(
                f"{self._trial} was resumed with another device, instruction set or thread count, "
                "so its rounding differs from an unbroken run's"
            )

    def _after_epoch(self, epoch: int, epochs: int) -> None:
        self._epoch = epoch
        self._show(self._task + epoch / epochs)
        self._tell("epoch")

    def _show(self, done: float) -> None:
        if self._on_progress and time.perf_counter() > self._shown + _SECONDS_BETWEEN_PROGRESS:
            self._shown = time.perf_counter()
            self._on_progress(done, len(self._stream))

    def _tell(self, kind: Literal["epoch", "task"]) -> None:
        trial = self._trial
        for callback in self._callbacks:
            run = trial.strategy, trial.dataset.name, trial.seed, dict(trial.varied)
            matrix = [list(row) for row in self._record["matrix"]]
            callback(Event(kind, *run, self._task, self._epoch, matrix, self._learner))
