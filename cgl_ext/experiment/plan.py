"""From a request to the trials that answer it, all checked before any of them starts."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from cgl_ext._errors import require
from cgl_ext.data import Dataset
from cgl_ext.data.assignment import Assignment
from cgl_ext.data.roles import TEST, VAL
from cgl_ext.experiment.settings import Grid, Groups, checked_groups, resolve
from cgl_ext.experiment.trial import Trial, stream_protocol
from cgl_ext.experiment.user_code import strategy_digest


@dataclass(frozen=True)
class Candidate:
    """One point of a grid: the values that set it apart, and a trial for each seed."""

    values: dict[str, Any]
    trials: list[Trial]


# The candidates of one strategy under one protocol; the best becomes one row of the results.
Contest = list[Candidate]


def grid_points(strategy: str, layers: Sequence[Grid]) -> Iterator[tuple[Groups, Groups]]:
    """For each combination of values, all its settings and those of them that vary, by group."""
    values = resolve(strategy, layers)
    for point in itertools.product(*values.values()):
        groups = checked_groups(strategy, dict(zip(values, point, strict=True)))
        varied: Groups = {group: {} for group in groups}
        for group, name in values:
            if len(values[group, name]) > 1:
                varied[group][name] = groups[group][name]
        yield groups, varied


class Planner:
    """Makes the trials on one data set."""

    def __init__(self, dataset: Dataset, seeds: Sequence[int], device: str) -> None:
        self.dataset, self._seeds, self._device = dataset, seeds, device
        self._applied: dict[tuple[Any, ...], tuple[dict[str, Any], bool]] = {}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the data set's contents, which tells data sets apart whatever their names."""
        dataset, x = self.dataset, self.dataset.x
        features = [x] if isinstance(x, torch.Tensor) else [x.indptr, x.indices, x.data]
        arrays = (*features, dataset.edge_index, dataset.y, dataset.time)
        return _digest(f"{tuple(x.shape)} {dataset.directed}", arrays)

    @cached_property
    def annotations(self) -> str:
        """A digest of the contents that only some protocols read."""
        dataset = self.dataset
        return _digest("", [*(dataset.split or ()), dataset.task, dataset.edge_time])

    def contests(self, strategies: Sequence[str], layers: Sequence[Grid]) -> list[Contest]:
        """Cross the settings of each strategy; a later layer overrides an earlier one."""
        by_protocol: dict[tuple[Any, ...], dict[str, dict[str, Candidate]]] = {}
        for strategy in strategies:
            source = strategy_digest(strategy)
            for groups, varied in grid_points(strategy, layers):
                candidate = self._candidate(strategy, source, groups, varied)
                first = candidate.trials[0]
                by_strategy = by_protocol.setdefault(tuple(first.protocol.values()), {})
                by_strategy.setdefault(strategy, {}).setdefault(first.key, candidate)
        return [[*contest.values()] for some in by_protocol.values() for contest in some.values()]

    def _candidate(
        self, strategy: str, source: str | None, groups: Groups, varied: Groups
    ) -> Candidate:
        asked = tuple(groups["protocol"].values())
        if asked not in self._applied:
            self._applied[asked] = self._apply(groups["protocol"])
        protocol, validated = self._applied[asked]
        chosen, training = varied["training"] | varied["settings"], groups["training"]
        require(
            validated or not (chosen or training.get("patience") is not None),
            f"{self.dataset.name}: a task has no validation node, which a sweep's choice and "
            "patience need; add some to its split, or set split=random",
        )
        annotated = "given" in (protocol["split"], protocol["scenario"]) or protocol["edge_times"]
        backbone = getattr(training.get("backbone"), "digest", None)
        trials = [
            Trial(
                dataset=self.dataset,
                fingerprint=self.fingerprint,
                annotations=self.annotations if annotated else None,
                strategy=strategy,
                source=" ".join(filter(None, [source, backbone])) or None,
                protocol=protocol,
                training=training,
                settings=groups["settings"],
                device=self._device,
                seed=seed,
                varied=varied["protocol"] | chosen,
            )
            for seed in self._seeds
        ]
        return Candidate(chosen, trials)

    def _apply(self, protocol: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        """The protocol as it applies here, and whether every task has validation nodes."""
        name, asked = self.dataset.name, stream_protocol(protocol)
        cuts = [Assignment(self.dataset, asked, self._seeds[0])]
        if cuts[0].protocol.split == "given":  # Only then can another seed fail where this passed.
            cuts += [Assignment(self.dataset, asked, seed) for seed in self._seeds[1:]]
        require(
            len({(cut.tasks, cut.protocol) for cut in cuts}) == 1,
            f"{name}: its splits train on different classes, so their tasks cannot be averaged",
        )
        for cut, role in itertools.product(
            cuts if protocol["accuracy"] == "auc" else (), (TEST, VAL)
        ):
            pairs = np.stack([cut.task, self.dataset.y.numpy()])[:, cut.role == role]
            classes = np.bincount(np.unique(pairs, axis=1)[0], minlength=cut.tasks)[: cut.tasks]
            require(
                not (classes == 1).any(),
                f"{name}: task {(classes == 1).argmax() + 1} is tested or validated on one class "
                "alone, which has no AUC; make the tasks larger, or choose another accuracy",
            )
        return protocol | vars(cuts[0].protocol), all(cut.validated for cut in cuts)


def _digest(start: str, arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256(start.encode())
    for array in arrays:
        if array is not None:
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
