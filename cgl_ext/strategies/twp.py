from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import leaky_relu

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.quadratic import Quadratic, squared_gradients
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task

EDGES_AT_ONCE = 1 << 13  # the attention holds a hidden state for each edge


@dataclass
class TWP(Quadratic):
    """Topology-aware weight preserving: EWC that also holds the weights on which the first layer's
    edge attention depends, and keeps the loss's gradient small to leave room for later tasks."""

    lambda_l: NonNegativeFloat = 1e4
    lambda_t: NonNegativeFloat = 1e4
    beta: NonNegativeFloat = 0.01

    def update(self, step: Step) -> Tensor:
        return step.minimize(flatness=self.beta)

    def after_task(self, model: Backbone, task: Task) -> None:
        of_loss = squared_gradients(task.loss(), model, self.lambda_l)
        of_topology = squared_gradients(attention_norm(model, task), model, self.lambda_t)
        self.add_penalty({name: f.add_(of_topology[name]) for name, f in of_loss.items()}, model)


def attention_norm(model: Backbone, task: Task) -> Tensor:
    """A scalar whose gradient is that of the L2 norm of the attention on the edges into the task's
    nodes. The edges are taken a run of target nodes at a time, to bound the memory."""
    block = task.graph.block(task.examples.nodes, transpose=False)
    hidden = model.first_layer(task.view(block.sources))
    h, gradient, squares = hidden.detach(), torch.zeros_like(hidden), hidden.new_zeros(())
    loops = torch.stack([block.own, torch.arange(len(block.own), device=h.device)])
    edges = torch.cat([block.edge_index(), loops], dim=1)
    edges = edges[:, edges[1].argsort(stable=True)]
    cuts = torch.searchsorted(edges[1], edges[1, ::EDGES_AT_ONCE].contiguous()).unique()
    for source, target in edges.tensor_split(cuts[1:].tolist(), dim=1):
        rows, target, lengths = target.unique_consecutive(return_inverse=True, return_counts=True)
        sources, targets = h[source].requires_grad_(), h[block.own[rows]].requires_grad_()
        scores = leaky_relu((sources * targets.tanh()[target]).sum(1), 0.2)
        top = torch.segment_reduce(scores.detach(), "max", lengths=lengths)
        weights = (scores - top[target]).exp()
        attention = weights / torch.segment_reduce(weights, "sum", lengths=lengths)[target]
        part = attention.square().sum()
        of_sources, of_targets = torch.autograd.grad(part, (sources, targets))
        add_rows(gradient, source, of_sources)
        add_rows(gradient, block.own[rows], of_targets)
        squares += part.detach()
    return (hidden * gradient).sum() / (2 * squares.sqrt())


def add_rows(total: Tensor, index: Tensor, rows: Tensor) -> None:
    """`total[index] += rows` by the form that torch makes repeatable on the device."""
    if total.is_cuda:
        total.index_put_((index,), rows, accumulate=True)
    else:
        total.index_add_(0, index, rows)
