from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.condensation import sample
from cgl_ext.strategies.examples import lowest_in_class
from cgl_ext.strategies.task import Task


@dataclass
class SSM(Strategy):
    """Sparsified subgraph memory: store `budget` random nodes a class, each with a sample of its
    computation subgraph that has `neighbours[k]` nodes at hop k + 1. Train on them with the task,
    class-balanced. Neighbours are drawn in proportion to their degree, or uniformly."""

    budget: PositiveInt = 10
    neighbours: tuple[NonNegativeInt, ...] = (5, 5)
    draw: Literal["degree", "uniform"] = "degree"

    def before_task(self, model: Backbone, task: Task) -> None:
        if memory := self.memory:
            (replay,) = self.buffer.replay(task)
            task.share_loss(memory, replay)
            task.add_loss("replay", replay)

    def after_task(self, model: Backbone, task: Task) -> None:
        chosen = self.buffer.compete(task.examples, lambda all_: sample(task, all_, self.budget))
        self.buffer.add(chosen, subgraphs=self.sparsified(task, chosen.nodes))

    def sparsified(self, task: Task, centres: Tensor) -> Tensor:
        """The edges of all the subgraphs, as rows of centres, sources and targets."""
        graph, size = task.graph, task.graph.num_nodes
        # A node in one centre's subgraph is the number centre * size + node.
        reached = last_hop = centres * size + centres
        edges = [centres.new_empty(3, 0)]
        for count in self.neighbours:
            block = graph.block(last_hop % size, transpose=False)
            source, target = block.edge_index()
            offered = torch.stack(
                [last_hop[target] // size, block.sources[source], block.rows[target]]
            )
            sources = offered[0] * size + offered[1]
            candidates = sources[~torch.isin(sources, reached)].unique()
            # The lowest Exp(1) / weight is a weighted draw without replacement.
            keys = -task.random(len(candidates)).neg().log1p()
            if self.draw == "degree":
                keys /= graph.degree()[candidates % size] + 1
            last_hop = candidates[lowest_in_class(candidates // size, keys, count)]
            reached = torch.cat([reached, last_hop])
            edges.append(offered[:, torch.isin(sources, last_hop)])
        return torch.cat(edges, dim=1)
