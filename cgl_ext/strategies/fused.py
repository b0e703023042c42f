"""Steps in which the gradient of the first layer's weight is never stored.

That gradient is the product of the layer's constant inputs and the gradient of its outputs, so a
`Slope` holds only the latter. For sparse inputs one kernel multiplies it out, updates the weight
and computes the next hidden layer. Rows of the weight that no input reads take their steps later,
all at once. Meanwhile the weights are watched: whoever uses one first has them brought up to date.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from cgl_ext.nn.backbone import Weights
from cgl_ext.nn.first_layer import FirstLayer, Head
from cgl_ext.nn.plan import Part, Pass, Targets
from cgl_ext.ops.adam import AdamTensors, adam_idle_steps
from cgl_ext.ops.cross_entropy import HeadLoss, head_cross_entropy
from cgl_ext.ops.first_layer import SparseInputs
from cgl_ext.ops.perceptron import Evaluation, LayerOutputs, Upstream, attached
from cgl_ext.strategies.objective import Objective
from cgl_ext.strategies.optimizer import Adam
from cgl_ext.strategies.watching import watch

# A larger head goes through `gcn_aggregate`, which stores no values and shares out long rows.
MOST_HEAD_ENTRIES = 1 << 22
LONGEST_HEAD_ROW_ON_A_GPU = 512


class Slope(NamedTuple):
    """A loss's gradient: at the outputs of each first layer, and for the weights after them."""

    upstream: list[Upstream]
    others: Weights


class FusedLayer:
    """A first layer, with the hidden layer that it keeps from step to step."""

    def __init__(self, layer: FirstLayer, names: dict[int, str]) -> None:
        self.layer, self.inputs = layer, layer.inputs
        self.w1, self.b1, self.w2 = (names.get(id(w), "") for w in layer.weights())
        self.hidden = self.inputs.new_hidden(layer.weights()[0].shape[1])
        self.ahead = isinstance(self.inputs, SparseInputs)  # Whether a step updates `hidden`.
        self.packed: Any = None


class FusedSteps:
    """The steps of one task on one pass. They end for good if a step's own code uses a weight."""

    def __init__(self, forward: Pass, optimizer: Adam, objective: Objective) -> None:
        self.forward, self.optimizer, self.objective = forward, optimizer, objective
        self.names = {id(weight): name for name, weight in optimizer.weights.items()}
        first = forward.model.first_layers(forward.constants)
        self.layers = [FusedLayer(layer, self.names) for layer in first]
        self.parameters = [w for layer in first for w in layer.weights() if w is not None]
        self.usable = bool(first) and all(id(w) in self.names for w in self.parameters)
        own = {id(weight) for weight in self.parameters}
        self.others = {name: w for name, w in optimizer.weights.items() if id(w) not in own}
        self.in_step = self.started = False
        self._penalty = objective.penalty
        self._stop_watching: Callable[[], None] | None = None
        self._weights_of: dict[tuple[Targets, ...], Tensor] = {}

    def resume(self) -> None:
        """Take the weights over, unless that has been done."""
        if self._stop_watching and self._penalty is not self.objective.penalty:
            self.release()
        if self._stop_watching or not self.usable:
            return
        self._penalty, self.started = self.objective.penalty, True
        self._tensors: dict[str, Any] = {"": None} | self.optimizer.tensors(self._penalty)
        self._since = self.optimizer.settings.count.clone()
        for each in self.layers:
            if isinstance(each.inputs, SparseInputs):
                first = self.weight(each.w1), self.weight(each.b1)
                each.packed = each.inputs.pack(self._tensors[each.w1])
                each.inputs.forward(each.hidden, *first, None, probe=False)
        # Autograd is told now, because a step may save the weights before they are released.
        increment_version(self.parameters)
        self._stop_watching = watch(self.parameters, self.release)

    def release(self) -> None:
        """Bring the weights up to date, and leave them to everyone."""
        if self._stop_watching is None:
            return
        self._stop_watching()
        self._stop_watching, self.usable = None, self.usable and not self.in_step
        for each in self.layers:
            if isinstance(each.inputs, SparseInputs):
                each.inputs.unpack(each.packed)
                w1, each.packed = each.packed.tensors, None
                adam_idle_steps(w1, each.inputs.idle, self.optimizer.settings, self._since)
        self._tensors = {}

    def weight(self, name: str) -> Any:
        """A weight, without telling the watch; None for the name of one that the layer lacks."""
        return self._tensors[name].weight if name else None

    def outputs(self) -> list[LayerOutputs]:
        """The first layers' outputs at the present weights."""
        return [
            each.inputs.forward(
                each.hidden,
                None if each.ahead else self.weight(each.w1),
                self.weight(each.b1),
                self.weight(each.w2),
            )
            for each in self.layers
        ]

    def run(self, outputs: list[LayerOutputs]) -> dict[Part, Tensor]:
        """Attach `outputs` to the weights, in place, and compute the rest of the pass from them."""
        try:
            for at, each in enumerate(self.layers):
                state = Evaluation(each.inputs, each.hidden, known=outputs[at])
                outputs[at] = each.layer.known = attached(state, *each.layer.weights())
            return self.forward.run()
        finally:
            for each in self.layers:
                each.layer.known = None

    def slope(self, loss: Tensor, outputs: list[LayerOutputs]) -> Slope:
        """The slope of any loss that was computed from attached `outputs`."""
        present = [tensor for pair in outputs for tensor in pair if tensor is not None]
        found = torch.autograd.grad(loss, [*present, *self.others.values()], materialize_grads=True)
        gradients = (gradient.contiguous() for gradient in found)
        upstream = [
            Upstream(self.weight(each.w2), *(None if t is None else next(gradients) for t in pair))
            for each, pair in zip(self.layers, outputs, strict=True)
        ]
        return Slope(upstream, dict(zip(self.others, gradients, strict=True)))

    @cached_property
    def head(self) -> Head | None:
        """The model's head, if all that follows the first layer is one of modest size."""
        block = self.forward.field.head
        if self.objective.tensors or (block and block.num_edges > MOST_HEAD_ENTRIES):
            return None
        head = self.forward.model.head(self.forward.constants)
        if head is None or head.matrix.values.is_cpu:
            return head
        longest = max(rows.offsets.diff().max() for rows in (head.matrix, head.matrix.transposed))
        return head if longest <= LONGEST_HEAD_ROW_ON_A_GPU else None

    @cached_property
    def labels(self) -> tuple[Tensor, Tensor | None]:
        """The labels and the mask of all the pass's targets."""
        targets = self.forward.targets
        masks = [part.mask for part in targets if part.mask is not None]
        return torch.cat([part.labels for part in targets]), torch.cat(masks) if masks else None

    def weights_of(self, parts: tuple[Targets, ...]) -> Tensor:
        """Weights for all the pass's targets that make the loss the sum of those of `parts`."""
        if parts not in self._weights_of:
            each = [part.weights * parts.count(part) for part in self.forward.targets]
            self._weights_of[parts] = torch.cat(each).to(self.layers[0].inputs.like.dtype)
        return self._weights_of[parts]

    def cross_entropy(
        self, outputs: Sequence[LayerOutputs], parts: tuple[Targets, ...]
    ) -> HeadLoss:
        """The sum of the parts' losses with its gradients, without autograd. It needs a head."""
        assert self.head is not None and outputs[0].out is not None
        labels, mask = self.labels
        weights = self.weights_of(parts)
        return head_cross_entropy(outputs[0].out, *self.head, labels, weights, mask)

    def gradients_at(self, weights: Weights, row_weights: Tensor) -> tuple[Tensor, Weights]:
        """Such a loss and its explicit gradients at any weights, while none are taken over."""
        assert self.head is not None
        (each,), (labels, mask) = self.layers, self.labels
        w1, b1, w2 = (weights.get(name) for name in (each.w1, each.b1, each.w2))
        out: Any = each.inputs.forward(each.hidden, w1, b1, w2, probe=False).out
        bias = next((weights[name] for name in self.others), self.head.bias)
        loss = head_cross_entropy(out, self.head.matrix, bias, labels, row_weights, mask)
        first = each.inputs.backward(each.hidden, each.hidden, Upstream(w2, loss.of_out))
        found = dict(zip((each.w1, each.b1, each.w2), first, strict=True))
        return loss.loss, {name: found.get(name, loss.of_bias) for name in weights}

    def slope_of(self, loss: HeadLoss) -> Slope:
        """The slope of such a loss. The only weight after the first layer is the head's bias."""
        upstream = Upstream(self.weight(self.layers[0].w2), loss.of_out)
        return Slope([upstream], dict.fromkeys(self.others, loss.of_bias))

    def descend(self, slope: Slope) -> None:
        """Take one step of the optimiser on all weights. The upstream's `w2` may have more columns
        than the model's, and `others` may hold a further part of that weight's gradient."""
        settings, gradients = self.optimizer.advance(), dict(slope.others)
        for each, upstream in zip(self.layers, slope.upstream, strict=True):
            if isinstance(each.inputs, SparseInputs):
                first = each.packed, self._tensors[each.b1]
                of_w2: Any = each.inputs.step(each.hidden, upstream, *first, settings)
            else:
                of_w1, of_b1, of_w2 = each.inputs.backward(each.hidden, each.hidden, upstream)
                gradients |= {each.w1: of_w1, each.b1: of_b1}
            if each.w2 in gradients and each.w2:
                of_w2 = gradients[each.w2].add_(of_w2[:, : gradients[each.w2].shape[1]])
            gradients[each.w2] = of_w2
        gradients.pop("", None)
        tensors: list[AdamTensors] = [self._tensors[name] for name in gradients]
        self.optimizer.apply(tensors, list(gradients.values()))
