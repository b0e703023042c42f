"""The experts on wide sparse columns: ridge regressions that are solved by conjugate gradients.

Propagation would fill the sparse rows in, so propagated rows are never formed. Each expert is a
linear map from weights to scores, which multiplies first and propagates the narrow product.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from cgl_ext.features import SparseRows
from cgl_ext.graph import Graph
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.sparse_matmul import sparse_matmul
from cgl_ext.strategies.closed_form.randomness import scrambled
from cgl_ext.strategies.closed_form.stacked.folds import Folds
from cgl_ext.strategies.closed_form.stacked.neighbours import neighbours_mean

RIDGE = 1.5  # This is relative to a row's squared length.
TOLERANCE, MOST_STEPS = 0.03, 50  # A solve ends when its residual has shrunk to this share.
SKETCH = 62  # The lengths of propagated rows are measured in this many random directions.


def _own(h: Tensor, graph: Graph) -> Tensor:
    return h


def _smoothed(h: Tensor, graph: Graph) -> Tensor:
    return gcn_aggregate(gcn_aggregate(h, graph).add_(h), graph).add_(h)


SPREADS = (_own, _smoothed, neighbours_mean)


class WideExperts:
    """Three regressions, on rows of unit length: a node's own row, the sum of X, ÂX and Â²X, and
    the mean of its neighbours' rows."""

    def __init__(self, graph: Graph, x: SparseRows, columns: Tensor, seed: int) -> None:
        self._graph, self._x = graph, x
        bits = scrambled(columns, seed)[:, None] >> torch.arange(SKETCH, device=columns.device)
        sketch = sparse_matmul(x, ((bits & 1).float() * 2 - 1) / SKETCH**0.5)
        lengths = [spread(sketch, graph).norm(dim=1, keepdim=True) for spread in SPREADS[1:]]
        self._scales = [torch.ones_like(lengths[0]), *(1 / n.clamp_(min=1e-3) for n in lengths)]

    def fit(self, folds: Folds) -> tuple[list[list[Tensor]], list[Tensor]]:
        """The weights, and each expert's scores for the held-out nodes."""
        weights, held_out = [], []
        for expert in range(len(SPREADS)):
            forward, parts = self._map(expert, folds.nodes), []
            for places, shown in folds.groups(and_whole=True):
                weight = _regress(forward, self._x.width, folds.one_hot(), shown)
                scores = forward(weight.flatten(1)).unflatten(1, weight.shape[1:])
                offset = -_mean(scores, shown)
                parts += [scores[place, at] + offset[at] for at, place in enumerate(places)]
            weights.append([weight[:, -1].clone(), offset[-1].clone()])
            held_out.append(torch.cat(parts))
        return weights, held_out

    def scores(self, weights: list[list[Tensor]], nodes: Tensor) -> list[Tensor]:
        return [
            self._map(expert, nodes)(weight).add_(offset)
            for expert, (weight, offset) in enumerate(weights)
        ]

    def _map(self, expert: int, nodes: Tensor) -> Callable[[Tensor], Tensor]:
        """The function from an expert's weights to its scores of `nodes`."""
        if SPREADS[expert] is _own:
            rows = self._x[nodes]
            return lambda weight: sparse_matmul(rows, weight)
        spread, scale = SPREADS[expert], self._scales[expert][nodes]
        return lambda weight: (
            spread(sparse_matmul(self._x, weight), self._graph).index_select(0, nodes) * scale
        )


def _regress(
    forward: Callable[[Tensor], Tensor], width: int, one_hot: Tensor, shown: Tensor
) -> Tensor:
    """The weights `[width, folds, classes]` of one regression for each column of `shown`.

    With Z the centred rows that are shown, it solves (ZZ' + ridge I) dual = Y, and returns Z'dual.
    """
    shape = shown.shape[1], one_hot.shape[1]
    with torch.enable_grad():
        origin = one_hot.new_zeros(width, shape[0] * shape[1], requires_grad=True)
        traced = forward(origin)

    def transposed(dual: Tensor) -> Tensor:
        return torch.autograd.grad(traced, origin, dual.flatten(1), retain_graph=True)[0]

    def centred(values: Tensor) -> Tensor:
        return values.sub_(_mean(values, shown)).mul_(shown)

    residual = centred(one_hot[:, None].repeat(1, shape[0], 1))
    dual, direction = torch.zeros_like(residual), residual.clone()
    left = residual.square().sum(0)
    goal = TOLERANCE**2 * left.sum()
    for _ in range(MOST_STEPS):
        if left.sum() <= goal:
            break
        image = centred(forward(transposed(direction)).unflatten(1, shape))
        image.add_(direction, alpha=RIDGE)
        length = left / (direction * image).sum(0).clamp_(min=1e-30)
        dual.addcmul_(direction, length)
        residual.addcmul_(image, length, value=-1)
        before, left = left, residual.square().sum(0)
        torch.addcmul(residual, direction, left / before.clamp_(min=1e-30), out=direction)
    return transposed(dual).unflatten(1, shape)


def _mean(values: Tensor, shown: Tensor) -> Tensor:
    return (values * shown).sum(0) / shown.sum(0).clamp_(min=1)
