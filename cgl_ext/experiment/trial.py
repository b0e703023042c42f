"""One run: a strategy with fixed settings learns one seeded task stream."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from cgl_ext import __version__
from cgl_ext._errors import unknown
from cgl_ext.data import Dataset, Protocol, Stream, cut_tasks
from cgl_ext.experiment.checkpoint import Checkpoint
from cgl_ext.experiment.environment import arithmetic
from cgl_ext.experiment.evaluation import Evaluation, ShiftProbe
from cgl_ext.experiment.grouping import assignments
from cgl_ext.experiment.results import complete_run
from cgl_ext.learner import Learner, Training
from cgl_ext.strategies import make_strategy

Record = dict[str, Any]  # one element of "runs" in result.json
OnProgress = Callable[[float, int], None]  # tasks done, with a fraction, and tasks in all

_ACCURACIES = ("balanced", "plain")


@dataclass(frozen=True)
class Trial:
    """Everything that decides a run's result."""

    data: str
    fingerprint: str
    strategy: str
    source: str | None
    protocol: dict[str, Any]
    training: dict[str, Any]
    settings: dict[str, Any]
    device: str  # "cpu" or "cuda"
    seed: int
    varied: dict[str, Any]  # the values in which it differs from others of its strategy

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The fields that decide the result, as JSON gives them back."""
        deciding = {name: value for name, value in asdict(self).items() if name != "varied"}
        return json.loads(json.dumps(deciding, default=str))

    @cached_property
    def key(self) -> str:
        """A file name for this trial; the data set counts by its contents, not its name."""
        text = json.dumps({**self.identity, "data": None}, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:20]

    def __str__(self) -> str:
        name = " ".join([self.strategy, *assignments(self.varied, self.varied)])
        return f"{name} on {self.data}, seed {self.seed}"

    def check(self) -> None:
        """Raise now whatever a wrong setting would raise later."""
        if self.protocol["accuracy"] not in _ACCURACIES:
            raise unknown("accuracy", str(self.protocol["accuracy"]), _ACCURACIES)
        self._stream_protocol()
        self.learner("cpu", directed=False)

    def stream(self, dataset: Dataset) -> Stream:
        """The tasks that this trial learns."""
        return cut_tasks(dataset, self._stream_protocol(), self.seed)

    def learner(self, device: str, *, directed: bool) -> Learner:
        """A learner that has seen nothing."""
        strategy = make_strategy(self.strategy, **self.settings)
        ignored = {field.name for field in fields(Training)} - {*Training.used_by(strategy)}
        return Learner(
            strategy,
            device=device,
            seed=self.seed,
            scenario=self.protocol["scenario"],
            directed=directed,
            **{name: value for name, value in self.training.items() if name not in ignored},
        )

    def _stream_protocol(self) -> Protocol:
        return Protocol(**{field.name: self.protocol[field.name] for field in fields(Protocol)})


@dataclass(frozen=True)
class Job:
    """A trial with what it needs to run anywhere."""

    trial: Trial
    threads: int
    checkpoint: Path | None


def run_job(job: Job, dataset: Dataset, device: str, on_progress: OnProgress) -> Record:
    """Run a trial to its end, from its checkpoint if it has one."""
    with _pinned_threads(job.threads):
        return complete_run(_learn_stream(job, dataset, device, on_progress))


def _learn_stream(job: Job, dataset: Dataset, device: str, on_progress: OnProgress) -> Record:
    start, trial = time.perf_counter(), job.trial
    stream = trial.stream(dataset)
    learner = trial.learner(device, directed=stream.directed)
    evaluation = Evaluation(
        by_task=trial.protocol["scenario"] == "task",
        balanced=trial.protocol["accuracy"] == "balanced",
    )
    record: Record = {"seed": trial.seed, "matrix": [], "val_matrix": [], "shift": [], "notes": []}
    checkpoint = Checkpoint(job.checkpoint)
    if saved := checkpoint.load():
        record = saved["record"]
        for index in range(len(record["matrix"])):
            arrival = stream[index]
            learner.learn(arrival.x, arrival.edge_index, ids="global")
            evaluation.add(arrival)
        learner.load_state_dict(saved["learner"])
        start = time.perf_counter() - record["seconds"]
        if any(record[name] != value for name, value in arithmetic(learner.device).items()):
            record["notes"].append(
                f"{trial} was resumed with another device, instruction set or thread count, "
                "so its rounding differs from an unbroken run's"
            )
    record |= {**arithmetic(learner.device), "version": __version__}

    for index in range(len(record["matrix"]), len(stream)):
        on_progress(index, len(stream))
        arrival = stream[index]
        shifts = index > 0 and trial.protocol["edges"] == "evolving"
        probe = ShiftProbe(learner, trial.seed) if shifts else None
        learner.learn(arrival.x, arrival.edge_index, ids="global")
        if index > 0:
            before = record["matrix"][-1][0]
            after = evaluation.first_task(learner) if probe else before
            mmd = probe.distance() if probe else 0.0
            record["shift"].append({"accuracy": after, "drop": before - after, "mmd": mmd})

        def on_epoch(epoch: int, epochs: int, index: int = index) -> None:
            on_progress(index + epoch / epochs, len(stream))

        learner.learn(labels=arrival.train, progress=on_epoch)
        evaluation.add(arrival)
        validation, test = evaluation.rows(learner)
        record["val_matrix"].append(validation)
        record["matrix"].append(test)
        record["seconds"] = time.perf_counter() - start
        if index + 1 < len(stream):
            checkpoint.save_if_cheap(lambda: {"record": record, "learner": learner.state_dict()})
    record["stored_bytes"] = learner.stored_bytes
    record["notes"] += [f"{trial.data}: {note}" for note in stream.notes]
    record["notes"] += [f"{trial.strategy}: {note}" for note in learner.notes]
    return record


@contextmanager
def _pinned_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
