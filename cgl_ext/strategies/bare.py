from dataclasses import dataclass

from cgl_ext.strategies.base import Strategy


@dataclass
class Bare(Strategy):
    """Train on each task and do nothing against forgetting: the lower bound."""
