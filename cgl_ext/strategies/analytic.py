from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Architecture, Backbone
from cgl_ext.nn.random_features import RandomFeatures
from cgl_ext.nn.scaling import evenly
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.ridge import LEAST_RIDGE, Ridge, Sums
from cgl_ext.strategies.task import Task

SETTLED = 256  # nodes that it takes to know the columns' scales
CALIBRATION = 512  # labels of a task that are left out in turn, to fit the temperature


@dataclass
class Analytic(Strategy):
    """Ridge regression on `width` fixed random features of rows propagated `hops` times, solved
    from running sums. `ridge` is relative to trace(Z'Z), and chosen from the sums by default."""

    width: int = 2048
    hops: int = 2
    ridge: float | None = None

    takes_steps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(1, "width")
        self.at_least(0, "hops")
        self.at_least(LEAST_RIDGE, "ridge")

    def build_model(self, shape: Architecture) -> Backbone:
        return RandomFeatures(shape, self.width, self.hops)

    @torch.no_grad()
    def after_task(self, model: Backbone, task: Task) -> None:
        assert isinstance(model, RandomFeatures)
        examples, classes = task.examples, task.task_classes.shape[1]
        if "sums" in self.state:
            model.scaler.measure(task.store, task.previous_graph.num_nodes)
            sums = Sums(**self.state["sums"])
        else:
            # Sums would fix the scales for good, so until these are known each task starts over.
            examples = examples if self.memory is None else self.memory + examples
            self.state.clear()
            model.rescale(task.store)
            if task.graph.num_nodes < SETTLED:
                self.remember(examples)
                return self._fit_few(model, task, examples)
            sums = Sums.zeros(self.width, task.store.device)
        sums.grow(classes)
        chosen = evenly(len(examples), CALIBRATION, task.store.device)
        start, kept = 0, []
        for z in model.slabs(task.view(examples.nodes)):
            end = start + len(z)
            sums.add(z.double(), examples.labels[start:end])
            kept.append(z[chosen[(start <= chosen) & (chosen < end)] - start])
            start = end
        self.state["sums"] = vars(sums)
        model.output.weight.copy_(
            self._solve(sums, torch.cat(kept).double(), examples.labels[chosen])
        )

    def _fit_few(self, model: RandomFeatures, task: Task, examples: Examples) -> None:
        z = torch.cat([*model.slabs(task.view(examples.nodes))]).double()
        basis, coordinates = torch.linalg.qr(z.T)
        sums = Sums.zeros(len(coordinates), z.device)
        sums.grow(task.task_classes.shape[1])
        sums.add(coordinates.T, examples.labels)
        model.output.weight.copy_(basis @ self._solve(sums, coordinates.T, examples.labels))

    def _solve(self, sums: Sums, z: Tensor, labels: Tensor) -> Tensor:
        fit = Ridge(sums, self.ridge)
        usable = sums.counts[labels] > 1
        z, labels = z[usable], labels[usable]
        scores = fit.left_out(z, labels)
        grid = torch.logspace(0, 6, 49, base=2, dtype=z.dtype, device=z.device)
        own = scores.gather(1, labels[:, None])
        loss = ((scores - own) * grid[:, None, None]).logsumexp(2).sum(1) + grid / 8 - grid.log()
        self.state["ridge"] = fit.ridge
        return fit.weight * grid[loss.argmin()]
