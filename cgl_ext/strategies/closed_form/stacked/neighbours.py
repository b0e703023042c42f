"""What the labels of other nodes say about a node. Its own label never reaches it."""

import torch
from torch import Tensor

from cgl_ext.graph import Block, Graph
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.strategies.closed_form.stacked.folds import Folds

ONWARD = 0.85  # Label propagation passes this share on in each round.
ROUNDS, FEWER_ROUNDS, MANY_EDGES = 12, 6, 2**20  # Rounds are most of an update on a large graph.


class Hops:
    """A graph, and the nodes whose results are wanted. The last hop is taken for those alone."""

    def __init__(self, graph: Graph, nodes: Tensor | None) -> None:
        self.graph, self._nodes = graph, nodes
        self.last = graph if nodes is None else graph.block(nodes, transpose=False, compact=False)

    def wanted(self, rows: Tensor) -> Tensor:
        return rows if self._nodes is None else rows.index_select(0, self._nodes)

    def means(self, x: Tensor) -> list[Tensor]:
        """The mean of `x` over each wanted node's neighbours, and the mean of their means."""
        near = neighbours_mean(x, self.graph)
        return [self.wanted(near), neighbours_mean(near, self.last)]


def neighbours_mean(x: Tensor, graph: Graph | Block) -> Tensor:
    return gcn_aggregate(x, graph, norm="mean", self_loops=False)


def label_shares(hops: Hops, one_hot: Tensor, returns: Tensor) -> list[Tensor]:
    """The chance that a walk of one step, and of two, ends at another node of each class."""
    near, far = hops.means(one_hot)
    returned = hops.wanted(one_hot) * hops.wanted(returns)
    far -= returned
    # What rounding leaves of the difference would give the node's own label away.
    return [near, far.masked_fill_(far <= returned.mul_(1e-4), 0)]


def propagation_scores(hops: Hops, one_hot: Tensor) -> list[Tensor]:
    """The two experts of label propagation."""
    return _experts(hops.wanted(propagate(hops.graph, one_hot)))


def propagation_held_out(graph: Graph, folds: Folds) -> list[Tensor]:
    """The same for the held-out nodes, each from the labels of the other folds."""
    parts = []
    for places, shown in folds.groups():
        start = shown.new_zeros(graph.num_nodes, len(places), folds.classes)
        start[folds.nodes] = folds.one_hot()[:, None] * shown
        spread = propagate(graph, start.flatten(1)).view(start.shape)
        parts += [spread[folds.nodes[place], column] for column, place in enumerate(places)]
    return _experts(torch.cat(parts))


def propagate(graph: Graph, start: Tensor) -> Tensor:
    """`start`, plus what arrives of it after one round, two rounds and so on."""
    spread = start
    for _ in range(ROUNDS if graph.num_edges < MANY_EDGES else FEWER_ROUNDS):
        spread = gcn_aggregate(spread, graph)
        torch.add(start, spread, alpha=ONWARD, out=spread)
    return spread


def _experts(spread: Tensor) -> list[Tensor]:
    shares = spread.add_(1e-6).div_(spread.sum(1, keepdim=True))
    return [shares, (shares + 0.01).log_().div_(4)]


def chance_of_return(graph: Graph) -> Tensor:
    """For each node, `[nodes, 1]`, the chance that a walk of two steps comes back to it."""
    step = 1 / graph.degree().clamp_(min=1).float()[:, None]
    if graph.directed:
        # Only an edge whose reverse exists leads back.
        source, target = edges = graph.edge_index()
        both = torch.isin(source * graph.num_nodes + target, target * graph.num_nodes + source)
        graph = Graph.from_edge_index(edges[:, both], graph.num_nodes)
    return step * gcn_aggregate(step, graph, norm="sum", self_loops=False)
