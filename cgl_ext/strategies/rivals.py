"""The gradients of several batches beside that of a step's loss, as GEM needs them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cgl_ext.features import SparseRows, offsets_of
from cgl_ext.nn.first_layer import matrix_of
from cgl_ext.nn.plan import Targets
from cgl_ext.ops.first_layer import SparseInputs
from cgl_ext.ops.perceptron import LayerOutputs
from cgl_ext.ops.projection import gram_of_runs
from cgl_ext.ops.sparse_matmul import sparse_matmul
from cgl_ext.strategies.fused import FusedSteps, Slope


class FactoredRivals:
    """For a GCN's fused steps on sparse features, whose pass starts with the rival batches.

    Each batch is a group of rows in every layer, and all the rest is one more group. A group's
    gradient has only the rows of the first weight that its own features touch. So the features get
    a column for each pair of a word and a group, and one backward pass gives all the gradients.
    """

    def __init__(self, fused: FusedSteps, batches: Sequence[Targets]) -> None:
        self.fused, self.batches = fused, tuple(batches)
        field, (layer,), count = fused.forward.field, fused.layers, len(batches) + 1
        device, first = layer.inputs.like.device, layer.layer.first

        def sizes(views: Sequence[Any]) -> Tensor:
            each = [len(view.rows) for view in views]
            return torch.tensor([*each[: count - 1], sum(each[count - 1 :])], device=device)

        x = field.sparse()
        entries = x.offsets[offsets_of(sizes(field.inputs))].diff()
        pairs = x.columns * count + torch.repeat_interleave(entries.int())
        x, present = replace(x, columns=pairs, width=x.width * count).compacted()
        self.groups = (present.nonzero()[:, 0] % count).int()
        self.runs = offsets_of(present.view(-1, count).sum(1)).unique_consecutive()
        matrix = matrix_of(field.blocks[0], first.norm, first.self_loops, field.dtype)  # type: ignore[arg-type]
        self.inputs = SparseInputs(x, [matrix], field.probed)
        self.cuts = offsets_of(sizes(field.hidden_views))
        self.group_of_row = torch.repeat_interleave(self.cuts.diff())
        logits = offsets_of(sizes([part.view for part in fused.forward.targets]))
        every = SparseRows.selecting(torch.arange(int(logits[-1]), device=device), field.dtype)
        self.by_group = replace(every, offsets=logits, width=len(every))

    @torch.no_grad()
    def gram(self, outputs: list[LayerOutputs], slope: Slope) -> Tensor:
        """The dot products of the batches' gradients and, last, of the one that `slope` gives."""
        (layer,), (upstream,) = self.fused.layers, slope.upstream
        loss = self.fused.cross_entropy(outputs, self.batches)
        self._upstream = upstream._replace(of_out=loss.of_out.add_(upstream.of_out))  # type: ignore[arg-type]
        of_w1, of_b1, of_w2 = self.inputs.backward(
            layer.hidden, layer.hidden, self._upstream, "sliced", self.cuts
        )
        small = [of_w2.flatten(1), *([of_b1] if layer.b1 else [])]
        self._of_bias = {
            name: sparse_matmul(self.by_group, loss.of_logits) for name in slope.others
        }
        for name, gradients in self._of_bias.items():
            gradients[-1] = slope.others[name]
            small.append(gradients)
        flat = torch.cat(small, dim=1).double()
        return gram_of_runs(of_w1, self.runs, self.groups, flat @ flat.T)

    @torch.no_grad()
    def combined(self, coefficients: Tensor) -> Slope:
        """The slope of the step's loss plus that much of each batch's, after `gram`."""
        of_out = self._upstream.of_out
        assert of_out is not None
        factors = torch.nn.functional.pad(coefficients, (0, 1), value=1).to(of_out.dtype)
        of_out *= factors.index_select(0, self.group_of_row)[:, None]
        return Slope([self._upstream], {name: factors @ g for name, g in self._of_bias.items()})
