"""Continual learning on growing graphs at kernel speed."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `cgl --help` does not wait for torch.
_HOMES = {
    "InputError": "_errors",
    "Block": "graph",
    "Graph": "graph",
    "GrowingGraph": "graph",
    "gcn_aggregate": "ops.aggregate",
    "mmd2": "ops.mmd",
    "mmd_test": "ops.mmd_test",
    "radius_count": "ops.coverage",
    "coverage_select": "ops.coverage",
    "Step": "strategies",
    "Strategy": "strategies",
    "Task": "strategies",
    "Learner": "learner",
    "learn_files": "tabular",
    "update_files": "tabular",
    "remove_files": "tabular",
    "predict_table": "tabular",
    "evaluate": "tabular",
    "export": "tabular",
    "names_of": "tabular",
    "load_dataset": "data",
    "run": "experiment",
    "sweep": "experiment",
    "report": "experiment",
}
_PACKAGES = ("data", "experiment", "nn", "pyg", "reference", "strategies")
__all__ = [*_HOMES]

if TYPE_CHECKING:
    from cgl_ext import (
        data as data,
        experiment as experiment,
        nn as nn,
        pyg as pyg,
        reference as reference,
        strategies as strategies,
    )
    from cgl_ext._errors import InputError as InputError
    from cgl_ext.data import load_dataset as load_dataset
    from cgl_ext.experiment import report as report, run as run, sweep as sweep
    from cgl_ext.graph import Block as Block, Graph as Graph, GrowingGraph as GrowingGraph
    from cgl_ext.learner import Learner as Learner
    from cgl_ext.ops.aggregate import gcn_aggregate as gcn_aggregate
    from cgl_ext.ops.coverage import (
        coverage_select as coverage_select,
        radius_count as radius_count,
    )
    from cgl_ext.ops.mmd import mmd2 as mmd2
    from cgl_ext.ops.mmd_test import mmd_test as mmd_test
    from cgl_ext.strategies import Step as Step, Strategy as Strategy, Task as Task
    from cgl_ext.tabular import (
        evaluate as evaluate,
        export as export,
        learn_files as learn_files,
        names_of as names_of,
        predict_table as predict_table,
        remove_files as remove_files,
        update_files as update_files,
    )
else:

    def __getattr__(name: str) -> Any:
        if name == "_C" and find_spec(f"{__name__}._C") is None:
            raise ImportError(
                f"{__path__[0]} is cgl_ext's source, without its compiled kernels: start Python "
                "in another folder to use the installed package, or build here: pip install -e ."
            )
        if name in _PACKAGES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted([*_HOMES, *_PACKAGES, "__version__"])
