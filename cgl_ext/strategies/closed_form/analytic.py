"""The strategy that keeps running sums in place of nodes and labels."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from cgl_ext._memory import check_fits
from cgl_ext.features.scaling import evenly
from cgl_ext.nn.backbone import Architecture, Backbone
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.closed_form.random_features import BASE_ROWS, RandomFeatures
from cgl_ext.strategies.closed_form.ridge import LEAST_RIDGE, BalancedRidge, Sums
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.task import Task

SETTLED = 256  # It takes this many nodes to know the columns' scales.
CALIBRATION = 512  # This many labels of a task are left out in turn, to fit the temperature.
# These are the inverse temperatures to choose from. A saved state has a loss for each.
SHARPNESS = [2 ** (step / 8) for step in range(-16, 81)]
USUAL_SHARPNESS = 8.0  # A log-normal prior around this decides while labels are few.


@dataclass
class Analytic(Strategy):
    """Ridge regression on `width` fixed random features of rows propagated `hops` times, solved
    from running sums. `ridge` is relative to trace(Z'Z), and chosen from the sums by default."""

    width: PositiveInt = 2048
    hops: NonNegativeInt = 2
    ridge: Annotated[float, Field(ge=LEAST_RIDGE)] | None = None

    takes_steps: ClassVar[bool] = False
    model_settings: ClassVar[tuple[str, ...]] = ()

    def build_model(self, shape: Architecture) -> Backbone:
        unit = 28 * self.width + 4 * min(shape.features, BASE_ROWS) + 64 * shape.classes
        check_fits(unit * self.width, f"analytic with width={self.width}", "lower width")
        return RandomFeatures(shape, self.width, self.hops)

    @torch.no_grad()
    def after_task(self, model: Backbone, task: Task) -> None:
        assert isinstance(model, RandomFeatures)
        examples = task.examples
        if "sums" in self.state:
            model.scaler.measure(task.store, task.previous_graph.num_nodes)
        else:
            # Sums would fix the scales for good, so until these are known each task starts over.
            examples = examples if self.memory is None else self.memory + examples
            self.state.clear()
            model.rescale(task.store)
        if "losses" in self.state:  # They were taken among fewer classes, so they now count less.
            self.state["losses"] *= (task.num_old_classes / task.task_classes.shape[1]) ** 2
        fit = self._fit_anew if task.graph.num_nodes < SETTLED else self._fit_on_sums
        model.output.weight.copy_(fit(model, task, examples))

    def _fit_on_sums(self, model: RandomFeatures, task: Task, examples: Examples) -> Tensor:
        device, stored = task.store.device, self.state.get("sums")
        sums = Sums(**stored) if stored else Sums.zeros(self.width, device)
        chosen = evenly(len(examples), CALIBRATION, device)
        start, sample = 0, []
        for z in model.slabs(task.view(examples.nodes)):
            end = start + len(z)
            sums.add(z.double(), examples.labels[start:end])
            sample.append(z[chosen[(start <= chosen) & (chosen < end)] - start])
            start = end
        self.state["sums"] = vars(sums)
        return self._solve(sums, torch.cat(sample), examples.labels[chosen], len(examples))

    def _fit_anew(self, model: RandomFeatures, task: Task, examples: Examples) -> Tensor:
        """The same regression, in the span of its few rows."""
        self.remember(examples)
        z = torch.cat([*model.slabs(task.view(examples.nodes))]).double()
        basis, coordinates = torch.linalg.qr(z.T)
        sums = Sums.zeros(len(coordinates), z.device)
        sums.add(coordinates.T, examples.labels)
        return basis @ self._solve(sums, coordinates.T, examples.labels, len(examples))

    def _solve(self, sums: Sums, z: Tensor, labels: Tensor, added: int) -> Tensor:
        """The weights over the temperature, given a sample `z` of the `added` newest rows.

        The temperature minimises the log loss of all labels so far, each left out of its own fit.
        """
        # The last task's choice, for rows of the same length, is a good place to start.
        rows, last = float(sums.counts.sum()), self.state.get("ridge")
        fit = BalancedRidge(sums, self.ridge, z.dtype, last and last * (rows - added) / rows)
        usable = sums.counts[labels] > 1
        scores = fit.left_out(z[usable], labels[usable])
        scores -= scores.gather(1, labels[usable, None])
        losses = torch.stack([(scores * value).logsumexp(1).sum() for value in SHARPNESS])
        losses = self.state.get("losses", 0) + losses * (added / len(z))
        self.state.update(losses=losses, ridge=fit.ridge)
        prior = (losses.new_tensor(SHARPNESS) / USUAL_SHARPNESS).log().square() / 2
        return fit.weight * SHARPNESS[int((losses + prior).argmin())]
