"""What the strategies that learn synthetic rows share."""

import torch
from torch import Tensor

from cgl_ext._memory import check_fits
from cgl_ext.features import SparseRows, offsets_of
from cgl_ext.nn.field import Field
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.linear import linear
from cgl_ext.ops.sparse_matmul import sparse_matmul
from cgl_ext.strategies.examples import Examples, lowest_in_class
from cgl_ext.strategies.optimizer import Adam
from cgl_ext.strategies.replay import ReplayBuffer
from cgl_ext.strategies.task import Task

MOST_MATCHED = 1000  # A larger class is matched through a sample of this many nodes.


def sample(task: Task, examples: Examples, budget: int) -> Examples:
    """A seeded sample of at most `budget` examples a class."""
    return examples[lowest_in_class(examples.labels, task.random(len(examples)), budget)]


def starting_nodes(buffer: ReplayBuffer, task: Task, budget: int) -> Examples:
    """Make room in the buffer, and return the examples whose rows the new ones start from."""
    chosen = buffer.compete(task.examples, lambda examples: sample(task, examples, budget))
    rows = len(buffer) + len(chosen)
    size = rows * task.store.width * task.store.dtype.itemsize
    check_fits(4 * size, f"{rows:,} synthetic rows", "lower the budget")
    return chosen


def random_weights(task: Task, count: int, width: int) -> list[Tensor]:
    """`count` matrices of `[features, width]`, each drawn as a new linear layer's weight is.

    Drawing them one by one would cost more than using them. So they are windows on one taller
    matrix, each a row further down, which pairs every feature with other numbers.
    """
    features = task.store.width
    pool = torch.empty(features + count, width, dtype=task.store.dtype)
    pool.uniform_(-(features**-0.5), features**-0.5, generator=task.generator)
    pool = pool.to(task.store.device)
    return [pool[start : start + features] for start in range(count)]


def class_means(labels: Tensor, dtype: torch.dtype) -> SparseRows:
    """The matrix that averages the rows of each label that occurs, in ascending order."""
    ordered, order = labels.sort(stable=True)
    _, group, counts = ordered.unique_consecutive(return_inverse=True, return_counts=True)
    return SparseRows(offsets_of(counts), order.int(), 1 / counts[group].to(dtype), len(labels))


class PropagatedRows:
    """Some nodes' rows of Â^hops X on today's graph.

    Dense features are propagated once, here. Sparse ones would fill in, so they are propagated
    after each product, which is the cheaper order.
    """

    def __init__(self, task: Task, nodes: Tensor, hops: int) -> None:
        self.field = Field([task.view(nodes)], [], hops, graph_head=False)
        sparse = task.store.is_sparse
        self.x = self.field.sparse() if sparse else self._spread(self.field.dense())

    def __matmul__(self, weight: Tensor) -> Tensor:
        if isinstance(self.x, SparseRows):
            return self._spread(sparse_matmul(self.x, weight))
        return linear(self.x, weight)

    def dense(self) -> Tensor:
        return self._spread(self.field.dense()) if isinstance(self.x, SparseRows) else self.x

    def _spread(self, x: Tensor) -> Tensor:
        for block in self.field.blocks:
            x = gcn_aggregate(x, block)
        return x


class SyntheticRows:
    """Rows that Adam trains. Its `rate` is in units of a typical non-zero entry of the starting
    rows, so that it need not change with the features' scale."""

    def __init__(self, start: Tensor, rate: float) -> None:
        self.rows = start.clone().requires_grad_()
        unit = float((start.square().sum() / start.abs().sum()).nan_to_num())
        self._optimizer = Adam({}, {"rows": self.rows}, rate * unit)

    def descend(self, loss: Tensor) -> None:
        """Take one step down a loss that was computed from `rows`."""
        (gradient,) = torch.autograd.grad(loss, self.rows)
        self._optimizer.step({"rows": gradient})
