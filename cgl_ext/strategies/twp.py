from dataclasses import dataclass

import torch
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

    lambda_l: float = 1e4
    lambda_t: float = 1e4
    beta: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(0, "lambda_l", "lambda_t", "beta")

    def update(self, step: Step) -> Tensor:
        if not self.beta:
            return super().update(step)
        task_loss = step.cross_entropy()
        loss = step.objective(step, task_loss)
        # The gradient of beta |g| is that of g along beta sign(g): the norm itself is not needed.
        slopes = [g for g in step.gradients(task_loss, True).values() if g.requires_grad]
        along = [g.detach().sign().mul_(self.beta) for g in slopes]
        found = torch.autograd.grad(
            [loss, *slopes],
            list(step.weights.values()),
            [torch.ones_like(loss), *along],
            materialize_grads=True,
        )
        step.descend(dict(zip(step.weights, found, strict=True)))
        return loss

    def after_task(self, model: Backbone, task: Task) -> None:
        of_loss = squared_gradients(task.loss(), model)
        of_topology = squared_gradients(attention_norm(model, task), model)
        importance = {
            name: self.lambda_l * of_loss[name] + self.lambda_t * of_topology[name]
            for name in of_loss
        }
        self.add_penalty(importance, model)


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
