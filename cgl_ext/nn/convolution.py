"""What the layers of `cgl_ext.nn` and `cgl_ext.pyg` share: a product and an aggregation."""

from collections.abc import Callable

import torch
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext.features import SparseRows
from cgl_ext.ops.aggregate_edges import NormalisedEdges
from cgl_ext.ops.linear import linear
from cgl_ext.ops.sparse_matmul import sparse_matmul

# This is called as spread(x, bias, relu), and returns relu?(S x + bias) for some matrix S.
type Spread = Callable[[Tensor, Tensor | None, bool], Tensor]

# Gathering a number for an edge takes about as long as this many steps of a dense product.
_GATHER_COST = 5


def convolve(
    x: Tensor | SparseRows,
    weight: Tensor,
    bias: Tensor | None,
    spread: Spread,
    relu: bool = False,
    shape: tuple[int, int] | None = None,
) -> Tensor:
    """Return `relu?(S x weight + bias)`, with the two products in the cheaper order.

    Args:
        x: `[nodes, inputs]`, dense or sparse.
        weight: `[inputs, outputs]`.
        spread: applies S.
        shape: the rows and the entries of S, if it is not square.
    """
    inputs, outputs = weight.shape
    if len(x.shape) != 2 or x.shape[1] != inputs:
        raise InputError(f"expected x of shape [nodes, {inputs}], got {list(x.shape)}")
    if isinstance(x, Tensor) and x.layout == torch.strided:
        spread_first = inputs <= outputs
        if shape is not None:
            rows, entries = shape
            saved = (x.shape[0] - rows) * inputs * outputs
            spread_first = _GATHER_COST * entries * (inputs - outputs) <= saved
        if spread_first:
            return linear(spread(x, None, False), weight, bias, relu=relu)
    return spread(product(x, weight), bias, relu)


def product(x: Tensor | SparseRows, weight: Tensor) -> Tensor:
    """Return `x @ weight` for a dense or sparse `x`."""
    if isinstance(x, SparseRows):
        return sparse_matmul(x, weight)
    if x.layout == torch.strided:
        return linear(x, weight)
    # A sparse matrix is a weighted, bipartite graph from its columns to its rows.
    edges = NormalisedEdges(weight, *sparse_entries(x), num_targets=x.shape[0])
    return edges.aggregate(weight)


def sparse_entries(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return a sparse tensor's entries as `[2, E]`, column then row, and their values."""
    if matrix.dim() != 2 or matrix.dense_dim():
        raise InputError(
            f"a sparse tensor must be a matrix of single numbers, got shape {list(matrix.shape)}"
        )
    entries = matrix.to_sparse_coo().coalesce()
    return entries.indices().flip(0), entries.values()
