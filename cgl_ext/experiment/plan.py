"""From a request to the trials that answer it, all checked before any of them starts."""

import hashlib
import inspect
import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from cgl_ext.data import Dataset
from cgl_ext.experiment.presets import Preset
from cgl_ext.experiment.settings import Grid, Place, default_groups, resolve
from cgl_ext.experiment.trial import Trial


@dataclass(frozen=True)
class Candidate:
    """One point of a grid: the values that set it apart, and a trial for each seed."""

    values: dict[str, Any]
    trials: list[Trial]


# The candidates of one strategy under one protocol; the best becomes one row of the results.
Contest = list[Candidate]


def fingerprint(dataset: Dataset) -> str:
    """A digest of a data set's contents, which tells data sets apart whatever their names."""
    x = dataset.x
    features = [x] if isinstance(x, torch.Tensor) else [x.indptr, x.indices, x.data]
    digest = hashlib.sha256(f"{tuple(x.shape)} {dataset.directed}".encode())
    for array in (*features, dataset.edge_index, dataset.y, dataset.time):
        if array is not None:
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def plan_contests(
    data: str,
    digest: str,
    strategies: Sequence[str],
    preset: Preset,
    grid: Grid,
    seeds: Sequence[int],
    device: str,
) -> list[Contest]:
    """Cross the settings of each strategy on one data set; `grid` overrides the preset."""
    fixed = {**preset.settings, **preset.by_data.get(data.lower().replace("_", "-"), {})}
    layers = [{key: [value] for key, value in fixed.items()}, preset.grid, grid]
    contests: dict[tuple[Any, ...], dict[str, Contest]] = {}
    for strategy in strategies:
        values = resolve(strategy, layers)
        for point in _points(values):
            groups = default_groups(strategy)
            for (group, name), value in point.items():
                groups[group][name] = value
            varied = {place: value for place, value in point.items() if len(values[place]) > 1}
            trial = Trial(
                data=data,
                fingerprint=digest,
                strategy=strategy,
                source=_source_digest(strategy),
                protocol=groups["protocol"],
                training=groups["training"],
                settings=groups["settings"],
                device=device,
                seed=seeds[0],
                varied={name: value for (_, name), value in varied.items()},
            )
            trial.check()
            chosen = {name: value for (group, name), value in varied.items() if group != "protocol"}
            candidate = Candidate(chosen, [replace(trial, seed=seed) for seed in seeds])
            by_strategy = contests.setdefault(tuple(trial.protocol.values()), {})
            by_strategy.setdefault(strategy, []).append(candidate)
    return [contest for by_strategy in contests.values() for contest in by_strategy.values()]


def _points(values: dict[Place, list[Any]]) -> Iterator[dict[Place, Any]]:
    for point in itertools.product(*values.values()):
        yield dict(zip(values, point, strict=True))


def _source_digest(strategy: str) -> str | None:
    """A digest of a user's strategy, so that results of its earlier code are not reused."""
    module, colon, name = strategy.partition("+")[0].partition(":")
    if not colon:
        return None
    owner = sys.modules[module]
    try:
        # A script also holds the experiment itself, which may change freely.
        source = inspect.getsource(getattr(owner, name) if module == "__main__" else owner)
    except OSError, TypeError:
        return None
    return hashlib.sha256(source.encode()).hexdigest()[:16]
