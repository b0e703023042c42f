"""How far a change reaches, and how much change the weights can sit out."""

import torch
from torch import Tensor

from cgl_ext.nn.backbone import padded
from cgl_ext.strategies.closed_form.present import Change, Present
from cgl_ext.strategies.closed_form.stacked.neighbours import propagate

LARGE = 50_000  # A graph with fewer nodes is fitted anew after every change.
MOST_DRIFT, MOST_CLASS_DRIFT = 0.02, 0.1
NEAR_TIE, TIES_AT_FULL_DRIFT = 0.2, 0.004  # See `tolerated_drift`.
LEAST_PULL = 0.01  # A node is scored again if this share of what reaches it has changed.


def drift_of(present: Present, change: Change) -> Tensor:
    """The largest share of the nodes, edges or labels that changed, then that of each class."""
    before, labels = change.before, present.labels
    earlier = padded(before.labels, len(labels), -1)
    differs = earlier != labels
    moved, counts = (
        (part + 1).bincount(minlength=present.classes + 1)[1:]
        for part in (torch.cat([earlier[differs], labels[differs]]), labels)
    )
    nodes = len(labels) - len(before.labels) + len(change.edited)
    edges = present.graph.num_edges - before.graph.num_edges
    share = max(nodes / int((~present.removed).sum()), edges / max(present.graph.num_edges, 1))
    return torch.cat([(moved.sum() / counts.sum()).clamp(min=share)[None], moved / counts])


def tolerated_drift(present: Present, logits: Tensor) -> Tensor:
    """The sum of the drifts up to which the weights that gave these logits may stay as they are.

    The share of predictions that a new fit changes is about twice the share of near ties times
    the square root of the drift. The bound keeps that under 1%.
    """
    kept = logits[~present.removed]
    runners = (kept > kept.amax(1, keepdim=True) - NEAR_TIE).sum(1)
    bound = (TIES_AT_FULL_DRIFT / (runners > 1).float().mean()).square().clamp(max=MOST_DRIFT)
    return torch.cat([bound[None], bound.new_full((present.classes,), MOST_CLASS_DRIFT)])


def is_large(present: Present) -> bool:
    return int((~present.removed).sum()) >= LARGE


def reached_by(present: Present, change: Change) -> Tensor:
    """The nodes whose scores the change can move noticeably."""
    graph, labels, old = present.graph, present.labels, len(change.before.labels)
    degree = graph.degree()
    changed = (degree - padded(change.before.graph.degree(), len(labels), 0)) / (degree + 1)
    changed = changed.float()
    changed.masked_fill_(padded(change.before.labels, len(labels), -1) != labels, 1)
    changed.index_fill_(0, change.edited, 1)[old:] = 1
    # Far from any other label, a faint trace of a new one decides. So the two are compared.
    pull, evidence = propagate(graph, torch.stack([changed, (labels >= 0).float()], dim=1)).T
    return (pull > LEAST_PULL * evidence).nonzero()[:, 0]
