"""The two products that aggregation is made of, differentiable to any order.

`multiply` is a sparse matrix times `x`. `edge_products` is a dot product for each entry of that
matrix. The derivatives of either are again these two, so nothing of size edges x width is stored.

Each takes the cheapest route to its kernel that works in the caller's context: a plain call, an
autograd Function, a slower Function for torch.func, or a torch.library op for tracers.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.autograd import Function

from cgl_ext._torch import direct, transformed
from cgl_ext.graph.matrix import Matrix
from cgl_ext.ops.aggregate_kernels import (
    RELU,
    SELF_LOOPS,
    SUM_TYPES,
    TRANSPOSED,
    Fields,
    backward_op,
    edge_products_op,
    launch,
    launch_products,
    product_op,
)


class Sparse(Protocol):
    """A Graph, a Block or an EdgeList. One that is given values also has an `edge_index`."""

    def matrix(self, transposed: bool = False) -> Matrix: ...


def multiply(
    x: Tensor, bias: Tensor | None, values: Tensor | None, graph: Sparse, mode: int
) -> Tensor:
    """Return the product that csrc/aggregate/aggregate.h defines, for checked arguments."""
    recording = torch.is_grad_enabled()
    tracked = recording and (x.requires_grad or (values is not None and values.requires_grad))
    if not torch.compiler.is_compiling():
        if transformed():
            return _TransformableMultiply.apply(x, bias, values, graph, mode)
        if direct(x) and (values is None or direct(values)):
            if tracked or (recording and bias is not None and bias.requires_grad):
                return _Multiply.apply(x, bias, values, graph, mode)
            return launch(x, None, bias, values, graph.matrix(mode & TRANSPOSED > 0), mode)[0]
    return product_op(x, bias, values, *_as_arguments(graph, mode, tracked, values is not None))


def edge_products(at_target: Tensor, at_source: Tensor, graph: Any, mode: int) -> Tensor:
    """Return the dot products that csrc/edge_list/edge_list.h defines, in the type of the sums."""
    dtype, mode = SUM_TYPES[at_target.dtype], mode & SELF_LOOPS
    if at_target.dtype != dtype or at_source.dtype != dtype:
        at_target, at_source = at_target.to(dtype), at_source.to(dtype)
    tracked = torch.is_grad_enabled() and (at_target.requires_grad or at_source.requires_grad)
    if not torch.compiler.is_compiling():
        plain = direct(at_target) and direct(at_source)
        if transformed():
            return _TransformableEdgeProducts.apply(at_target, at_source, graph, mode)
        if plain and tracked:
            return _EdgeProducts.apply(at_target, at_source, graph, mode)
        if plain:
            return launch_products(at_target, at_source, graph.edge_index, mode > 0)
    return edge_products_op(at_target, at_source, *_as_arguments(graph, mode, tracked, True))


def _gated(change: Tensor, out: Tensor | None) -> Tensor:
    return change if out is None else torch.ops.aten.threshold_backward(change, out.detach(), 0)


def _save_multiply(
    ctx: Any, x: Tensor, values: Tensor | None, graph: Any, mode: int, out: Tensor
) -> tuple[Any, ...]:
    # The edge_index is saved so that autograd notices if it changes before the backward pass.
    ctx.mode, for_values = mode, ctx.needs_input_grad[2]
    edge_index = getattr(graph, "edge_index", None)
    listed = edge_index if isinstance(edge_index, Tensor) else None
    return out if mode & RELU else None, x if for_values else None, values, listed


def _multiply_gradients(ctx: Any, graph: Sparse, saved: Any, grad: Tensor) -> tuple[Any, ...]:
    """Return the gradients by x, the bias and the values."""
    out, x, values = saved[:3]
    for_x, for_bias, for_values = ctx.needs_input_grad[:3]
    back, grad_values = (ctx.mode & ~RELU) ^ TRANSPOSED, None
    if for_values:
        grad, out = _gated(grad, out), None
        at_target, at_source = (x, grad) if ctx.mode & TRANSPOSED else (grad, x)
        grad_values = edge_products(at_target, at_source, graph, back)
    if not (torch.is_grad_enabled() or transformed()):
        # No higher derivative is wanted, so one kernel gates, multiplies and sums the columns.
        if direct(grad) and (out is None or direct(out)) and (values is None or direct(values)):
            if not (for_x or for_bias):
                return None, None, grad_values
            mode = back if for_x else ctx.mode
            matrix = graph.matrix(mode & TRANSPOSED > 0)
            values = values if for_x else None
            return *launch(grad, out, None, values, matrix, mode, for_x, for_bias), grad_values
        if for_x and isinstance(graph, _Recorded):
            matrix = graph.matrix(back & TRANSPOSED > 0)
            grad_x, grad_bias = backward_op(grad, out, values, list(matrix), back, for_bias)
            return grad_x, grad_bias if for_bias else None, grad_values
    grad = _gated(grad, out)
    grad_x = multiply(grad, None, values, graph, back) if for_x else None
    return grad_x, grad.sum(0, dtype=SUM_TYPES[grad.dtype]) if for_bias else None, grad_values


def _edge_gradients(ctx: Any, graph: Sparse, saved: Any, grad: Tensor) -> tuple[Any, Any]:
    (at_target, at_source), (for_target, for_source) = saved[:2], ctx.needs_input_grad[:2]
    return (
        multiply(at_source, None, grad, graph, ctx.mode) if for_target else None,
        multiply(at_target, None, grad, graph, ctx.mode | TRANSPOSED) if for_source else None,
    )


class _Multiply(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Any, values: Any, graph: Sparse, mode: int) -> Tensor:
        out = launch(x, None, bias, values, graph.matrix(mode & TRANSPOSED > 0), mode)[0]
        ctx.graph = graph
        ctx.save_for_backward(*_save_multiply(ctx, x, values, graph, mode, out))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_multiply_gradients(ctx, ctx.graph, ctx.saved_tensors, grad), None, None


class _EdgeProducts(Function):
    @staticmethod
    def forward(ctx: Any, at_target: Tensor, at_source: Tensor, graph: Any, mode: int) -> Tensor:
        ctx.graph, ctx.mode = graph, mode
        ctx.save_for_backward(at_target, at_source, graph.edge_index)
        return launch_products(at_target, at_source, graph.edge_index, mode > 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_edge_gradients(ctx, ctx.graph, ctx.saved_tensors, grad), None, None


def _one_by_one(call: Any, info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
    def item(index: int) -> list[Any]:
        pairs = zip(arguments, dims, strict=True)
        return [value.select(dim, index) if isinstance(dim, int) else value for value, dim in pairs]

    return torch.stack([call(*item(index)) for index in range(info.batch_size)]), 0


class _TransformableMultiply(Function):
    @staticmethod
    def forward(x: Tensor, bias: Any, values: Any, graph: Sparse, mode: int) -> Tensor:
        return launch(x, None, bias, values, graph.matrix(mode & TRANSPOSED > 0), mode)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, _, values, ctx.graph, ctx.mode = inputs
        saved = output if ctx.mode & RELU else None, None if values is None else x, values
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    backward = _Multiply.backward

    @staticmethod
    def jvp(ctx: Any, of_x: Tensor, of_bias: Any, of_values: Any, *_: None) -> Tensor:
        (out, x, values), mode = ctx.saved_tensors, ctx.mode & ~RELU
        change = multiply(of_x, of_bias, values, ctx.graph, mode)
        if of_values is not None:
            change = change + multiply(x, None, of_values, ctx.graph, mode)
        return _gated(change, out)

    @staticmethod
    def vmap(
        info: Any, dims: Any, x: Tensor, bias: Any, values: Any, graph: Sparse, mode: int
    ) -> tuple[Tensor, int]:
        if dims[2] is not None:
            return _one_by_one(multiply, info, dims, x, bias, values, graph, mode)
        # Columns are independent, so a batch that shares its matrix becomes more of them.
        batch = info.batch_size
        x = x[:, None].expand(-1, batch, -1) if dims[0] is None else x.movedim(dims[0], 1)
        if bias is not None:
            bias = bias.repeat(batch) if dims[1] is None else bias.movedim(dims[1], 0).flatten()
        return multiply(x.flatten(1), bias, values, graph, mode).unflatten(1, x.shape[1:]), 1


class _TransformableEdgeProducts(Function):
    @staticmethod
    def forward(at_target: Tensor, at_source: Tensor, graph: Any, mode: int) -> Tensor:
        return launch_products(at_target, at_source, graph.edge_index, mode > 0)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.graph, ctx.mode = inputs[2:]
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])

    backward = _EdgeProducts.backward

    @staticmethod
    def jvp(ctx: Any, of_target: Tensor, of_source: Tensor, *_: None) -> Tensor:
        (at_target, at_source), rest = ctx.saved_tensors, (ctx.graph, ctx.mode)
        return edge_products(of_target, at_source, *rest) + edge_products(
            at_target, of_source, *rest
        )

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        return _one_by_one(edge_products, info, dims, *arguments)


class _Recorded(NamedTuple):
    """A graph as the torch.library ops get it. `applied` is the transpose if `mode` says so."""

    applied: Fields
    other: Fields
    edge_index: Tensor | None
    mode: int

    def matrix(self, transposed: bool = False) -> Matrix:
        return Matrix(*(self.applied if transposed == (self.mode & TRANSPOSED > 0) else self.other))


def _as_arguments(graph: Any, mode: int, tracked: bool, weighted: bool) -> _Recorded:
    transposed = mode & TRANSPOSED > 0
    # A transpose that is not built yet is left out unless a gradient can need it.
    wanted = tracked or getattr(graph, "outgoing", None) is not None
    other = list(graph.matrix(not transposed)) if wanted else []
    edge_index = graph.edge_index if weighted else None
    return _Recorded(list(graph.matrix(transposed)), other, edge_index, mode)


def _save_op(ctx: Any, saved: tuple[Any, ...], graph: _Recorded) -> None:
    ctx.mode, ctx.counts = graph.mode, (len(saved), len(saved) + len(graph.applied))
    ctx.save_for_backward(*saved, *graph.applied, *graph.other, graph.edge_index)


def _differentiate_op(gradients: Any, ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    saved, (first, second) = ctx.saved_tensors, ctx.counts
    graph = _Recorded(saved[first:second], saved[second:-1], saved[-1], ctx.mode)
    found = gradients(ctx, graph, saved, grad)
    # torch treats a list as one argument unless all of its items are tensors.
    rest = ctx.needs_input_grad[len(found) :]
    return *found, *([None] * len(need) if isinstance(need, list) else None for need in rest)


def _save_product_op(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, _, values, *rest = inputs
    graph = _Recorded(*rest)
    _save_op(ctx, _save_multiply(ctx, x, values, graph, graph.mode, output), graph)


product_op.register_autograd(
    lambda ctx, grad: _differentiate_op(_multiply_gradients, ctx, grad),
    setup_context=_save_product_op,
)
edge_products_op.register_autograd(
    lambda ctx, grad: _differentiate_op(_edge_gradients, ctx, grad),
    setup_context=lambda ctx, inputs, output: _save_op(ctx, inputs[:2], _Recorded(*inputs[2:])),
)
