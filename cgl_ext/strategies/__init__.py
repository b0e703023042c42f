"""The strategies, and the hooks to write another in."""

from cgl_ext.strategies.bare import Bare
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.cat import CaT
from cgl_ext.strategies.closed_form.analytic import Analytic
from cgl_ext.strategies.closed_form.stacked import Stacked
from cgl_ext.strategies.delome import DeLoMe
from cgl_ext.strategies.ergnn import ERGNN
from cgl_ext.strategies.ewc import EWC
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.gem import GEM
from cgl_ext.strategies.joint import Joint
from cgl_ext.strategies.lwf import LwF
from cgl_ext.strategies.mas import MAS
from cgl_ext.strategies.metaclgraph import MetaCLGraph
from cgl_ext.strategies.puma import PUMA
from cgl_ext.strategies.registry import STRATEGY_NAMES, make_strategy, strategy_settings
from cgl_ext.strategies.ssm import SSM
from cgl_ext.strategies.ssrm import SSRM
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task
from cgl_ext.strategies.tem import TEM
from cgl_ext.strategies.twp import TWP

__all__ = [
    "ERGNN",
    "EWC",
    "GEM",
    "MAS",
    "PUMA",
    "SSM",
    "SSRM",
    "STRATEGY_NAMES",
    "TEM",
    "TWP",
    "Analytic",
    "Bare",
    "CaT",
    "DeLoMe",
    "Examples",
    "Joint",
    "LwF",
    "MetaCLGraph",
    "Stacked",
    "Step",
    "Strategy",
    "Task",
    "make_strategy",
    "strategy_settings",
]
