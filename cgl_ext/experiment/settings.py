"""What can be set in an experiment, and which strategies a key reaches.

A key is a setting's name, or `SCOPE.name` where the scope is a strategy (`ergnn+ssrm`) or a part
of one (`ergnn`, `ssrm`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.experiment.measures import MEASURES
from cgl_ext.experiment.trial import stream_protocol
from cgl_ext.experiment.user_code import BackboneFactory
from cgl_ext.learner import Training
from cgl_ext.nn import BACKBONES
from cgl_ext.strategies import make_strategy
from cgl_ext.strategies.registry import strategy_name

Place = tuple[str, str]  # This is a group ("protocol", "training" or "settings") and a name in it.
Grid = Mapping[str, Sequence[Any]]
Groups = dict[str, dict[str, Any]]


def checked_groups(strategy: str, values: Mapping[Place, Any]) -> Groups:
    """Every setting of a run of `strategy` by group: `values` as they are stored, and defaults.

    The protocol says what is measured, so a sweep never chooses among its values.
    """
    given: Groups = {"protocol": {}, "training": {}, "settings": {}}
    for (group, name), value in values.items():
        given[group][name] = value
    made = make_strategy(strategy, **given["settings"])
    accuracy = given["protocol"].get("accuracy", "balanced")
    if accuracy not in MEASURES:
        raise unknown("accuracy", accuracy, MEASURES)
    backbone = given["training"].pop("backbone", "gcn")
    if not isinstance(backbone, BackboneFactory) and str(backbone).lower() not in BACKBONES:
        raise unknown("backbone", backbone, BACKBONES)
    training = Training(**given["training"])
    used = {name: getattr(training, name) for name in Training.used_by(made)}
    return {
        "protocol": vars(stream_protocol(given["protocol"])) | {"accuracy": accuracy},
        "training": used | ({} if made.has_model else {"backbone": backbone}),
        "settings": made.settings(),
    }


def default_groups(strategy: str) -> Groups:
    """Every setting of a run of `strategy` with its default, by group."""
    return checked_groups(strategy, {})


def canonical(strategy: str) -> str:
    """The one spelling of a strategy's name, which scopes are matched against."""
    base, plus, _ = strategy.partition("+")
    return strategy_name(make_strategy(strategy)) or base.strip() + ("+ssrm" if plus else "")


def check_keys(grid: Grid, strategies: Sequence[str]) -> list[str]:
    """Refuse a key that is unknown, naming the nearest. Returns notes on those without effect."""
    defaults = {strategy: default_groups(strategy) for strategy in strategies}
    notes = []
    for key, values in grid.items():
        require(len(values) > 0, f"the grid gives no value for {key}")
        if any(_place(key, *pair) for pair in defaults.items()):
            continue
        scope, _, name = key.rpartition(".")
        reached = [strategy for strategy in strategies if not scope or scope in _scopes(strategy)]
        if not reached:
            scopes = {part for strategy in strategies for part in _scopes(strategy)}
            raise InputError(f"{key}: {unknown('chosen strategy', scope, sorted(scopes))}")
        if name in (field.name for field in fields(Training)):
            notes.append(f"{key} makes no difference to {', '.join(reached)}")
            continue
        require(
            name not in defaults[reached[0]]["protocol"],
            f"{key}: all strategies share the protocol; set {name} alone",
        )
        names = {n for strategy in reached for group in defaults[strategy].values() for n in group}
        raise unknown(f"setting of {scope}" if scope else "setting", name, sorted(names))
    return notes


def resolve(strategy: str, layers: Sequence[Grid]) -> dict[Place, list[Any]]:
    """The values that `strategy` takes for each setting that the layers name.

    A later layer wins, and within a layer the narrower scope.
    """
    defaults = default_groups(strategy)
    resolved = {}
    for layer in layers:
        for key in sorted(layer, key=lambda key: ("." in key, "+" in key)):
            if place := _place(key, strategy, defaults):
                default = defaults[place[0]][place[1]]
                values = (_like(key, default, value) for value in layer[key])
                resolved[place] = list(dict.fromkeys(values))
    return resolved


def plain(key: str, value: Any) -> Any:
    """A user's value without NumPy's or torch's types, and their own backbone as its factory."""
    if key.rpartition(".")[2] == "backbone" and (callable(value) or ":" in str(value)):
        return BackboneFactory(value)
    if isinstance(value, list | tuple | range):
        return [plain(key, item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _scopes(strategy: str) -> set[str]:
    return {strategy, *strategy.split("+")}


def _place(key: str, strategy: str, defaults: Groups) -> Place | None:
    scope, _, name = key.rpartition(".")
    if scope and scope not in _scopes(strategy):
        return None
    order = ("settings", "training") if scope else ("protocol", "training", "settings")
    return next(((group, name) for group in order if name in defaults[group]), None)


def _like(key: str, default: Any, value: Any) -> Any:
    """`value` as a tuple if the default is one. It must be something that result.json can hold."""
    if isinstance(default, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_like(key, None, item) for item in items)
    require(
        not isinstance(value, list | tuple),
        f"{key} takes one value, not {value}; a sweep's grid tries several",
    )
    require(
        value is None or isinstance(value, str | int | float | BackboneFactory),
        f"{key} must be a number, a name, a flag or None, not a {type(value).__name__}",
    )
    return value
