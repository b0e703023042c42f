"""The arguments of `run` and `sweep`, checked and in one form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cgl_ext._errors import require, unknown
from cgl_ext.experiment.plan import grid_points
from cgl_ext.experiment.presets import NO_PRESET, PRESETS, Preset
from cgl_ext.experiment.settings import Grid, canonical, check_keys, plain

Strategies = str | type | Sequence[str | type]


@dataclass(frozen=True)
class Request:
    """What was asked for, apart from the data and from where it runs. `tried` is None in a run."""

    strategies: list[str]
    preset: str | None
    seeds: list[int]
    fixed: dict[str, Any]
    tried: dict[str, list[Any]] | None

    @classmethod
    def of(
        cls,
        strategies: Strategies | None,
        preset: str | None,
        seeds: int | Iterable[int],
        settings: Mapping[str, Any],
        grid: Mapping[str, Any] | None,
    ) -> Request:
        """Take the arguments in any of the forms that the calls allow."""
        for singular, plural in (("strategy", "strategies"), ("seed", "seeds")):
            require(singular not in settings, f"unknown argument {singular!r}: use {plural!r}")
        if strategies is None:
            strategies = _preset(preset).strategies
        fixed = {key: plain(key, value) for key, value in settings.items()}
        tried = None
        if grid is not None:
            tried = {key: [plain(key, value) for value in _listed(grid[key])] for key in grid}
        return cls(_strategy_names(strategies), preset, _seed_list(seeds), fixed, tried)

    def check(self) -> list[str]:
        """Refuse a wrong key or value now, before any download. Returns notes on the rest."""
        for key in self.fixed:
            require(key not in (self.tried or ()), f"{key} is both set and in the grid")
        layers = self.layers("")
        notes = check_keys(layers[-1], self.strategies)
        for strategy in self.strategies:
            list(grid_points(strategy, layers))
        return notes

    def layers(self, data: str) -> list[Grid]:
        """The values for a data set of that name: the preset's, and over them the user's."""
        preset = _preset(self.preset)
        by_data = preset.by_data.get(data.lower().replace("_", "-"), {})
        crossed = {key: _listed(v) for key, v in self.fixed.items() if key in ("scenario", "edges")}
        return [
            one_each({**preset.settings, **by_data}),
            {} if self.tried is None else preset.grid,
            one_each(self.fixed) | crossed | (self.tried or {}),
        ]


def one_each(settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Fixed settings as a grid."""
    return {key: [value] for key, value in settings.items()}


def _preset(name: str | None) -> Preset:
    if name is not None and name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return NO_PRESET if name is None else PRESETS[name]


def _listed(values: Any) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if several else [values]


def _strategy_names(strategies: Strategies) -> list[str]:
    names: list[str] = []
    for strategy in _listed(strategies):
        if isinstance(strategy, type):
            names.append(f"{strategy.__module__}:{strategy.__qualname__}")
        elif isinstance(strategy, str):
            names += filter(None, map(str.strip, strategy.split(",")))
        else:
            raise TypeError(
                f"each run makes its own strategy, so give a name or a class, not {strategy!r}, "
                "and its settings as keyword arguments"
            )
    require(len(names) > 0, "no strategy is given")
    return list(dict.fromkeys(map(canonical, names)))


def _seed_list(seeds: int | Iterable[int]) -> list[int]:
    listed = [int(seed) for seed in (seeds if isinstance(seeds, Iterable) else range(seeds))]
    require(
        len(listed) > 0 and min(listed) >= 0,
        f"seeds must be a count of at least 1 or a list of non-negative seeds, not {seeds}",
    )
    return list(dict.fromkeys(listed))
