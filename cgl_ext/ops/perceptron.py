"""A hidden layer on constant inputs, and the product that follows it, under autograd.

`ops/mlp.py` has the kernels for dense inputs, and `ops/first_layer.py` those for sparse ones.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cgl_ext._native import empty


class LayerOutputs(NamedTuple):
    out: Tensor | None  # This is `hidden @ w2`.
    probed: Tensor | None  # These are the hidden rows that the inputs name.


class Upstream(NamedTuple):
    """The gradients of the outputs, and the `w2` through which that of `out` comes down."""

    w2: Tensor | None
    of_out: Tensor | None
    of_probed: Tensor | None = None


class LayerGradients(NamedTuple):
    of_w1: Any
    of_b1: Tensor
    of_w2: Any


class Hidden(NamedTuple):
    """A hidden layer of `width` units, in a layout that is private to its inputs' kernels."""

    values: Tensor
    width: int


class Inputs:
    """The constant side of `hidden = relu(inputs @ w1 + b1)`. The distinct hidden rows `probed` are
    handed out. Inputs that are not `rectified` leave out the ReLU.

    A `gate` is another hidden layer, which lets units through where it is positive, in place of
    the ReLU. With it the layer is linear in its weights, which gives the higher derivatives.
    """

    def __init__(self, like: Tensor, rows: int, probed: Tensor | None, rectified: bool) -> None:
        self.like, self.rows, self.probed, self.rectified = like, rows, probed, rectified
        self.probes: Tensor | None = None  # Each hidden row's place among the probed, or -1.
        if probed is not None:
            order = torch.arange(len(probed), dtype=torch.int32, device=like.device)
            self.probes = order.new_full((rows,), -1).index_copy_(0, probed, order)

    def empty(self, *shape: int) -> Tensor:
        return empty(shape, dtype=self.like.dtype, device=self.like.device)

    def outputs(self, width: int, w2: Tensor | None, probe: bool) -> LayerOutputs:
        """Room for the outputs."""
        return LayerOutputs(
            None if w2 is None else self.empty(self.rows, w2.shape[-1]),
            self.empty(len(self.probed), width) if probe and self.probed is not None else None,
        )

    def new_hidden(self, width: int, kept: bool = True) -> Hidden:
        """Room for a hidden layer. One that is not `kept` for a backward pass may need none."""
        raise NotImplementedError

    def forward(
        self,
        hidden: Hidden,
        w1: Tensor | None,
        b1: Tensor | None,
        w2: Tensor | None,
        gate: Hidden | None = None,
        probe: bool = True,
    ) -> LayerOutputs:
        """Fill `hidden`, unless `w1` is None, and return the outputs."""
        raise NotImplementedError

    def backward(
        self, hidden: Hidden, gate: Hidden, upstream: Upstream, of_w1: str | None = "values"
    ) -> LayerGradients:
        """The gradients. That of w1 is left out, or given as its "values" or as its "signs"; the
        signs are only meant for `forward`, and may be in a layout of the kernels' own."""
        raise NotImplementedError


class Evaluation(NamedTuple):
    """One evaluation's constants. With `known` outputs, nothing is left to compute."""

    inputs: Inputs
    hidden: Hidden
    gate: Hidden | None = None
    fill: bool = True
    known: LayerOutputs | None = None


def perceptron(
    inputs: Inputs, w1: Tensor, b1: Tensor | None, w2: Tensor | None = None
) -> LayerOutputs:
    """Return `hidden @ w2` and the probed rows of `hidden`, differentiable to any order."""
    hidden = inputs.new_hidden(w1.shape[-1], torch.is_grad_enabled())
    return attached(Evaluation(inputs, hidden), w1, b1, w2)


def attached(state: Evaluation, w1: Tensor, b1: Tensor | None, w2: Tensor | None) -> LayerOutputs:
    """An evaluation's outputs, as functions of the weights."""
    return LayerOutputs(*_Perceptron.apply(state, w1, b1, w2))


def _contiguous(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _save(ctx: Any, state: Evaluation, *tensors: Tensor | None) -> None:
    """Autograd frees what it has saved once the backward pass is over, unlike attributes."""
    ctx.inputs, ctx.width = state.inputs, state.hidden.width
    ctx.save_for_backward(state.hidden.values, (state.gate or state.hidden).values, *tensors)


def _saved(ctx: Any) -> tuple[Any, ...]:
    hidden, gate, *tensors = ctx.saved_tensors
    layers = Hidden(hidden, ctx.width), Hidden(gate, ctx.width)
    return Evaluation(ctx.inputs, *layers, fill=False), *tensors


class _Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, state: Evaluation, w1: Tensor, b1: Tensor | None, w2: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        _save(ctx, state, w1, b1, w2)
        ctx.set_materialize_grads(False)
        if state.known is not None:
            return tuple(state.known)
        first, bias, second = _contiguous(w1 if state.fill else None, b1, w2)
        return tuple(state.inputs.forward(state.hidden, first, bias, second, state.gate))

    @staticmethod
    def backward(ctx: Any, of_out: Tensor | None, of_probed: Tensor | None) -> tuple[Any, ...]:
        state, w1, b1, w2 = _saved(ctx)
        w2 = None if of_out is None else w2
        of_w1, of_b1, of_w2 = _Gradient.apply(state, w1, b1, w2, of_out, of_probed)
        return None, of_w1, None if b1 is None else of_b1, of_w2


class _Gradient(torch.autograd.Function):
    """The gradients of w1, b1 and w2.

    Once the gate is fixed, the outputs are linear in each layer's weights, so the derivatives of
    the gradients are these same two functions, with a direction in place of the weights.
    """

    @staticmethod
    def forward(ctx: Any, state: Evaluation, w1: Tensor, b1: Any, *upstream: Any) -> Any:
        _save(ctx, state, w1, b1, *upstream)
        assert state.gate is not None
        return tuple(
            state.inputs.backward(state.hidden, state.gate, Upstream(*_contiguous(*upstream)))
        )

    @staticmethod
    def backward(ctx: Any, u1: Tensor, ub: Tensor, u2: Tensor | None) -> tuple[Any, ...]:
        state, w1, b1, w2, of_out, of_probed = _saved(ctx)
        moved = state._replace(hidden=state.inputs.new_hidden(ctx.width), fill=True)
        through_first, probed = attached(moved, u1, ub, w2)
        probed = None if of_probed is None else probed
        if through_first is None:
            return None, None, None, None, None, probed
        through_second: Any = attached(state, w1, b1, u2).out
        of_w1, of_b1, of_w2 = _Gradient.apply(moved, u1, ub, u2, of_out, None)
        of_b1 = None if b1 is None else of_b1
        return None, of_w1, of_b1, of_w2, through_first + through_second, probed
