from dataclasses import dataclass

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.quadratic import Quadratic, squared_gradients
from cgl_ext.strategies.task import Task


@dataclass
class MAS(Quadratic):
    """Memory-aware synapses: hold the weights near their last values, in proportion to the squared
    gradient of the mean squared logit, averaged over the tasks by their size."""

    strength: float = 1e4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(0, "strength")

    def after_task(self, model: Backbone, task: Task) -> None:
        logits = task.logits()
        if task.main.mask is not None:
            logits = logits[task.main.mask]
        self.state["examples"] = self.state.get("examples", 0) + len(task.examples)
        share = len(task.examples) / self.state["examples"]
        old = self.state.get("importance", {})
        self.state["importance"] = {
            name: share * self.strength * new + (1 - share) * old.get(name, 0)
            for name, new in squared_gradients(logits.square().mean(), model).items()
        }
        self.state["anchor"] = {name: w.detach().clone() for name, w in model.weights().items()}
