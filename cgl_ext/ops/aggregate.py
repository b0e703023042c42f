"""gcn_aggregate: normalised neighbourhood sums, with bias and ReLU in the same pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from cgl_ext import _C
from cgl_ext._errors import InputError, unknown
from cgl_ext._native import empty
from cgl_ext._torch import direct, eager, transformed
from cgl_ext.graph import Block, Graph
from cgl_ext.graph.checks import Ids, node_list

# The flags of csrc/aggregate/operator.h.
_NORMS = {"sum": 0, "sym": 1, "mean": 2}
_SELF_LOOPS, _TRANSPOSED, _RELU = 4, 8, 16

_SUM_TYPES = {
    torch.float32: torch.float32,
    torch.float64: torch.float64,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}

Matrix = Sequence[Any]  # the tensors that csrc/aggregate/aggregate.h lists, some of them None


def gcn_aggregate(
    x: Tensor,
    graph: Graph | Block,
    *,
    norm: str = "sym",
    self_loops: bool = True,
    bias: Tensor | None = None,
    activation: str | None = None,
    rows: Ids | None = None,
) -> Tensor:
    """Sum each node's neighbours, normalise, add `bias` and apply `activation`, in one pass.

    Differentiable to any order in `x` and `bias`.

    Args:
        x: `[nodes, width]`, or a row for each of a Block's `sources`. The result has its dtype.
        graph: a Graph or a Block, on the device of `x`.
        norm: with S the adjacency matrix and d its row sums, "sym" is d^-1/2 S d^-1/2 x, "mean" is
            d^-1 S x, and "sum" is S x. A node with d = 0 is scaled by 0.
        self_loops: whether S includes the identity.
        bias: `[width]`, in the dtype of `x`, or float32 for a 16-bit `x`.
        activation: None or "relu".
        rows: ids or a mask: compute only these rows of a Graph's result. To use the same rows
            again, make `graph.block(rows)` once instead.

    Example:
        >>> path = Graph.from_edge_index([[0, 1], [1, 2]], 3)
        >>> gcn_aggregate(torch.tensor([[1.0], [2.0], [6.0]]), path, norm="mean").flatten()
        tensor([1.5000, 3.0000, 4.0000])
    """
    if norm not in _NORMS:
        raise unknown("norm", norm, _NORMS)
    if activation not in (None, "relu"):
        raise unknown("activation", activation, (None, "relu"))
    _check_input(x, graph)
    if bias is not None:
        bias = _checked_bias(bias, x)
    if rows is not None:
        graph = _block_of_rows(graph, rows)
        if len(graph.sources) < len(x):
            x = x.index_select(0, graph.sources)
    mode = _NORMS[norm] + (_SELF_LOOPS if self_loops else 0) + (_RELU if activation else 0)
    return _apply(x, bias, graph, mode)


def _check_input(x: Tensor, graph: Graph | Block) -> None:
    if isinstance(graph, Graph):
        degree, kind = graph.incoming.length, "node of the graph"
    elif isinstance(graph, Block):
        degree, kind = graph.source_degree, "of block.sources"
    else:
        raise TypeError(
            f"graph must be a Graph or a Block, got {type(graph).__name__}: "
            "make one with Graph.from_edge_index(edge_index, num_nodes)"
        )
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.dtype not in _SUM_TYPES:
        got = f"{x.dtype}, {x.layout}" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f"x must be a dense float16, bfloat16, float32 or float64 tensor, got {got}"
        )
    if x.dim() != 2 or x.shape[0] != degree.shape[0]:
        raise InputError(
            f"x must have shape [{degree.shape[0]}, width], a row for each {kind}, "
            f"got {list(x.shape)}"
        )
    if x.device != degree.device:
        raise InputError(f"x is on {x.device} and the graph on {degree.device}: move one with .to")


def _checked_bias(bias: Tensor, x: Tensor) -> Tensor:
    dtype = _SUM_TYPES[x.dtype]
    if not isinstance(bias, Tensor) or bias.layout != torch.strided:
        raise TypeError(f"bias must be a dense tensor or None, got {type(bias).__name__}")
    if bias.shape != (x.shape[1],):
        raise InputError(f"bias must have shape [{x.shape[1]}], got {list(bias.shape)}")
    if bias.device != x.device:
        raise InputError(f"x is on {x.device} and bias on {bias.device}: move one with .to")
    if bias.dtype == dtype:
        return bias
    mixed = torch.is_autocast_enabled(x.device.type) and _SUM_TYPES.get(bias.dtype) == dtype
    if bias.dtype != x.dtype and not mixed:
        raise TypeError(f"bias must be {x.dtype} like x, got {bias.dtype}")
    return bias.to(dtype)


@eager
def _block_of_rows(graph: Graph | Block, rows: Ids) -> Block:
    if isinstance(graph, Block):
        raise InputError("rows= needs a Graph: a Block has its rows already")
    ids = node_list(rows, graph.num_nodes, graph.device, "rows")
    # Gathering the sources of many rows would cost more than it saves.
    few = 4 * (len(ids) + int(graph.incoming.length.index_select(0, ids).sum())) < graph.num_nodes
    return graph.block(ids, transpose=False, compact=few)


def _matrix(graph: Graph | Block, mode: int) -> Matrix:
    if isinstance(graph, Graph):
        if mode & _TRANSPOSED and graph.directed:
            return [*graph.outgoing, graph.incoming.length, graph.incoming.length, None]
        return [*graph.incoming, None, None, None]
    if mode & _TRANSPOSED:
        outgoing = graph.transposed() if graph.outgoing is None else graph.outgoing
        return [*outgoing, graph.source_degree, graph.row_degree, graph.gain]
    return [*graph.incoming, graph.row_degree, graph.source_degree, graph.gain]


def _launch(
    x: Tensor,
    gate: Tensor | None,
    bias: Tensor | None,
    matrix: Matrix,
    mode: int,
    product: bool = True,
    sums: bool = False,
) -> tuple[Any, Any]:
    """Return the product and the column sums of the gated `x`, or None for one not asked for."""
    x, device, width = x.resolve_neg(), x.device, x.shape[1]
    rows, entries = matrix[1].numel(), matrix[2].numel()
    chunks = 0 if matrix[4] is None else len(matrix[4])
    out = empty((rows, width), dtype=x.dtype, device=device) if product else None
    column_sums = x.new_empty(width, dtype=_SUM_TYPES[x.dtype]) if sums else None
    size = _C.aggregate_workspace(x, rows, entries, chunks, gate is not None, sums)
    workspace = empty((size,), dtype=torch.uint8, device=device)
    if bias is not None:
        bias = bias.resolve_neg().contiguous()
    _C.aggregate(x, gate, bias, matrix, mode, out, column_sums, workspace)
    return out, column_sums


def _transposed(mode: int) -> int:
    return (mode & ~_RELU) ^ _TRANSPOSED


def _gated(change: Tensor, out: Tensor | None) -> Tensor:
    return change if out is None else torch.ops.aten.threshold_backward(change, out.detach(), 0)


def _apply(x: Tensor, bias: Tensor | None, graph: Graph | Block, mode: int) -> Tensor:
    """Take the cheapest of the routes to the kernel that works in the caller's context."""
    tracked = torch.is_grad_enabled() and x.requires_grad
    if not torch.compiler.is_compiling():
        if transformed():
            return _Transformable.apply(x, bias, graph, mode)
        if direct(x):
            if tracked or (bias is not None and bias.requires_grad and torch.is_grad_enabled()):
                return _Aggregate.apply(x, bias, graph, mode)
            return _launch(x, None, bias, _matrix(graph, mode), mode)[0]
    wanted = tracked or graph.outgoing is not None
    transpose = _matrix(graph, _transposed(mode)) if wanted else []
    return _op(x, bias, _matrix(graph, mode), transpose, mode)


class _Aggregate(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor | None, graph: Graph | Block, mode: int
    ) -> Tensor:
        out = _launch(x, None, bias, _matrix(graph, mode), mode)[0]
        ctx.graph, ctx.mode = graph, mode
        if mode & _RELU:
            ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        out = ctx.saved_tensors[0] if ctx.mode & _RELU else None
        for_x, for_bias = ctx.needs_input_grad[:2]
        mode = _transposed(ctx.mode)
        fused = not (torch.is_grad_enabled() or transformed())
        if fused and direct(grad) and (out is None or direct(out)):
            matrix = _matrix(ctx.graph, mode if for_x else ctx.mode)
            return *_launch(grad, out, None, matrix, mode, for_x, for_bias), None, None
        grad = _gated(grad, out)
        grad_x = _apply(grad, None, ctx.graph, mode) if for_x else None
        return grad_x, grad.sum(0, dtype=_SUM_TYPES[grad.dtype]) if for_bias else None, None, None


class _Transformable(Function):
    """The same in the slower form that torch.func and forward-mode differentiation need."""

    @staticmethod
    def forward(x: Tensor, bias: Tensor | None, graph: Graph | Block, mode: int) -> Tensor:
        return _launch(x, None, bias, _matrix(graph, mode), mode)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.graph, ctx.mode = inputs[2:]
        if ctx.mode & _RELU:
            ctx.save_for_backward(output)
            ctx.save_for_forward(output)

    backward = _Aggregate.backward

    @staticmethod
    def jvp(ctx: Any, x: Tensor, bias: Tensor | None, *_: None) -> Tensor:
        out = ctx.saved_tensors[0] if ctx.mode & _RELU else None
        return _gated(_apply(x, bias, ctx.graph, ctx.mode & ~_RELU), out)

    @staticmethod
    def vmap(
        info: Any, dims: Any, x: Tensor, bias: Tensor | None, graph: Graph | Block, mode: int
    ) -> tuple[Tensor, int]:
        # Columns are independent, so the batch becomes more of them.
        batch = info.batch_size
        x = x[:, None].expand(-1, batch, -1) if dims[0] is None else x.movedim(dims[0], 1)
        if bias is not None:
            bias = bias.repeat(batch) if dims[1] is None else bias.movedim(dims[1], 0).flatten()
        return _apply(x.flatten(1), bias, graph, mode).unflatten(1, x.shape[1:]), 1


@torch.library.custom_op(
    "cgl_ext::aggregate",
    mutates_args=(),
    schema="(Tensor x, Tensor? bias, Tensor?[] matrix, Tensor?[] transpose, int mode) -> Tensor",
)
def _op(x: Tensor, bias: Tensor | None, matrix: Matrix, transpose: Matrix, mode: int) -> Tensor:
    return _launch(x, None, bias, matrix, mode)[0]


@_op.register_fake
def _(x: Tensor, bias: Tensor | None, matrix: Matrix, transpose: Matrix, mode: int) -> Tensor:
    return x.new_empty(matrix[1].shape[0], x.shape[1])


@torch.library.custom_op(
    "cgl_ext::aggregate_backward",
    mutates_args=(),
    schema="(Tensor grad, Tensor? out, Tensor?[] transpose, int mode, bool sums)"
    " -> (Tensor, Tensor)",
)
def _backward_op(
    grad: Tensor, out: Tensor | None, transpose: Matrix, mode: int, sums: bool
) -> tuple[Tensor, Tensor]:
    grad_x, grad_bias = _launch(grad, out, None, transpose, mode, sums=sums)
    return grad_x, grad_bias if sums else grad.new_empty(0, dtype=_SUM_TYPES[grad.dtype])


@_backward_op.register_fake
def _(
    grad: Tensor, out: Tensor | None, transpose: Matrix, mode: int, sums: bool
) -> tuple[Tensor, Tensor]:
    width = grad.shape[1]
    grad_bias = grad.new_empty(width if sums else 0, dtype=_SUM_TYPES[grad.dtype])
    return grad.new_empty(transpose[1].shape[0], width), grad_bias


def _save_op(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    matrix, transpose, ctx.mode = inputs[2:]
    ctx.split = len(matrix)
    ctx.save_for_backward(output if ctx.mode & _RELU else None, *matrix, *transpose)


def _differentiate_op(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    out, *saved = ctx.saved_tensors
    matrix, transpose = saved[: ctx.split], saved[ctx.split :]
    (for_x, for_bias), mode = ctx.needs_input_grad[:2], _transposed(ctx.mode)
    if for_x and not torch.is_grad_enabled():
        grad_x, grad_bias = _backward_op(grad, out, transpose, mode, for_bias)
    else:
        grad = _gated(grad, out)
        grad_x = _op(grad, None, transpose, matrix, mode) if for_x else None
        grad_bias = grad.sum(0, dtype=_SUM_TYPES[grad.dtype])
    # torch treats a list as one argument unless all of its items are tensors.
    lists = [
        [None] * len(m) if isinstance(need, list) else None
        for m, need in zip((matrix, transpose), ctx.needs_input_grad[2:4], strict=True)
    ]
    return grad_x, grad_bias if for_bias else None, *lists, None


_op.register_autograd(_differentiate_op, setup_context=_save_op)
