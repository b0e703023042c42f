"""Experiments: strategies compared on a task stream, sweeps over their settings, and reports."""

from cgl_ext.experiment.presets import PRESETS
from cgl_ext.experiment.reporting.report import Report, report
from cgl_ext.experiment.reporting.results import Result, load_result
from cgl_ext.experiment.runs import RunsFailedError, run, sweep
from cgl_ext.experiment.user_code import Event

__all__ = [
    "PRESETS",
    "Event",
    "Report",
    "Result",
    "RunsFailedError",
    "load_result",
    "report",
    "run",
    "sweep",
]
