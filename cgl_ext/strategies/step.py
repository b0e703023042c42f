"""One training step, as a strategy sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Weights, padded
from cgl_ext.nn.plan import Part, Pass, Probe, Targets
from cgl_ext.ops.perceptron import LayerOutputs
from cgl_ext.ops.projection import add_combination, gram_of
from cgl_ext.strategies.descent import Descent
from cgl_ext.strategies.flatness import flattened, flattened_gradients
from cgl_ext.strategies.fused import FusedSteps, Slope
from cgl_ext.strategies.task import OWN_PREFIX, Task


class MiniBatch(NamedTuple):
    """The part of the main batch that one step takes, on sampled neighbourhoods."""

    positions: Tensor
    targets: Targets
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

    descent: Descent
    weights: Weights
    mini_batch: MiniBatch | None = None
    _reached: set[str] = field(default_factory=set)  # Terms that this step's gradients came from.
    _outputs: dict[Any, Tensor] = field(init=False, default_factory=dict)

    @property
    def task(self) -> Task:
        return self.descent.task

    def at(self, weights: Weights) -> Step:
        """The same step at other weights."""
        return replace(self, weights=weights)

    def logits(self, batch: Targets | None = None) -> Tensor:
        """[examples, classes so far], of `batch` or of this step's part of the main batch."""
        return self._output(self._resolve(batch))

    def hidden(self, *probes: Probe) -> Tensor:
        """The last hidden layer, after its ReLU: the rows of one probe, or of several in turn."""
        parts = [self._output(probe) for probe in probes]
        if len(parts) == 1:
            return parts[0]
        return self._outputs[probes] if probes in self._outputs else torch.cat(parts)

    def select(self, values: Tensor) -> Tensor:
        """Of `values`, a row for each example of the main batch, the rows that match `logits()`."""
        return values if self.mini_batch is None else values[self.mini_batch.positions]

    def cross_entropy(self, batch: Targets | None = None, weights: Tensor | None = None) -> Tensor:
        """The weighted sum of a batch's losses, by default the class-balanced task loss.

        `weights` has one entry for each example of the whole batch.
        """
        taken = self._resolve(batch)
        if self.mini_batch and taken is self.mini_batch.targets:
            whole = self.task.main.weights if weights is None else weights
            part = self.select(whole)
            weights = part * (whole.sum() / part.sum().clamp(min=torch.finfo(part.dtype).tiny))
        return taken.loss(self._output(taken), weights)

    def loss(self, task_loss: Tensor | None = None) -> Tensor:
        """What is minimised: the `loss` hooks on the task loss, plus the task's named terms."""
        loss = self.cross_entropy() if task_loss is None else task_loss
        for hook in self.descent.losses:
            loss = hook(self, loss)
        for name in self.task.objective.terms:
            loss = loss + self._term(name)
        return loss

    def gradients(self, loss: Tensor, create_graph: bool = False) -> Weights:
        """The gradient of `loss` for each of this step's weights."""
        self.descent.notice(loss)
        return gradients_of(loss, self.weights, create_graph)

    def gradients_at(
        self, weights: Weights, task_weights: Tensor | None = None
    ) -> tuple[Tensor, Weights]:
        """`loss()` and its gradients at any `weights`, without autograd where that is possible.

        With `task_weights`, one for each example, the loss is their weighted cross-entropy alone.
        """
        fused, terms = self._fuse(()), self.descent.plain_terms()
        if fused and fused.head and (terms or task_weights is not None):
            self.descent.release()
            if task_weights is None:
                for name in self.task.objective.terms:
                    _mark(name, self._reached, self.descent.reached)
            rows = len(fused.labels[0])
            of_rows = (
                fused.weights_of(terms) if task_weights is None else padded(task_weights, rows)
            )
            with torch.no_grad():
                return fused.gradients_at(weights, of_rows)
        step = (
            self
            if weights is self.weights
            else self.at({n: w.requires_grad_() for n, w in weights.items()})
        )
        loss = step.loss() if task_weights is None else step.cross_entropy(None, task_weights)
        return loss, step.gradients(loss)

    def descend(self, gradients: Weights, scale: Tensor | None = None) -> None:
        """One Adam step on the model's own weights, with weight decay and the task's penalties.

        The gradients of named terms that this step has not differentiated yet are added first.
        """
        self.descent.release()
        for name in [name for name in self.task.objective.terms if name not in self._reached]:
            if (term := self._term(name)).requires_grad:
                gradients = {n: g + gradients[n] for n, g in self.gradients(term).items()}
        self.descent.optimizer.step(gradients, self.task.objective.penalty, scale)

    def minimize(self, flatness: float = 0.0) -> Tensor:
        """One step down `loss()` plus `flatness` times the L1 norm of the task loss's gradient.

        Where it can, it takes the fused step, which never stores the first layer's gradient.
        """
        fused = self._fuse(())
        if fused and (fused.head or not flatness):
            loss, outputs, slope = self._slope(fused)
            if slope:
                fused.descend(flattened(fused, outputs, slope, flatness) if flatness else slope)
                return loss
        else:
            loss = self.loss()
        if flatness:
            self.descent.notice(loss)
            gradients = flattened_gradients(loss, self.cross_entropy(), self.weights, flatness)
        else:
            gradients = self.gradients(loss)
        self._adjust_and_descend(gradients)
        return loss

    def minimize_with(self, rivals: Sequence[Targets], mix: Callable[[Tensor], Tensor]) -> Tensor:
        """One step along the gradient of `loss()` plus a mix of the gradients of separate batches.

        `mix` gets the float64 dot products of all those gradients, with the loss's last, and
        returns a coefficient for each batch.
        """
        if fused := self._fuse(rivals):
            loss, outputs, slope = self._slope(fused)
            if slope and (factored := self.descent.rivals):
                fused.descend(factored.combined(mix(factored.gram(outputs, slope))))
                return loss
        else:
            loss = self.loss()
        gradients = self.gradients(loss)
        others = [[*self.gradients(self.cross_entropy(batch)).values()] for batch in rivals]
        own = list(gradients.values())
        add_combination(own, others, mix(gram_of([*others, own])))
        self._adjust_and_descend(gradients)
        return loss

    def _fuse(self, rivals: Sequence[Targets]) -> FusedSteps | None:
        own = self.weights is self.descent.optimizer.weights
        return self.descent.fuse(rivals) if own and not (self.mini_batch or self._outputs) else None

    def _slope(self, fused: FusedSteps) -> tuple[Tensor, list[LayerOutputs], Slope | None]:
        """The loss, the first layers' outputs, and the slope unless a hook has used a weight."""
        fused.resume()
        outputs = fused.outputs()
        if fused.head and (terms := self.descent.plain_terms()):
            self.descent.reached.update(self.task.objective.terms)
            found = fused.cross_entropy(outputs, terms)
            return found.loss, outputs, fused.slope_of(found)
        fused.in_step = True
        self._outputs = fused.run(outputs)
        loss = self.loss()
        fused.resume()  # A hook may have added a penalty, which ends the fused steps too.
        fused.in_step = False
        if not fused.usable:
            return loss, outputs, None
        self.descent.notice(loss)
        return loss, outputs, fused.slope(loss, outputs)

    def _adjust_and_descend(self, gradients: Weights) -> None:
        for hook in self.descent.adjusters:
            hook(self, gradients)
        self.descend(gradients)

    def _term(self, name: str) -> Tensor:
        term = self.task.objective.terms[name]
        value = self.cross_entropy(term) if isinstance(term, Targets) else term(self)
        mark = partial(_mark, name, self._reached, self.descent.reached)
        value.register_hook(mark) if value.requires_grad else mark()
        return value

    def _resolve(self, batch: Targets | None) -> Targets:
        if batch is not None and batch is not self.task.main:
            return batch
        return self.mini_batch.targets if self.mini_batch else self.task.main

    def _output(self, part: Part) -> Tensor:
        if part not in self._outputs:
            if self.mini_batch and part is self.mini_batch.targets:
                forward = self.mini_batch.forward
            else:
                forward = self.task.plan.pass_of(part)
            weights = None
            if self.weights is not self.descent.optimizer.weights:
                weights = {n: w for n, w in self.weights.items() if not n.startswith(OWN_PREFIX)}
            self._outputs.update(forward.run(weights))
        return self._outputs[part]


def _mark(name: str, in_step: set[str], in_task: set[str], *_: Tensor) -> None:
    in_step.add(name)
    in_task.add(name)
