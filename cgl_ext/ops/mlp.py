"""A first layer on dense inputs: fused kernels on the CPU, the library's products on a GPU."""

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import require
from cgl_ext.ops.perceptron import Hidden, Inputs, LayerGradients, LayerOutputs, Upstream


class DenseInputs(Inputs):
    """The inputs `x`, [rows, width]."""

    def __init__(self, x: Tensor, probed: Tensor | None = None) -> None:
        require(not x.requires_grad, "x must be a constant: detach it")
        self.x = x.contiguous()
        super().__init__(self.x, len(x), probed, rectified=True)

    def new_hidden(self, width: int, kept: bool = True) -> Hidden:
        if not self.x.is_cpu:
            return Hidden(self.empty(self.rows, width), width)
        return Hidden(self.empty(_C.mlp_hidden_size(self.rows, width) if kept else 0), width)

    def forward(
        self,
        hidden: Hidden,
        w1: Tensor | None,
        b1: Tensor | None,
        w2: Tensor | None,
        gate: Hidden | None = None,
        probe: bool = True,
    ) -> LayerOutputs:
        h = hidden.values
        if self.x.is_cpu:
            outputs = self.outputs(hidden.width, w2, probe)
            second = self.empty(hidden.width, 0) if w2 is None else w2
            layers = gate and gate.values, h if h.numel() or w1 is None else None
            _C.mlp_forward(self.x, w1, b1, second, *layers, self.probes, *outputs)
            return outputs
        if w1 is not None:
            torch.mm(self.x, w1, out=h) if b1 is None else torch.addmm(b1, self.x, w1, out=h)
            h.relu_() if gate is None else h.masked_fill_(gate.values <= 0, 0)
        probed = h.index_select(0, self.probed) if probe and self.probed is not None else None
        return LayerOutputs(None if w2 is None else h @ w2, probed)

    def backward(
        self, hidden: Hidden, gate: Hidden, upstream: Upstream, of_w1: str | None = "values"
    ) -> LayerGradients:
        w2, of_out, of_probed = upstream
        if w2 is None or of_out is None:
            w2, of_out = self.empty(hidden.width, 0), self.empty(self.rows, 0)
        x = self.x if of_w1 else self.empty(self.rows, 0)
        if x.is_cpu:
            found = self.empty(x.shape[1], len(w2)), self.empty(len(w2)), self.empty(*w2.shape)
            above = of_out, self.probes, of_probed
            _C.mlp_backward(x, w2, gate.values, hidden.values, *above, *found)
        else:
            slope = of_out @ w2.T
            if of_probed is not None and self.probed is not None:
                slope.index_add_(0, self.probed, of_probed)  # The rows are distinct.
            slope = torch.ops.aten.threshold_backward(slope, gate.values, 0)
            found = x.T @ slope, slope.sum(0), hidden.values.T @ of_out
        first = found[0].sign_() if of_w1 == "signs" else found[0]
        return LayerGradients(first, found[1], None if upstream.w2 is None else found[2])
