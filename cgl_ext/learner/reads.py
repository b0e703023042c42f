"""How much of the graph a strategy's replay reads."""

from typing import NamedTuple

import torch

from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.graph import Graph
from cgl_ext.nn import Adapter, Backbone
from cgl_ext.nn.field import Field, View
from cgl_ext.strategies import Strategy, Task
from cgl_ext.strategies.replay import ReplayBuffer

EDGE_BYTES = 8  # An edge counts as two 32-bit ids.


class Replay(NamedTuple):
    """What a task's steps evaluate, besides the task's own examples."""

    views: list[View]
    model: Backbone
    store: FeatureStore
    graphs: tuple[Graph, Graph]  # These are today's and the previous one, which is part of it.
    buffers: list[ReplayBuffer]

    @staticmethod
    def of(task: Task, strategy: Strategy) -> Replay:
        graphs, views = (task.graph, task.previous_graph), []
        for part in *task.plan.shared, *task.plan.separate:
            view = part.view
            if view.graph is task.graph:
                view = view._replace(rows=view.rows[~torch.isin(view.rows, task.examples.nodes)])
            if len(view.rows):
                views.append(view)
        buffers = [part.buffer for part in strategy.parts() if part.buffer]
        return Replay(views, task.model, task.store, graphs, buffers)

    def neighbourhood_bytes(self) -> int:
        """The bytes of the edges that are read, and of a dense row of features for each node that
        is read without being replayed itself. Nothing counts twice, or again if a buffer has it."""
        graph, device = self.graphs[0], self.store.device
        read, replayed, expanded = torch.zeros(3, graph.num_nodes, dtype=torch.bool, device=device)
        edges, mixed = 0, 0
        edges_are_stored = any(buffer.subgraphs is not None for buffer in self.buffers)
        for view in self.views:
            on_graph, rows = any(view.graph is each for each in self.graphs), view.selection()
            if not (on_graph or edges_are_stored):
                edges += view.graph.num_edges
            if view.features is not self.store:
                continue
            if isinstance(rows, SparseRows):
                read[rows.columns], mixed = True, mixed + len(rows)
                continue
            replayed[rows] = True
            if on_graph and isinstance(self.model, Adapter) and not self.model.local:
                read[:] = expanded[:] = True
            elif on_graph:
                field = Field([view], [], self.model.hops, self.model.graph_head)
                read[field.inputs[0].rows] = True
                for block in field.blocks[:1]:
                    expanded[block.rows] = True
            elif isinstance(view.source, torch.Tensor):
                read[view.source] = True
        for buffer in self.buffers:
            if memory := buffer.examples:
                replayed[memory.nodes] = False  # A synthetic row does not pay for the real one.
                replayed[buffer.real_nodes] = True
        edges += int(graph.degree()[expanded].sum())
        others = max(int((read & ~replayed).sum()) - mixed, 0)
        return edges * EDGE_BYTES + others * self.store.width * self.store.dtype.itemsize
