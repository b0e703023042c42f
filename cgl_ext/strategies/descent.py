"""What the steps of one task share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cgl_ext._errors import InputError, require
from cgl_ext._torch import version
from cgl_ext.nn.backbone import Weights
from cgl_ext.nn.plan import Pass, Targets
from cgl_ext.strategies.fused import FusedSteps
from cgl_ext.strategies.optimizer import Adam
from cgl_ext.strategies.rivals import FactoredRivals
from cgl_ext.strategies.task import Task


@dataclass(eq=False)
class Descent:
    """A task with its optimiser, the hooks that its strategies override, and its fused steps.

    It also notes what the steps have reached, so that `check` can refuse a strategy that would
    silently leave a loss term, or a trainable tensor of its own, out of the training.
    """

    task: Task
    optimizer: Adam
    losses: list[Callable[[Any, Tensor], Tensor]]
    adjusters: list[Callable[[Any, Weights], None]]
    held: Weights  # The strategies' own tensors, which the optimiser does not have.

    fused: FusedSteps | None = field(init=False, default=None)
    rivals: FactoredRivals | None = field(init=False, default=None)
    reached: set[str] = field(init=False, default_factory=set)  # Terms that a gradient came from.
    _tried: bool = field(init=False, default=False)
    # The held tensors that a loss has depended on, with their versions at that time.
    _in_loss: dict[str, int] = field(init=False, default_factory=dict)

    def fuse(self, rivals: Sequence[Targets]) -> FusedSteps | None:
        """The fused steps, if the model and the strategies allow them."""
        if not self._tried:
            self._tried = True
            if not self.adjusters and (not rivals or self.task.store.is_sparse):
                self._start(rivals)
        if self.fused is None or not self.fused.usable:
            return None
        return self.fused if tuple(rivals) == (self.rivals.batches if self.rivals else ()) else None

    def resume(self) -> None:
        """Take the weights back, if someone has used them since the last step."""
        if self.fused and self.fused.started:
            self.fused.resume()

    def release(self) -> None:
        """Bring the weights up to date."""
        if self.fused:
            self.fused.release()

    def plain_terms(self) -> tuple[Targets, ...]:
        """The batches whose cross-entropies are the whole loss; none if there is more to it."""
        terms: Any = self.task.main, *self.task.objective.terms.values()
        shared = self.task.plan.shared
        plain = all(isinstance(term, Targets) and term in shared for term in terms)
        return terms if plain and not self.losses else ()

    def notice(self, loss: Tensor) -> None:
        """Note which of the trainable held tensors `loss` depends on."""
        tensors = {n: t for n, t in self.held.items() if t.requires_grad and n not in self._in_loss}
        if tensors:
            found = _leaves(loss)
            self._in_loss |= {n: version(t) for n, t in tensors.items() if id(t) in found}

    def check(self) -> None:
        """Refuse what the steps so far have left out."""
        for name in self.task.objective.terms.keys() - self.reached:
            raise InputError(
                f"the strategy's update never used the loss term {name!r}: differentiate "
                "step.loss(), or change the weights with step.descend",
            )
        for name, first in self._in_loss.items():
            require(
                version(self.held[name]) != first,
                f"the loss depends on the strategy's tensor {name}, which nothing trains: "
                "pass it to task.train in before_task, or detach it if it is meant to stay",
            )

    def _start(self, rivals: Sequence[Targets]) -> None:
        plan = self.task.plan
        if rivals:
            forward = Pass(plan.model, [*rivals, *plan.shared], apart=len(rivals))
        else:
            forward = plan.pass_of(self.task.main)
        fused = FusedSteps(forward, self.optimizer, self.task.objective)
        # A strategy could read a weight through another tensor on its memory, unseen by the watch.
        if _memories(fused.parameters) & _memories(self.held.values()):
            return
        if rivals:
            if not (fused.usable and fused.layers[0].ahead and fused.head and forward.field.head):
                return
            self.rivals = FactoredRivals(fused, rivals)
        self.fused = fused


def _memories(tensors: Iterable[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}


def _leaves(loss: Tensor) -> set[int]:
    """The ids of the trainable tensors from which `loss` was computed."""
    nodes, seen, found = [loss.grad_fn], set(), set()
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), torch.Tensor):
                found.add(id(leaf))
    return found
