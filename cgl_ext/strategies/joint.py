from dataclasses import dataclass

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.base import Strategy, tensor_bytes
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.task import Task


@dataclass
class Joint(Strategy):
    """Train on every training label so far: the upper bound."""

    def before_task(self, model: Backbone, task: Task) -> None:
        # Not `memory`, which is the small sample that SSRM works on.
        seen = task.examples
        if "seen" in self.state:
            seen = Examples(*self.state["seen"]) + seen
        self.state["seen"] = seen.packed()
        task.train_on(seen)

    def stored_bytes(self, row_bytes: int) -> int:
        seen = self.state["seen"].shape[1] if self.state else 0
        return tensor_bytes(self.state) + row_bytes * seen
