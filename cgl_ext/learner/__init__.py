"""The one training loop, and its state on disk."""

from cgl_ext.learner.learner import Learner
from cgl_ext.learner.training import Training

__all__ = ["Learner", "Training"]
