"""What the labels of other nodes say about a node. Its own label never reaches it."""

import torch
from torch import Tensor

from cgl_ext.graph import Graph
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.strategies.closed_form.stacked.draws import Folds

ROUNDS, ONWARD = 10, 0.8  # Label propagation passes this share on in each of its rounds.


def neighbours_mean(x: Tensor, graph: Graph) -> Tensor:
    return gcn_aggregate(x, graph, norm="mean", self_loops=False)


def label_shares(graph: Graph, one_hot: Tensor) -> tuple[Tensor, Tensor]:
    """The chance that a walk of one step, and of two, ends at another node of each class."""
    near = neighbours_mean(one_hot, graph)
    returned = one_hot * _chance_of_return(graph)
    far = neighbours_mean(near, graph).sub_(returned)
    # What rounding leaves of the difference would give the node's own label away.
    return near, far.masked_fill_(far <= returned.mul_(1e-4), 0)


def propagation_scores(graph: Graph, one_hot: Tensor, nodes: Tensor) -> list[Tensor]:
    """The two experts of label propagation, for `nodes`."""
    return _experts(_propagate(graph, one_hot)[nodes])


def propagation_held_out(graph: Graph, folds: Folds) -> list[Tensor]:
    """The same for the held-out nodes, each from the labels of the other folds."""
    parts = []
    for places, shown in folds.groups():
        start = shown.new_zeros(graph.num_nodes, len(places), folds.classes)
        start[folds.nodes] = folds.one_hot()[:, None] * shown
        spread = _propagate(graph, start.flatten(1)).view(start.shape)
        parts += [spread[folds.nodes[place], column] for column, place in enumerate(places)]
    return _experts(torch.cat(parts))


def _propagate(graph: Graph, start: Tensor) -> Tensor:
    spread = start
    for _ in range(ROUNDS):
        spread = gcn_aggregate(spread, graph)
        torch.add(start, spread, alpha=ONWARD, out=spread)
    return spread


def _experts(spread: Tensor) -> list[Tensor]:
    shares = spread.add_(1e-6).div_(spread.sum(1, keepdim=True))
    return [shares, (shares + 0.01).log_().div_(4)]


def _chance_of_return(graph: Graph) -> Tensor:
    """For each node, `[nodes, 1]`, the chance that a walk of two steps comes back to it."""
    step = 1 / graph.degree().clamp_(min=1).float()[:, None]
    if graph.directed:
        # Only an edge whose reverse exists leads back.
        source, target = edges = graph.edge_index()
        both = torch.isin(source * graph.num_nodes + target, target * graph.num_nodes + source)
        graph = Graph.from_edge_index(edges[:, both], graph.num_nodes)
    return step * gcn_aggregate(step, graph, norm="sum", self_loops=False)
