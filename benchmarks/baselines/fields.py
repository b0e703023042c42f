"""A two-layer GCN on receptive fields, in plain PyTorch and SciPy."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn import functional

# A dense product does about this many multiplications in the time that `embedding_bag` does one.
DENSE_RATE = 8


class Sparse:
    """A constant CSR matrix. `embedding_bag` is torch's fastest product with one."""

    def __init__(self, matrix, like):
        self.matrix, self.like = matrix, like

    def arrays(self, matrix):
        indices = (torch.from_numpy(part) for part in (matrix.indices, matrix.indptr))
        values = torch.from_numpy(matrix.data).to(self.like)
        return *(part.to(self.like.device) for part in indices), values

    @cached_property
    def rows(self):
        return self.arrays(self.matrix)

    @cached_property
    def columns(self):
        return self.arrays(self.matrix.T.tocsr())

    def __matmul__(self, x):
        return Product.apply(self, False, x)


class Product(torch.autograd.Function):
    """The backward pass uses a kept transpose, which torch's own would sort out at every call."""

    @staticmethod
    def forward(ctx, matrix, transposed, x):
        ctx.arguments = matrix, not transposed
        indices, offsets, values = matrix.columns if transposed else matrix.rows
        options = {"mode": "sum", "per_sample_weights": values, "include_last_offset": True}
        return functional.embedding_bag(indices, x.detach().contiguous(), offsets, **options)

    @staticmethod
    def backward(ctx, gradient):
        return None, None, Product.apply(*ctx.arguments, gradient)


def compact(matrix):
    """`matrix` without its empty columns, and the numbers of those that remain."""
    present = np.zeros(matrix.shape[1], bool)
    present[matrix.indices] = True
    used, place = np.flatnonzero(present), present.cumsum(dtype=matrix.indices.dtype) - 1
    arrays = matrix.data, place.take(matrix.indices), matrix.indptr
    return sp.csr_array(arrays, (matrix.shape[0], len(used))), used


def picker(nodes, width, dtype):
    """The rows of the identity matrix that pick `nodes`."""
    offsets = np.arange(len(nodes) + 1, dtype=np.int32)
    arrays = np.ones(len(nodes), dtype), nodes.astype(np.int32), offsets
    return sp.csr_array(arrays, (len(nodes), width))


def applied(factors, x):
    for factor in factors:
        x = factor @ x
    return x


def cheapest_factors(x, mixes, weight, repeated):
    """The matrices that take `weight` to `mixes[-1] @ ... @ mixes[0] @ x @ weight` fastest.

    They are either one dense matrix of mixed features, which is made here, or the chain itself.
    `repeated` says that the product will be taken so often that making the matrix costs nothing.
    """
    like, (width, hidden) = weight.new_empty(0), weight.shape
    first, used = compact(mixes[0])
    chain = [Sparse(matrix, like) for matrix in (first, *mixes[1:])]
    mixing = DENSE_RATE * sum(matrix.nnz for matrix in mixes)
    by_matrix = mixes[-1].shape[0] * width + (0 if repeated else mixing * width / hidden)
    if sp.issparse(x):
        x = x[used]
        if DENSE_RATE * x.nnz + mixing < by_matrix:
            return [Sparse(x, like), *chain]
        return [applied(chain, torch.from_numpy(x.toarray()).to(like))]
    if len(used) * width + mixing < by_matrix:
        return [x.index_select(0, torch.from_numpy(used).to(x.device)), *chain]
    return [applied([Sparse(mixes[0], like), *chain[1:]], x)]


class Part(NamedTuple):
    """Some outputs of the network: `head @ relu(mix @ x @ w1 + b1) @ w2 + b2`."""

    head: sp.csr_array
    mix: sp.csr_array

    @staticmethod
    def on_graph(graph, nodes):
        head, used = compact(graph[nodes])
        return Part(head, graph[used])

    @staticmethod
    def joined(parts):
        if len(parts) == 1:
            return parts[0]
        heads, mixes = zip(*parts, strict=True)
        return Part(sp.block_diag(heads, "csr"), sp.vstack(mixes, "csr"))


class Field(NamedTuple):
    """A forward pass with all that needs no weight done beforehand."""

    factors: list  # as `cheapest_factors` gives them
    head: Sparse | None = None  # None if the output layer does not aggregate

    def before_relu(self, weights):
        if len(self.factors) == 1:
            return torch.addmm(weights[1], self.factors[0], weights[0])
        return applied(self.factors, weights[0]).add_(weights[1])

    def hidden(self, weights):
        return self.before_relu(weights).relu_()

    def logits(self, weights, classes, hidden=None):
        """[classes, outputs]. The output weight has a row a class: with the classes on the first
        axis, torch's narrow products and its softmax are all several times faster."""
        hidden = self.hidden(weights) if hidden is None else hidden
        scores = weights[2][:classes] @ hidden.T
        scores = scores if self.head is None else (self.head @ scores.T).T.contiguous()
        return scores + weights[3][:classes, None]
