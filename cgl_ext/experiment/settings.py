"""What can be set in an experiment, and which strategies a key reaches.

A key is a setting's name, or `SCOPE.name` where the scope is a strategy (`ergnn+ssrm`) or a part
of one (`ergnn`, `ssrm`).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.data import Protocol
from cgl_ext.learner import Training
from cgl_ext.strategies import make_strategy
from cgl_ext.strategies.registry import strategy_name

Place = tuple[str, str]  # a group ("protocol", "training" or "settings") and a name in it
Grid = Mapping[str, Sequence[Any]]


def default_groups(strategy: str) -> dict[str, dict[str, Any]]:
    """Every setting of a run of `strategy` with its default, by group.

    The protocol says what is measured, so a sweep never chooses among its values.
    """
    made = make_strategy(strategy)
    return {
        "protocol": {**asdict(Protocol()), "accuracy": "balanced"},
        "training": asdict(Training()) | ({} if made.has_model else {"backbone": "gcn"}),
        "settings": made.settings(),
    }


def canonical(strategy: str) -> str:
    """The one spelling of a strategy's name, which scopes are matched against."""
    base, plus, _ = strategy.partition("+")
    return strategy_name(make_strategy(strategy)) or base.strip() + ("+ssrm" if plus else "")


def check_keys(grid: Grid, strategies: Sequence[str]) -> None:
    """Refuse a key that would change nothing, naming the nearest one that would."""
    for key, values in grid.items():
        require(len(values) > 0, f"the grid gives no value for {key}")
        if any(_place(key, strategy) for strategy in strategies):
            continue
        scope, _, name = key.rpartition(".")
        if not scope:
            raise unknown("setting", name, _names(strategies))
        reached = [strategy for strategy in strategies if scope in _scopes(strategy)]
        if not reached:
            scopes = {part for strategy in strategies for part in _scopes(strategy)}
            raise InputError(f"{key}: {unknown('chosen strategy', scope, sorted(scopes))}")
        require(
            name not in default_groups(reached[0])["protocol"],
            f"{key}: all strategies share the protocol; set {name} alone",
        )
        raise unknown(f"setting of {scope}", name, _names(reached))


def resolve(strategy: str, layers: Sequence[Grid]) -> dict[Place, list[Any]]:
    """The values that `strategy` takes for each setting that the layers name.

    A later layer wins, and within a layer the narrower scope.
    """
    defaults = default_groups(strategy)
    resolved = {}
    for layer in layers:
        for key in sorted(layer, key=lambda key: ("." in key, "+" in key)):
            if place := _place(key, strategy):
                values = map(partial(_like, key, defaults[place[0]][place[1]]), layer[key])
                resolved[place] = list(dict.fromkeys(values))
    return resolved


def _scopes(strategy: str) -> set[str]:
    return {strategy, *strategy.split("+")}


def _names(strategies: Sequence[str]) -> list[str]:
    groups = (group for strategy in strategies for group in default_groups(strategy).values())
    return sorted({name for group in groups for name in group})


def _place(key: str, strategy: str) -> Place | None:
    scope, _, name = key.rpartition(".")
    if scope and scope not in _scopes(strategy):
        return None
    defaults = default_groups(strategy)
    order = ("settings", "training") if scope else ("protocol", "training", "settings")
    return next(((group, name) for group in order if name in defaults[group]), None)


def _like(key: str, default: Any, value: Any) -> Any:
    """`value` in the default's type where that loses nothing, so 1e3 and 1000 are one setting."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(default, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_like(key, default[0] if default else None, item) for item in items)
    require(
        not isinstance(value, list | tuple),
        f"{key} takes one value, not {value}; a sweep's grid tries several",
    )
    require(
        value is None or isinstance(value, str | int | float),
        f"{key} must be a number, a name, a flag or None, not a {type(value).__name__}",
    )
    if isinstance(value, float):
        require(math.isfinite(value), f"{key} must be finite, not {value}")
        return int(value) if type(default) is int and value.is_integer() else value
    return float(value) if type(value) is int and isinstance(default, float) else value
