"""A learner's settings by name: as they are saved, and as a command gives them."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from torch import nn

from cgl_ext._errors import require, unknown
from cgl_ext.learner.training import Training
from cgl_ext.nn import Adapter
from cgl_ext.state.snapshot import Recipe
from cgl_ext.strategies import SSRM, STRATEGY_NAMES, Strategy, make_strategy, strategy_settings
from cgl_ext.strategies.registry import strategy_name

DEFAULT_STRATEGY = "stacked"
_OWN_CHOICES = ("backbone", "seed", "scenario", "directed")


def recipe_of(
    strategy: Strategy, backbone: str | Adapter | None, training: Training, **own: Any
) -> Recipe:
    """A user's own class is recorded by its bare name, to be compared."""
    return Recipe(
        strategy=name_of(strategy),
        own_strategy=strategy_name(strategy) is None,
        backbone=type(backbone.module).__name__ if isinstance(backbone, Adapter) else backbone,
        own_backbone=isinstance(backbone, Adapter),
        settings=_plain(strategy.settings()),
        training=_plain(used_settings(asdict(training), strategy)),
        **own,
    )


def arguments_of(
    recipe: Recipe, strategy: str | Strategy | None, backbone: nn.Module | None
) -> dict[str, Any]:
    """The arguments of a `Learner` like the saved one, with the user's own code given again."""
    name = recipe.strategy
    require(
        strategy is not None
        or (not recipe.own_strategy and name.removesuffix("+ssrm") in STRATEGY_NAMES),
        f"it was made with a strategy of your own, {name}: give it again, as strategy= in Python "
        "or as --strategy module:Class",
    )
    require(
        backbone is not None or not recipe.own_backbone,
        f"it was made with a backbone of your own, {recipe.backbone}: "
        "give it again, as backbone= in Python",
    )
    if strategy is None or isinstance(strategy, str):
        _require_same({"strategy": name}, {"strategy": name_of(make_strategy(strategy or name))})
        strategy = make_strategy(strategy or name, **recipe.settings)
    return {
        **{key: getattr(recipe, key) for key in _OWN_CHOICES},
        **used_settings(recipe.training, strategy),
        **({} if backbone is None else {"backbone": backbone}),
        "strategy": strategy,
    }


def arguments_from(strategy: str, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a `Learner`, from its own settings and its strategy's in one table."""
    own = strategy_settings(strategy)
    for key in given.keys() - {*_OWN_CHOICES, *asdict(Training()), *own}:
        raise unknown(
            "setting", key, [*_OWN_CHOICES, *Training.used_by(make_strategy(strategy)), *own]
        )
    made = make_strategy(strategy, **{key: given[key] for key in given if key in own})
    return {key: given[key] for key in given if key not in own} | {"strategy": made}


def used_settings(settings: dict[str, Any], strategy: Strategy) -> dict[str, Any]:
    """Those of `Training`'s settings that make a difference to `strategy`."""
    used = Training.used_by(strategy)
    return {key: value for key, value in settings.items() if key in used}


def checked_training(settings: dict[str, Any], strategy: Strategy) -> Training:
    """Refuses a setting that `strategy` would ignore."""
    training, used = Training.named(settings), Training.used_by(strategy)
    for key in settings:
        require(
            key in used,
            f"{name_of(strategy)} does not use the setting {key}: leave it out, or name a "
            'strategy that does, such as "ergnn"',
        )
    return training


def require_choices(recipe: Recipe, given: dict[str, Any]) -> None:
    """Refuse settings for which `recipe` has another value, or that no learner has."""
    saved = _choices(recipe)
    # Earlier commands may have repeated a setting that this strategy ignores.
    for key in given.keys() - saved.keys() - asdict(Training()).keys():
        raise unknown("setting", key, saved)
    _require_same(saved, given)


def require_alike(saved: Recipe, made: Recipe) -> None:
    """Refuse a learner that was made with other choices than the saved one."""
    _require_same(_choices(saved), _choices(made))


def _choices(recipe: Recipe) -> dict[str, Any]:
    """All of a recipe's settings in one table."""
    own = {key: getattr(recipe, key) for key in ("strategy", *_OWN_CHOICES)}
    return own | recipe.training | recipe.settings


def name_of(strategy: Strategy) -> str:
    if type(strategy) is SSRM:
        return f"{name_of(strategy.inner)}+ssrm"
    return strategy_name(strategy) or type(strategy).__name__


def _require_same(saved: dict[str, Any], given: dict[str, Any]) -> None:
    for key, value in _plain(given).items():
        require(
            saved.get(key, value) == value,
            f"the first batch fixed {key}={saved.get(key)}; {key}={value} needs a new state"
            + ("" if key in _OWN_CHOICES[1:] else ", or a refit"),
        )


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as JSON gives them back, less any that it cannot hold."""
    plain = {}
    for key, value in settings.items():
        with suppress(TypeError, ValueError):
            plain[key] = json.loads(json.dumps(value, allow_nan=False))
    return plain
