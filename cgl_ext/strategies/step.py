"""One training step, as a strategy sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Weights
from cgl_ext.strategies.optimizer import Adam
from cgl_ext.strategies.task import Batch, Pass, Probe, Task, batch_loss


class MiniBatch(NamedTuple):
    """The part of the main batch that one step takes, on sampled neighbourhoods."""

    positions: Tensor
    batch: Batch
    forward: Pass


def gradients_of(loss: Tensor, weights: Weights, create_graph: bool = False) -> Weights:
    """The gradient of `loss` for each weight. The graph is kept, for further losses on it."""
    found = torch.autograd.grad(
        loss,
        list(weights.values()),
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=True,
    )
    return {name: gradient.contiguous() for name, gradient in zip(weights, found, strict=True)}


@dataclass(eq=False)
class Step:
    """The model's outputs at `weights`, each computed when first asked for."""

    task: Task
    weights: Weights
    optimizer: Adam
    objective: Callable[[Step, Tensor], Tensor]  # the outermost strategy's `loss`
    mini_batch: MiniBatch | None = None
    _outputs: dict[Batch | Probe, Tensor] = field(init=False, default_factory=dict)

    def at(self, weights: Weights) -> Step:
        """The same step at other weights."""
        return replace(self, weights=weights)

    def logits(self, batch: Batch | None = None) -> Tensor:
        """[examples, classes so far], of `batch` or of this step's part of the main batch."""
        return self._output(self._resolve(batch))

    def hidden(self, probe: Probe) -> Tensor:
        """The last hidden layer, after its ReLU."""
        return self._output(probe)

    def select(self, values: Tensor) -> Tensor:
        """Of `values`, a row for each example of the main batch, the rows that match `logits()`."""
        return values if self.mini_batch is None else values[self.mini_batch.positions]

    def cross_entropy(self, batch: Batch | None = None, weights: Tensor | None = None) -> Tensor:
        """The weighted sum of a batch's losses, by default the class-balanced task loss.

        `weights` has one entry for each example of the whole batch.
        """
        taken = self._resolve(batch)
        if self.mini_batch and taken is self.mini_batch.batch:
            whole = self.task.main.weights if weights is None else weights
            part = self.select(whole)
            weights = part * (whole.sum() / part.sum().clamp(min=torch.finfo(part.dtype).tiny))
        return batch_loss(taken, self._output(taken), weights)

    def loss(self) -> Tensor:
        """What the strategy minimises: its `loss` hook on the task loss."""
        return self.objective(self, self.cross_entropy())

    def gradients(self, loss: Tensor, create_graph: bool = False) -> Weights:
        """The gradient of `loss` for each of this step's weights."""
        return gradients_of(loss, self.weights, create_graph)

    def descend(self, gradients: Weights, scale: Tensor | None = None) -> None:
        """One Adam step on the model's own weights, with weight decay and the task's penalty."""
        self.optimizer.step(gradients, self.task.penalty, scale)

    def _resolve(self, batch: Batch | None) -> Batch:
        if batch is not None and batch is not self.task.main:
            return batch
        return self.mini_batch.batch if self.mini_batch else self.task.main

    def _output(self, part: Batch | Probe) -> Tensor:
        if part not in self._outputs:
            if self.mini_batch and part is self.mini_batch.batch:
                forward = self.mini_batch.forward
            else:
                forward = self.task.pass_of(part)
            own = self.weights is self.optimizer.weights
            self._outputs.update(forward.run(self.task.model, None if own else self.weights))
        return self._outputs[part]
