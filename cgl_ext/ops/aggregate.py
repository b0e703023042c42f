"""gcn_aggregate: normalised neighbourhood sums, with bias and ReLU in the same pass."""

from torch import Tensor

from cgl_ext._errors import InputError, require, unknown
from cgl_ext._torch import eager
from cgl_ext.graph import Block, Graph
from cgl_ext.graph.checks import Ids, node_list
from cgl_ext.ops.aggregate_autograd import multiply
from cgl_ext.ops.aggregate_edges import NormalisedEdges
from cgl_ext.ops.aggregate_kernels import NORMS, RELU, SELF_LOOPS, check_features, checked_bias


def gcn_aggregate(
    x: Tensor,
    graph: Graph | Block | Tensor,
    edge_weight: Tensor | None = None,
    *,
    norm: str = "sym",
    self_loops: bool = True,
    bias: Tensor | None = None,
    activation: str | None = None,
    rows: Ids | None = None,
) -> Tensor:
    """Sum each node's neighbours, normalise, add `bias` and apply `activation`, in one pass.

    Differentiable to any order in `x`, `edge_weight` and `bias`.

    Args:
        x: `[nodes, width]`, or a row for each of a Block's `sources`. The result has its dtype.
        graph: a Graph, a Block or a `[2, E]` tensor, on the device of `x`. A tensor means what an
            `edge_index` means to PyG: each column is a directed edge, and repeats count.
        edge_weight: `[E]`, for an `edge_index` only.
        norm: with S the adjacency matrix and d its row sums, "sym" is d^-1/2 S d^-1/2 x, "mean" is
            d^-1 S x, and "sum" is S x. A node with d = 0 is scaled by 0.
        self_loops: whether each node has exactly one self loop in S. It weighs 1, or as much as
            the node's last loop in a weighted `edge_index`.
        bias: `[width]`, in the dtype of `x`, or float32 for a 16-bit `x`.
        activation: None or "relu".
        rows: ids or a mask: compute only these rows of a Graph's result. To use the same rows
            again, make `graph.block(rows)` once instead.

    Example:
        >>> import torch
        >>> x = torch.tensor([[1.0], [2.0], [6.0]])
        >>> path = Graph.from_edge_index([[0, 1], [1, 2]], 3)
        >>> gcn_aggregate(x, path, norm="mean").flatten()
        tensor([1.5000, 3.0000, 4.0000])
        >>> edge_index, weight = torch.tensor([[0, 1], [2, 2]]), torch.tensor([10.0, 100.0])
        >>> gcn_aggregate(x, edge_index, weight, norm="sum").flatten()
        tensor([  1.,   2., 216.])
    """
    if norm not in NORMS:
        raise unknown("norm", norm, NORMS)
    if activation not in (None, "relu"):
        raise unknown("activation", activation, (None, "relu"))
    check_features(x)
    if bias is not None:
        bias = checked_bias(bias, x)
    if not isinstance(graph, (Graph, Block)):
        if not isinstance(graph, Tensor):
            raise TypeError(
                "graph must be a Graph, a Block or a [2, E] edge_index tensor, "
                f"got {type(graph).__name__}"
            )
        require(rows is None, "rows= needs a Graph: with an edge_index, index the result instead")
        edges = NormalisedEdges(x, graph, edge_weight, norm=norm, self_loops=bool(self_loops))
        return edges.aggregate(x, bias, activation is not None)
    if edge_weight is not None:
        raise InputError("a Graph or a Block has no weights: pass the edge_index itself instead")
    _check_fit(x, graph)
    if rows is not None:
        graph = _block_of_rows(graph, rows)
        if len(graph.sources) < len(x):
            x = x.index_select(0, graph.sources)
    mode = NORMS[norm] + (SELF_LOOPS if self_loops else 0) + (RELU if activation else 0)
    return multiply(x, bias, None, graph, mode)


def _check_fit(x: Tensor, graph: Graph | Block) -> None:
    degree = graph.incoming.length if isinstance(graph, Graph) else graph.source_degree
    if x.shape[0] != degree.shape[0]:
        whole = isinstance(graph, Graph)
        raise InputError(
            f"x must have shape [{degree.shape[0]}, width], a row for each "
            f"{'node of the graph' if whole else 'of block.sources'}, got {list(x.shape)}"
        )
    if x.device != degree.device:
        raise InputError(f"x is on {x.device} and the graph on {degree.device}: move one with .to")


@eager
def _block_of_rows(graph: Graph | Block, rows: Ids) -> Block:
    if isinstance(graph, Block):
        raise InputError("rows= needs a Graph: a Block has its rows already")
    ids = node_list(rows, graph.num_nodes, graph.device, "rows")
    # Gathering the sources of many rows would cost more than it saves.
    few = 4 * (len(ids) + int(graph.incoming.length.index_select(0, ids).sum())) < graph.num_nodes
    return graph.block(ids, transpose=False, compact=few)
