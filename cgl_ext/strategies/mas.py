from dataclasses import dataclass

from pydantic import NonNegativeFloat

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.quadratic import Quadratic, squared_gradients
from cgl_ext.strategies.task import Task


@dataclass
class MAS(Quadratic):
    """Memory-aware synapses: hold the weights near their last values, in proportion to the squared
    gradient of the mean squared logit, averaged over the tasks by their size."""

    strength: NonNegativeFloat = 1e4

    def after_task(self, model: Backbone, task: Task) -> None:
        logits = task.logits()
        if task.main.mask is not None:
            logits = logits[task.main.mask]
        self.state["examples"] = self.state.get("examples", 0) + len(task.examples)
        share = len(task.examples) / self.state["examples"]
        importance = squared_gradients(logits.square().mean(), model, share * self.strength)
        for name, old in self.penalty.importance.items():
            importance[name].add_(old, alpha=1 - share)
        self.state["importance"] = importance
        self.state["anchor"] = {name: w.detach().clone() for name, w in model.weights().items()}
