"""The default strategy: ridge regressions and label propagation under a logistic combiner."""

from cgl_ext.strategies.closed_form.stacked.strategy import Stacked

__all__ = ["Stacked"]
