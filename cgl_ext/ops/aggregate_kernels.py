"""The calls of aggregation's kernels, directly and as torch.library ops for tracers to record."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError
from cgl_ext._native import empty, empty_matrix
from cgl_ext.graph.matrix import Matrix

# A `mode` is a sum of these flags, which csrc/aggregate/operator.h has too.
NORMS = {"sum": 0, "sym": 1, "mean": 2}
SELF_LOOPS, TRANSPOSED, RELU = 4, 8, 16

SUM_TYPES = {
    torch.float32: torch.float32,
    torch.float64: torch.float64,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}

# A torch.library op takes no struct, so a Matrix crosses it as the list of its fields.
type Fields = Sequence[Any]


def check_features(x: Tensor) -> None:
    """Raise unless `x` is a matrix that the kernels can read."""
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.dtype not in SUM_TYPES:
        got = f"{x.dtype}, {x.layout}" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f"x must be a dense float16, bfloat16, float32 or float64 tensor, got {got}"
        )
    if x.dim() != 2:
        raise InputError(f"x must have shape [nodes, width], got {list(x.shape)}")


def checked_bias(bias: Tensor, x: Tensor) -> Tensor:
    """Return `bias` in the type in which the rows of `x` are summed."""
    dtype = SUM_TYPES[x.dtype]
    if not isinstance(bias, Tensor) or bias.layout != torch.strided:
        raise TypeError(f"bias must be a dense tensor or None, got {type(bias).__name__}")
    if bias.shape != (x.shape[1],):
        raise InputError(f"bias must have shape [{x.shape[1]}], got {list(bias.shape)}")
    if bias.device != x.device:
        raise InputError(f"x is on {x.device} and bias on {bias.device}: move one with .to")
    if bias.dtype == dtype:
        return bias
    mixed = torch.is_autocast_enabled(x.device.type) and SUM_TYPES.get(bias.dtype) == dtype
    if bias.dtype != x.dtype and not mixed:
        raise TypeError(f"bias must be {x.dtype} like x, got {bias.dtype}")
    return bias.to(dtype)


def _readable(tensor: Tensor) -> Tensor:
    # torch can mark a view as negated without changing its memory, which is all that a kernel sees.
    return (tensor.resolve_neg() if tensor.is_neg() else tensor).contiguous()


def launch(
    x: Tensor,
    gate: Tensor | None,
    bias: Tensor | None,
    values: Tensor | None,
    matrix: Matrix,
    mode: int,
    product: bool = True,
    sums: bool = False,
) -> tuple[Any, Any]:
    """Return the product and the column sums of the gated `x`, or None for one not asked for."""
    width, out, column_sums = x.shape[1], None, None
    if product:
        out = empty_matrix(x, matrix.length.numel(), width)
    if sums:
        column_sums = x.new_empty(width, dtype=SUM_TYPES[x.dtype])
    if x.is_neg():
        x = x.resolve_neg()
    if bias is not None:
        bias = _readable(bias)
    if values is not None:
        values = _readable(values)
    arguments = x, gate, bias, values, matrix, mode, out, column_sums
    if needed := _C.aggregate(*arguments, None):
        _C.aggregate(*arguments, empty((needed,), dtype=torch.uint8, device=x.device))
    return out, column_sums


def launch_products(
    at_target: Tensor, at_source: Tensor, edge_index: Tensor, loops: bool
) -> Tensor:
    """Return the dot product of the two ends of each edge, and then of each self loop."""
    count = edge_index.shape[1] + (at_target.shape[0] if loops else 0)
    out = empty((count,), dtype=at_target.dtype, device=at_target.device)
    _C.edge_products(_readable(at_target), _readable(at_source), edge_index, loops, out)
    return out


# The ops below also take what only their gradients need, because they can save nothing else.
_GRAPH = "Tensor?[] matrix, Tensor?[] transpose, Tensor? edge_index, int mode"


@torch.library.custom_op(
    "cgl_ext::aggregate",
    mutates_args=(),
    schema=f"(Tensor x, Tensor? bias, Tensor? values, {_GRAPH}) -> Tensor",
)
def product_op(
    x: Tensor,
    bias: Tensor | None,
    values: Tensor | None,
    matrix: Fields,
    transpose: Fields,
    edge_index: Tensor | None,
    mode: int,
) -> Tensor:
    return launch(x, None, bias, values, Matrix(*matrix), mode)[0]


@product_op.register_fake
def _(x: Tensor, bias: Tensor | None, values: Tensor | None, matrix: Fields, *_: Any) -> Tensor:
    return x.new_empty(Matrix(*matrix).length.shape[0], x.shape[1])


@torch.library.custom_op(
    "cgl_ext::aggregate_backward",
    mutates_args=(),
    schema="(Tensor grad, Tensor? out, Tensor? values, Tensor?[] transpose, int mode, bool sums)"
    " -> (Tensor, Tensor)",
)
def backward_op(
    grad: Tensor,
    out: Tensor | None,
    values: Tensor | None,
    transpose: Fields,
    mode: int,
    sums: bool,
) -> tuple[Tensor, Tensor]:
    grad_x, grad_bias = launch(grad, out, None, values, Matrix(*transpose), mode, sums=sums)
    return grad_x, grad_bias if sums else grad.new_empty(0, dtype=SUM_TYPES[grad.dtype])


@backward_op.register_fake
def _(
    grad: Tensor,
    out: Tensor | None,
    values: Tensor | None,
    transpose: Fields,
    mode: int,
    sums: bool,
) -> tuple[Tensor, Tensor]:
    width = grad.shape[1]
    grad_bias = grad.new_empty(width if sums else 0, dtype=SUM_TYPES[grad.dtype])
    return grad.new_empty(Matrix(*transpose).length.shape[0], width), grad_bias


@torch.library.custom_op(
    "cgl_ext::edge_products",
    mutates_args=(),
    schema=f"(Tensor at_target, Tensor at_source, {_GRAPH}) -> Tensor",
)
def edge_products_op(
    at_target: Tensor,
    at_source: Tensor,
    matrix: Fields,
    transpose: Fields,
    edge_index: Tensor,
    mode: int,
) -> Tensor:
    return launch_products(at_target, at_source, edge_index, bool(mode & SELF_LOOPS))


@edge_products_op.register_fake
def _(
    at_target: Tensor,
    at_source: Tensor,
    matrix: Fields,
    transpose: Fields,
    edge_index: Tensor,
    mode: int,
) -> Tensor:
    return at_target.new_empty(
        edge_index.shape[1] + (at_target.shape[0] if mode & SELF_LOOPS else 0)
    )
