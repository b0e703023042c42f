"""Experiments: strategies compared on a task stream, sweeps over their settings, and reports."""

from cgl_ext.experiment.presets import PRESETS
from cgl_ext.experiment.reports import Report, report
from cgl_ext.experiment.results import Result, load_result
from cgl_ext.experiment.runs import RunsFailedError, run, sweep

__all__ = [
    "PRESETS",
    "Report",
    "Result",
    "RunsFailedError",
    "load_result",
    "report",
    "run",
    "sweep",
]
