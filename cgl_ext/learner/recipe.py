"""A learner's constructor arguments as JSON. They never name code to import."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from cgl_ext._errors import require, unknown
from cgl_ext.learner.training import Training
from cgl_ext.nn import Adapter
from cgl_ext.strategies import SSRM, STRATEGY_NAMES, Strategy, make_strategy, strategy_settings
from cgl_ext.strategies.registry import strategy_name

if TYPE_CHECKING:
    from cgl_ext.learner.learner import Learner

Recipe = dict[str, Any]
_OWN_CHOICES = ("backbone", "seed", "scenario", "directed")


def recipe_of(learner: Learner) -> Recipe:
    """What `from_recipe` needs. A user's own class is recorded by its bare name, to be compared."""
    backbone = learner.backbone
    return {
        "strategy": _name(learner.strategy),
        "own_strategy": strategy_name(learner.strategy) is None,
        "backbone": type(backbone.module).__name__ if isinstance(backbone, Adapter) else backbone,
        "own_backbone": isinstance(backbone, Adapter),
        "seed": learner.seed,
        "scenario": learner.scenario,
        "directed": learner.graph.directed,
        "settings": _plain(learner.strategy.settings()),
        "training": _plain(asdict(learner.training)),
    }


def from_recipe(
    kind: type[Learner],
    recipe: Recipe,
    device: str | torch.device,
    strategy: str | Strategy | None,
    backbone: str | nn.Module | None,
) -> Learner:
    """A learner that has learned nothing. A `strategy` or `backbone` must be the recipe's."""
    name = recipe["strategy"]
    require(
        strategy is not None
        or (not recipe["own_strategy"] and name.removesuffix("+ssrm") in STRATEGY_NAMES),
        f"it was made with a strategy of your own, {name}: give it again, as strategy= in Python "
        "or as --strategy module:Class",
    )
    require(
        backbone is not None or not recipe["own_backbone"],
        f"it was made with a backbone of your own, {recipe['backbone']}: "
        "give it again, as backbone= in Python",
    )
    if strategy is None or isinstance(strategy, str):
        _require_same({"strategy": name}, {"strategy": _name(make_strategy(strategy or name))})
        strategy = make_strategy(strategy or name, **recipe["settings"])
    learner = kind(
        strategy,
        backbone=recipe["backbone"] if backbone is None else backbone,
        device=device,
        **{key: recipe[key] for key in ("seed", "scenario", "directed")},
        **recipe["training"],
    )
    _require_same(_choices(recipe), _choices(recipe_of(learner)))
    return learner


def from_choices(kind: type[Learner], strategy: str, device: str, given: dict[str, Any]) -> Learner:
    """A new learner, from its own settings and its strategy's in one table."""
    own = strategy_settings(strategy)
    names = [*_OWN_CHOICES, *asdict(Training()), *own]
    for key in given.keys() - {*names}:
        raise unknown("setting", key, names)
    made = make_strategy(strategy, **{key: given[key] for key in given if key in own})
    return kind(made, device=device, **{key: given[key] for key in given if key not in own})


def require_choices(learner: Learner, given: dict[str, Any]) -> None:
    """Refuse settings that `learner` lacks, or for which it has another value."""
    saved = _choices(recipe_of(learner))
    for key in given.keys() - saved.keys():
        raise unknown("setting", key, saved)
    _require_same(saved, given)


def _choices(recipe: Recipe) -> dict[str, Any]:
    own = {key: recipe[key] for key in ("strategy", *_OWN_CHOICES)}
    return own | recipe["training"] | recipe["settings"]


def _require_same(saved: dict[str, Any], given: dict[str, Any]) -> None:
    for key, value in _plain(given).items():
        require(
            saved.get(key, value) == value,
            f"the first batch fixed {key}={saved.get(key)}; {key}={value} needs a new state",
        )


def _name(strategy: Strategy) -> str:
    if type(strategy) is SSRM:
        return f"{_name(strategy.inner)}+ssrm"
    return strategy_name(strategy) or type(strategy).__name__


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as JSON gives them back, less any that it cannot hold."""
    plain = {}
    for key, value in settings.items():
        with suppress(TypeError, ValueError):
            plain[key] = json.loads(json.dumps(value, allow_nan=False))
    return plain
