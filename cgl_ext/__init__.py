"""Continual learning on growing graphs at kernel speed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `cgl --help` does not wait for torch.
_HOMES = {
    "Block": "graph",
    "Graph": "graph",
    "GrowingGraph": "graph",
    "gcn_aggregate": "ops.aggregate",
    "mmd2": "ops.mmd",
    "radius_count": "ops.coverage",
    "coverage_select": "ops.coverage",
    "Step": "strategies",
    "Strategy": "strategies",
    "Task": "strategies",
    "Learner": "learner",
    "load_dataset": "data",
    "run": "experiment",
    "sweep": "experiment",
    "report": "experiment",
}
_PACKAGES = ("data", "experiment", "nn", "reference", "strategies")
__all__ = [*_HOMES]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted([*_HOMES, *_PACKAGES, "__version__"])
