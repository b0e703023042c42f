"""Strategies by name."""

from importlib import import_module
from typing import Any

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.strategies.bare import Bare
from cgl_ext.strategies.base import Strategy, setting_names
from cgl_ext.strategies.cat import CaT
from cgl_ext.strategies.closed_form.analytic import Analytic
from cgl_ext.strategies.closed_form.stacked import Stacked
from cgl_ext.strategies.delome import DeLoMe
from cgl_ext.strategies.ergnn import ERGNN
from cgl_ext.strategies.ewc import EWC
from cgl_ext.strategies.gem import GEM
from cgl_ext.strategies.joint import Joint
from cgl_ext.strategies.lwf import LwF
from cgl_ext.strategies.mas import MAS
from cgl_ext.strategies.metaclgraph import MetaCLGraph
from cgl_ext.strategies.puma import PUMA
from cgl_ext.strategies.ssm import SSM
from cgl_ext.strategies.ssrm import SSRM
from cgl_ext.strategies.tem import TEM
from cgl_ext.strategies.twp import TWP

BUILT_IN: dict[str, type[Strategy]] = {
    kind.__name__.lower(): kind
    for kind in (
        *(Bare, Joint, EWC, MAS, LwF, GEM, TWP, ERGNN, MetaCLGraph),
        *(SSM, CaT, PUMA, DeLoMe, TEM, Analytic, Stacked),
    )
}
STRATEGY_NAMES = tuple(BUILT_IN)


def make_strategy(name: str, /, **settings: Any) -> Strategy:
    """The strategy called `name`: a built-in one or `module:Class`, with an optional `+ssrm`.

    >>> make_strategy("ergnn+ssrm", budget=100).settings()["budget"]
    100
    """
    base, plus, wrapper = (part.strip() for part in name.partition("+"))
    if plus and wrapper.lower() != "ssrm":
        raise unknown("wrapper", wrapper, ["ssrm"])
    kind = _find(base)
    own = setting_names(kind)
    wrapping = [key for key in setting_names(SSRM) if key != "inner"] if plus else []
    for key in settings.keys() - {*own, *wrapping}:
        raise unknown(f"setting of {name}", key, [*own, *wrapping])
    strategy = kind(**{key: settings[key] for key in own if key in settings})
    if plus:
        return SSRM(strategy, **{key: settings[key] for key in wrapping if key in settings})
    return strategy


def strategy_settings(name: str) -> dict[str, Any]:
    """The settings of the strategy called `name`, with their defaults."""
    return make_strategy(name).settings()


def strategy_name(strategy: Strategy) -> str | None:
    """The name of a built-in strategy; None for a user's own."""
    if type(strategy) is SSRM:
        inner = strategy_name(strategy.inner)
        return inner and f"{inner}+ssrm"
    return next((name for name, kind in BUILT_IN.items() if type(strategy) is kind), None)


def _find(name: str) -> type[Strategy]:
    module, colon, attribute = name.partition(":")
    if not colon:
        key = name.lower().replace("-", "")
        require(key != "ssrm", "ssrm wraps another strategy: write, for one, ergnn+ssrm")
        if key not in BUILT_IN:
            raise unknown("strategy", name, BUILT_IN)
        return BUILT_IN[key]
    try:
        kind = getattr(import_module(module), attribute, None)
    except ImportError as error:
        raise InputError(f"cannot import the strategy {name!r}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, Strategy)):
        raise InputError(f"{module} has no subclass of cgl_ext.Strategy called {attribute!r}")
    return kind
