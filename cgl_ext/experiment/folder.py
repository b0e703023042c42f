"""An experiment's progress on disk: which trials it consists of, and those that are done."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cgl_ext._errors import InputError, require
from cgl_ext.experiment.results import RESULT_FILE, read_json, write_json
from cgl_ext.experiment.trial import Record, Trial

_ADVICE = "Choose another folder, or delete this one to start again."


class Folder:
    """Progress under `out`. Files are named by a trial's key, so no two trials can be mixed up."""

    def __init__(self, out: Path) -> None:
        self.path = out
        self.resumed = False
        self._progress = out / "progress"
        self._plan = self._progress / "plan.json"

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
            planned = read_json(self._plan) if self._plan.exists() else {}
            keys = {trial.key for trial in trials}
            if stranger := next((old for key, old in planned.items() if key not in keys), None):
                raise InputError(
                    f"{self.path} holds an experiment with a different configuration: "
                    f"{_difference(stranger, trials)}. {_ADVICE}"
                )
            self.keep(trials)
            self.resumed = bool(planned)
            yield

    def keep(self, trials: Iterable[Trial]) -> None:
        """Make `trials` the ones that any later experiment in this folder must include."""
        write_json(self._plan, {trial.key: trial.identity for trial in trials})

    def checkpoint(self, trial: Trial) -> Path:
        """Where an unfinished trial keeps its state."""
        return self._progress.absolute() / f"{trial.key}.safetensors"

    def finished(self, trial: Trial) -> Record | None:
        """A trial's record, if it has run to its end."""
        path = self._progress / f"{trial.key}.json"
        return read_json(path) if path.exists() else None

    def finish(self, trial: Trial, record: Record) -> None:
        """Keep a trial's record in place of its checkpoint and what kills have left of others."""
        write_json(self._progress / f"{trial.key}.json", record)
        for path in self._progress.glob(f"*{trial.key}.safetensors*"):
            path.unlink()


def _difference(old: dict[str, Any], trials: Sequence[Trial]) -> str:
    """What sets a trial of the folder apart from the most similar one that is now asked for."""
    alike = [trial.identity for trial in trials if trial.strategy == old["strategy"]]
    if not alike:
        return f"it includes {old['strategy']}, which is now left out"
    nearest: list[str] = min((list(_changes(old, new)) for new in alike), key=len)
    return "; ".join(nearest)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    if old["fingerprint"] != new["fingerprint"]:
        same_name = old["data"] == new["data"]
        yield f"its data set {old['data']} " + ("has changed" if same_name else "is now left out")
    if old["source"] != new["source"]:
        yield f"the code of {old['strategy']} has changed"
    if old["seed"] != new["seed"]:
        yield f"it includes seed {old['seed']}, which is now left out"
    groups = [(old[group], new[group]) for group in ("protocol", "training", "settings")]
    for there, here in [*groups, ({"device": old["device"]}, {"device": new["device"]})]:
        for name in there | here:
            if name not in there or name not in here or there[name] != here[name]:
                was, now = json.dumps(there.get(name)), json.dumps(here.get(name))
                yield f"{name} is {was} there and {now} now"
