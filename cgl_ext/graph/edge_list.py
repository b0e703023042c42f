"""EdgeList: an `edge_index` with PyG's meaning, grouped into rows for the length of one call."""

from collections.abc import Callable
from typing import NoReturn

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import InputError
from cgl_ext._native import empty
from cgl_ext._torch import direct, eager, transformed, unwrapped
from cgl_ext.graph.checks import MAX_NODES, checked_ids
from cgl_ext.graph.matrix import Matrix

# These are the fields start, length, columns, chunks and order of a Matrix, and `last_loop`.
type _Grouped = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


class EdgeList:
    """Directed edges as they are listed, with repeats counted. Making one never waits for a GPU.

    Args:
        edge_index: int32 or int64 `[2, E]`, source then target.
        num_sources, num_targets: the nodes at each end, which differ in a bipartite graph.
        self_loops: whether the listed self loops give way to exactly one on each node.
        weighted: whether the edges will be given values.

    Attributes:
        last_loop: int32 `[num_targets]`, if weighted and with self loops. It holds the place in the
            list of node i's last self loop, or E + i if the node has none.
    """

    def __init__(
        self,
        edge_index: Tensor,
        num_sources: int,
        num_targets: int,
        self_loops: bool = False,
        weighted: bool = False,
    ) -> None:
        self.edge_index = checked_edge_index(edge_index)
        if edge_index.shape[1] + max(num_sources, num_targets) > MAX_NODES:
            raise InputError(
                "an edge_index and its nodes can number 2^31 - 1 together: for more, use a Graph"
            )
        self.num_sources, self.num_targets = num_sources, num_targets
        self.self_loops, self.weighted = self_loops, weighted
        self.incoming, self.last_loop = self._group(by_source=False)
        self.outgoing: Matrix | None = None

    def matrix(self, transposed: bool = False) -> Matrix:
        """Return the adjacency matrix, or its transpose, which is built the first time."""
        if not transposed:
            return self.incoming
        if self.outgoing is None:
            self.outgoing = self._group(by_source=True)[0]
        return self.outgoing

    def _group(self, by_source: bool) -> tuple[Matrix, Tensor]:
        if torch.compiler.is_compiling() or not direct(self.edge_index):
            group: Callable[..., _Grouped] = _group_op
        else:
            group = _group_untransformed if transformed() else _group_now
        sizes = self.num_sources, self.num_targets
        start, length, columns, chunks, order, last_loop = group(
            self.edge_index, *sizes, by_source, self.self_loops, self.weighted
        )
        # Every norm is made of the targets' degrees, also in the transpose.
        degree = self.incoming.length if by_source else None
        matrix = Matrix(
            start,
            length,
            columns,
            chunks=chunks,
            row_degree=degree,
            source_degree=degree,
            order=order if self.weighted else None,
        )
        return matrix, last_loop


def checked_edge_index(edge_index: Tensor) -> Tensor:
    """Return a plain integer `[2, E]` tensor. The ids themselves are checked while grouping."""
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        got = edge_index.layout if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise TypeError(f"edge_index must be a dense [2, E] tensor, got {got}")
    if hasattr(edge_index, "as_tensor"):  # PyG's EdgeIndex only wraps the tensor with the ids.
        edge_index = edge_index.as_tensor()
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"edge_index must hold int64 or int32 node ids, got {edge_index.dtype}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        hint = ": transpose it" if edge_index.dim() == 2 and edge_index.shape[1] == 2 else ""
        raise InputError(f"edge_index must have shape [2, E], got {list(edge_index.shape)}{hint}")
    return edge_index if torch.compiler.is_compiling() else unwrapped(edge_index)


def _group_now(
    edge_index: Tensor,
    num_sources: int,
    num_targets: int,
    by_source: bool,
    self_loops: bool,
    weighted: bool,
) -> _Grouped:
    rows, others = (num_sources, num_targets) if by_source else (num_targets, num_sources)
    with_loops = weighted and self_loops and not by_source
    grouped = _allocate(empty, edge_index, rows, weighted, with_loops)
    start, length, columns, chunks, order, last_loop = grouped
    out = Matrix(start, length, columns, chunks=chunks, order=order if weighted else None)
    cursors = empty((rows + 2,), dtype=torch.int64, device=edge_index.device)
    loops = last_loop if with_loops else None
    if not _C.group_edges(edge_index, by_source, others, self_loops, out, loops, cursors):
        _name_bad_id(edge_index, num_sources, num_targets)
    return grouped


def _allocate(
    make: Callable[..., Tensor], edge_index: Tensor, rows: int, weighted: bool, with_loops: bool
) -> _Grouped:
    count, device = edge_index.shape[1], edge_index.device
    chunks = torch.sym_min(count // 32, rows) + 1
    return (
        make((rows,), dtype=torch.int64, device=device),
        make((rows,), dtype=torch.int32, device=device),
        make((count,), dtype=torch.int32, device=device),
        make((chunks, 3), dtype=torch.int32, device=device),
        make((count if weighted else 0,), dtype=torch.int32, device=device),
        make((rows if with_loops else 0,), dtype=torch.int32, device=device),
    )


def _name_bad_id(edge_index: Tensor, num_sources: int, num_targets: int) -> NoReturn:
    checked_ids(edge_index[0], num_sources, "edge_index[0]")
    checked_ids(edge_index[1], num_targets, "edge_index[1]")
    raise InputError("edge_index was changed by another thread while it was being read")


_group_untransformed = eager(_group_now)
_group_op = torch.library.custom_op(
    "cgl_ext::group_edges",
    _group_now,
    mutates_args=(),
    schema="(Tensor edge_index, SymInt num_sources, SymInt num_targets, bool by_source,"
    " bool self_loops, bool weighted) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
)


@_group_op.register_fake
def _(
    edge_index: Tensor,
    num_sources: int,
    num_targets: int,
    by_source: bool,
    self_loops: bool,
    weighted: bool,
) -> _Grouped:
    rows = num_sources if by_source else num_targets
    with_loops = weighted and self_loops and not by_source
    return _allocate(torch.empty, edge_index, rows, weighted, with_loops)
