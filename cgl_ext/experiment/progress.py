"""An experiment's progress on disk: which trials it consists of, and those that are done."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cgl_ext._errors import InputError, require
from cgl_ext.data.protocol import UNSTATED
from cgl_ext.experiment.reporting.results import RESULT_FILE, read_json, write_json
from cgl_ext.experiment.settings import default_groups
from cgl_ext.experiment.trial import Record, Trial

Identity = dict[str, Any]

_ADVICE = "Choose another folder, or delete this one to start again."
# These defaults of strategies were different in release 0.1.
_FORMER_SETTINGS: dict[str, Any] = {"task_weight": 0.1}
_FORMER_PAPER_UPDATE = {"paper_rate": 0.005, "paper_rate_lr": 0.005, "paper_clip": None}


class ProgressFolder:
    """Progress under `out`. Files are named by a trial's key, so no two trials can be mixed up.

    A trial's key changes when a release adds a setting. Its earlier entry in the plan then stands
    for it, and stays as it is.
    """

    def __init__(self, out: Path) -> None:
        self.path = out
        self.resumed = False
        self._progress = out / "progress"
        self._plan = self._progress / "plan.json"
        self._earlier: dict[str, tuple[str, Identity]] = {}

    def former_defaults(self, fingerprint: str) -> dict[str, Any]:
        """The defaults to go on with, if release 0.1 began this folder's runs on a data set."""
        begun = [
            identity
            for identity in self._planned().values()
            if identity["fingerprint"] == fingerprint and "split" not in identity["protocol"]
        ]
        used = [item for identity in begun for item in identity["settings"].items()]
        settings = dict(item for item in _FORMER_SETTINGS.items() if item in used)
        settings |= _FORMER_PAPER_UPDATE if ("update", "paper") in used else {}
        return UNSTATED | settings if begun else {}

    @contextmanager
    def claim(self, trials: Sequence[Trial]) -> Iterator[None]:
        """Hold the folder for `trials`. It may have been used for some of them, but no others."""
        require(
            self._plan.exists() or not (self.path / RESULT_FILE).exists(),
            f"{self.path} holds a {RESULT_FILE} without the progress that led to it. {_ADVICE}",
        )
        self._progress.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._progress / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another experiment is running in {self.path}") from None
        with lock:
            planned, keys = self._planned(), {trial.key for trial in trials}
            for key, identity in planned.items():
                if key not in keys:
                    self._adopt(key, identity, trials)
            self.keep(trials)
            self.resumed = bool(planned)
            yield

    def keep(self, trials: Iterable[Trial]) -> None:
        """Make `trials` the ones that any later experiment in this folder must include."""
        entries = (self._earlier.get(trial.key, (trial.key, trial.identity)) for trial in trials)
        write_json(self._plan, dict(entries))

    def checkpoint(self, trial: Trial) -> Path:
        """Where an unfinished trial keeps its state. One of an earlier release starts again."""
        return self._progress.absolute() / f"{trial.key}.safetensors"

    def finished(self, trial: Trial) -> Record | None:
        """A trial's record, if it has run to its end."""
        path = self._progress / f"{self._key(trial)}.json"
        return read_json(path) if path.exists() else None

    def finish(self, trial: Trial, record: Record) -> None:
        """Keep a trial's record in place of its checkpoint and what kills have left of others."""
        write_json(self._progress / f"{self._key(trial)}.json", record)
        for key in {trial.key, self._key(trial)}:
            for path in self._progress.glob(f"*{key}.safetensors*"):
                path.unlink()

    def _key(self, trial: Trial) -> str:
        return self._earlier[trial.key][0] if trial.key in self._earlier else trial.key

    def _planned(self) -> dict[str, Identity]:
        return read_json(self._plan) if self._plan.exists() else {}

    def _adopt(self, key: str, old: Identity, trials: Sequence[Trial]) -> None:
        """Find the trial that an entry of the plan stands for, or say how the nearest differs."""
        alike = [trial for trial in trials if trial.strategy == old["strategy"]]
        alike = [trial for trial in alike if trial.fingerprint == old["fingerprint"]] or alike
        changes = [f"it includes {old['strategy']}, which is now left out"]
        if alike:
            unstated = default_groups(old["strategy"]) | {"protocol": UNSTATED}
            former = self.former_defaults(old["fingerprint"])
            unstated["settings"] |= {n: former[n] for n in unstated["settings"] if n in former}
            compared = ((trial, [*_changes(old, trial.identity, unstated)]) for trial in alike)
            nearest, changes = min(compared, key=lambda pair: len(pair[1]))
        require(
            not changes,
            f"{self.path} holds an experiment with a different configuration: "
            f"{'; '.join(changes)}. {_ADVICE}",
        )
        if self.finished(nearest) is None:
            self._earlier[nearest.key] = key, old


def _changes(old: Identity, new: Identity, unstated: dict[str, dict[str, Any]]) -> Iterator[str]:
    """The differences. A setting that `old` does not mention had its value in `unstated`."""
    annotations = {old.get("annotations"), new.get("annotations")} - {None}
    if old["fingerprint"] != new["fingerprint"] or len(annotations) > 1:
        same_name = old["data"] == new["data"]
        yield f"its data set {old['data']} " + ("has changed" if same_name else "is now left out")
    if old["source"] != new["source"]:
        yield f"the code of {old['strategy']} has changed, or its backbone has"
    if old["seed"] != new["seed"]:
        yield f"it includes seed {old['seed']}, which is now left out"
    if old["device"] != new["device"]:
        yield f"device is {old['device']} there and {new['device']} now"
    for group, defaults in unstated.items():
        there, here = defaults | old[group], new[group]
        # A training setting that the strategy does not use is no longer recorded.
        for name in here if group == "training" else there | here:
            was, now = there.get(name), here.get(name)
            if (list(was) if isinstance(was, tuple) else was) != now:
                yield f"{name} is {json.dumps(was, default=str)} there and {json.dumps(now)} now"
