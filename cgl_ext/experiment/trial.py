"""One run: a strategy with fixed settings on one seeded task stream."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

from cgl_ext.data import Dataset, Protocol
from cgl_ext.experiment.reporting.grouping import assignments
from cgl_ext.experiment.user_code import BackboneFactory
from cgl_ext.learner import Learner
from cgl_ext.strategies import make_strategy

Record = dict[str, Any]  # This is one element of "runs" in result.json.


def stream_protocol(protocol: dict[str, Any]) -> Protocol:
    """The part of a trial's protocol that cuts the data."""
    return Protocol(**{name: value for name, value in protocol.items() if name != "accuracy"})


class _DisposableLearner(Learner):
    """A failed run drops its learner, so no copy of the weights is needed to roll a task back."""

    @override
    @contextmanager
    def _all_or_nothing(self, trains: bool = True) -> Iterator[None]:
        yield


@dataclass(frozen=True)
class Trial:
    """Everything that decides a run's result.

    Attributes:
        fingerprint: A digest of the data set's graph, features, labels and times.
        annotations: A digest of its own split, tasks and edge times, if the protocol uses any.
        source: A digest of the user's own strategy and backbone, if there are any.
        device: The type of device, "cpu" or "cuda".
        varied: The values in which it differs from other trials of its strategy.
    """

    dataset: Dataset
    fingerprint: str
    annotations: str | None
    strategy: str
    source: str | None
    protocol: dict[str, Any]
    training: dict[str, Any]
    settings: dict[str, Any]
    device: str
    seed: int
    varied: dict[str, Any]

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The fields that decide the result, as JSON gives them back."""
        names = ("fingerprint", "strategy", "source", "protocol", "training", "settings")
        deciding = {name: getattr(self, name) for name in (*names, "device", "seed")}
        annotations = {"annotations": self.annotations} if self.annotations else {}
        identity = {"data": self.dataset.name, **deciding, **annotations}
        return json.loads(json.dumps(identity, default=str))

    @cached_property
    def key(self) -> str:
        """A file name for this trial; the data set counts by its contents, not its name."""
        text = json.dumps({**self.identity, "data": None}, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:20]

    def __str__(self) -> str:
        name = " ".join([self.strategy, *assignments(self.varied, self.varied)])
        return f"{name} on {self.dataset.name}, seed {self.seed}"

    def learner(self, device: str, *, disposable: bool) -> Learner:
        """A learner that has seen nothing. One that the user never sees can be `disposable`."""
        training, dataset = dict(self.training), self.dataset
        if isinstance(factory := training.get("backbone"), BackboneFactory):
            features = dataset.num_features or dataset.num_nodes
            training["backbone"] = factory.build(features, self.seed)
        return (_DisposableLearner if disposable else Learner)(
            make_strategy(self.strategy, **self.settings),
            device=device,
            seed=self.seed,
            # Given tasks, like periods of time, may bring any class again.
            scenario=self.protocol["scenario"].replace("given", "time"),
            directed=self.protocol["directed"] and dataset.directed,
            **training,
        )
