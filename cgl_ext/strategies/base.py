"""The hooks that every strategy is written in."""

import copy
import dataclasses
from functools import cached_property
from typing import Any, ClassVar, Self

from torch import Tensor

from cgl_ext._settings import check_fields
from cgl_ext.nn.backbone import Architecture, Backbone, Weights
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.replay import ReplayBuffer
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task


class Strategy:
    """Plain training on each task. Subclass it as a dataclass, whose fields are its settings.

    What must outlast a task goes in `state`, as tensors and plain values in dicts and lists: that
    is what is saved, and rolled back when a task fails. Other attributes last for one task.
    """

    takes_steps: ClassVar[bool] = True
    """False for a strategy that fits its model in `after_task`, without gradients."""
    capturable: ClassVar[bool] = True
    """False if a step changes Python values, which a replayed CUDA graph would not repeat."""
    model_settings: ClassVar[tuple[str, ...]] = ("hidden", "layers", "norm", "bias", "dropout")
    """The learner's settings that shape the model. One that brings its own may list fewer."""

    def __post_init__(self) -> None:
        check_fields(self)

    @cached_property
    def state(self) -> dict[str, Any]:
        return {}

    def build_model(self, shape: Architecture) -> Backbone:
        """Override this to bring a model in place of the learner's backbone. Torch is seeded."""
        raise NotImplementedError

    @property
    def has_model(self) -> bool:
        return type(self).build_model is not Strategy.build_model

    def before_task(self, model: Backbone, task: Task) -> None:
        """Called once the output layer has grown. Declare batches and probes here."""

    def loss(self, step: Step, task_loss: Tensor) -> Tensor:
        """The loss to minimise at this step."""
        return task_loss

    def adjust_gradients(self, step: Step, gradients: Weights) -> None:
        """Change the loss's gradients, in place, before the optimiser takes them."""

    def update(self, step: Step) -> Tensor:
        """Change the weights, and return the loss."""
        return step.minimize()

    def take_step(self, step: Step) -> Tensor:
        """What the loop calls. Override this instead where a setting is itself named `update`."""
        return self.update(step)

    def after_task(self, model: Backbone, task: Task) -> None:
        """Called after the task's last step."""

    def parts(self) -> list[Strategy]:
        """The strategies that this one is made of, from the innermost to itself. The loop calls
        the `update` of the first, and the `loss` and `adjust_gradients` of all."""
        return [self]

    @property
    def buffer(self) -> ReplayBuffer:
        """What the strategy keeps of old tasks' examples."""
        return ReplayBuffer(self.state)

    @property
    def memory(self) -> Examples | None:
        """The examples given to `remember` so far."""
        return self.buffer.examples

    def remember(self, examples: Examples) -> None:
        """Keep examples for later tasks."""
        self.buffer.add(examples)

    def stored_bytes(self, row_bytes: int) -> int:
        """The size of the state, with a row of features for each node that the buffer reads."""
        return tensor_bytes(self.state) + row_bytes * len(self.buffer.real_nodes)

    def settings(self) -> dict[str, Any]:
        """The values of the dataclass's fields."""
        return {name: getattr(self, name) for name in setting_names(type(self))}

    def fresh(self) -> Self:
        """A copy that has learned nothing."""
        other = copy.copy(self)
        other.state = {}
        return other


def setting_names(kind: type) -> list[str]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field.name for field in fields if field.init]


def tensor_bytes(tree: Any) -> int:
    if isinstance(tree, dict | list | tuple):
        return sum(map(tensor_bytes, tree.values() if isinstance(tree, dict) else tree))
    return tree.nbytes if isinstance(tree, Tensor) else 0
