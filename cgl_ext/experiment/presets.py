"""The papers' protocols, as settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Preset:
    """Named defaults for an experiment. Whatever the user sets wins over them.

    Attributes:
        strategies: The rows of the paper's table.
        settings: Keys as `--set` takes them.
        by_data: Further settings for the data sets of these names.
        grid: The values that a sweep chooses among.
    """

    strategies: tuple[str, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    by_data: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    grid: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)


# Both papers build on the CGLB benchmark.
_CGLB = {
    "split": "random",
    "norm": "sum",
    "bias": False,
    "drop_leftover": True,
    "ergnn.variant": "cglb",
    "ergnn.radius": 0.5,
    "metaclgraph.radius": 0.5,
    "twp.beta": 0.0,  # CGLB detaches the term that beta weighs, so its grid leaves beta out too.
}
_CGLB_DATA: dict[str, dict[str, Any]] = {
    **{name: {"normalize_features": True} for name in ("citeseer", "cora", "pubmed")},
    "ogbn-arxiv": {"directed": True},
    "reddit": {"batch_size": 2000, "fanouts": (10, 25)},
}
_RADII = (0.05, 0.5, 5.0)
_CGLB_GRID = {"twp.lambda_l": (1e2, 1e4), "twp.lambda_t": (1e2, 1e4), "ergnn.radius": _RADII}

NO_PRESET = Preset(strategies=("bare", "ergnn", "metaclgraph", "analytic", "joint"))

PRESETS = {
    "ssrm-paper": Preset(
        strategies=("bare", "joint", "gem", "gem+ssrm", "ergnn", "ergnn+ssrm", "twp", "twp+ssrm"),
        settings={**_CGLB, "scenario": "task", "edges": "evolving"},
        by_data=_CGLB_DATA,
        grid={
            **_CGLB_GRID,
            "ergnn.budget": (10, 100),
            "gem.margin": (0.05, 0.5, 5.0),
            "gem.memories": (10, 100, 1000),
        },
    ),
    "metaclgraph-paper": Preset(
        strategies=("bare", "ewc", "twp", "mas", "ergnn", "metaclgraph", "joint"),
        settings={
            **_CGLB,
            "scenario": "class",
            "edges": "isolated",
            "ewc.strength": 1e6,
            "mas.strength": 1.0,
        },
        by_data=_CGLB_DATA,
        grid={**_CGLB_GRID, "metaclgraph.radius": _RADII},
    ),
}
