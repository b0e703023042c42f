from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from cgl_ext.nn.backbone import Backbone, Weights, grown
from cgl_ext.ops import meta_update
from cgl_ext.strategies.base import Strategy
from cgl_ext.strategies.optimizer import Adam
from cgl_ext.strategies.samplers import SamplerName, store
from cgl_ext.strategies.step import Step
from cgl_ext.strategies.task import Task

FIRST_RATE = 0.005  # This is for `update="adam"`.


@dataclass
class MetaCLGraph(Strategy):
    """Meta-learning with replay: look one step ahead on the task, with a learned rate for each
    weight, and learn from the loss there on the task joined with `budget` stored nodes a class.

    `update="paper"` takes the paper's plain steps. `"adam"` takes those of its released code: Adam
    for the look-ahead, the weights and the rates, on clamped and clipped gradients. `second_order`
    also differentiates through the look-ahead's gradient.

    At the printed 0.005 the plain steps learn next to nothing. So their rates start at `paper_rate`
    and learn at `paper_rate_lr`, and both of their gradients are clipped to a norm of `paper_clip`.

    The paper's step goes on from the look-ahead's fast weights. Adam's does not, and only the fast
    weights learn to classify, so with it a task ends by adopting those of its last step.
    """

    budget: NonNegativeInt = 10
    sampler: SamplerName = "coverage"
    radius: NonNegativeFloat | None = None
    update: Literal["adam", "paper"] = "adam"  # type: ignore[assignment]
    second_order: bool = False
    paper_rate: PositiveFloat = 1.0
    paper_rate_lr: NonNegativeFloat = 100.0
    paper_clip: PositiveFloat | None = 0.5

    def before_task(self, model: Backbone, task: Task) -> None:
        weights = model.weights()
        first = FIRST_RATE if self.update == "adam" else self.paper_rate
        self.rates = self.state["rates"] = grown(self.state.get("rates", {}), weights, first)
        self.last_fast: Weights = {}
        if self.update == "adam":
            state = self.state.setdefault("rate_optimizer", {})
            self.rate_optimizer = Adam(state, self.rates, task.lr, task.weight_decay)
            self.moments = Adam({}, weights, task.lr).state  # the look-ahead's, new for each task

        # The main batch becomes the task's share of the meta loss.
        self.task_alone = task.main.weights
        if memory := self.memory:
            (replay,) = self.buffer.replay(task, edges="own")
            task.share_loss(memory, replay)
            task.add_loss("replay", replay)

    def take_step(self, step: Step) -> Tensor:
        if self.second_order:
            inner = step.gradients(step.cross_entropy(None, self.task_alone), create_graph=True)
        else:
            _, inner = step.gradients_at(step.weights, self.task_alone)
        return (self.adam_step if self.update == "adam" else self.paper_step)(step, inner)

    def paper_step(self, step: Step, inner: Weights) -> Tensor:
        inner = scaled(inner, self.clipping(inner))
        with torch.no_grad():
            fast = {
                n: w.addcmul(self.rates[n], inner[n], value=-1) for n, w in step.weights.items()
            }
            by_inner = {n: -rate for n, rate in self.rates.items() if self.second_order}
        loss, at_fast, at_weights = meta_gradients(step, fast, inner, by_inner)
        factor = self.clipping(at_weights)
        at_fast = scaled(at_fast, factor)
        at_weights = scaled(at_weights, factor) if by_inner else at_fast
        for name, weight in step.weights.items():
            tensors = (group[name] for group in (self.rates, fast, inner, at_fast, at_weights))
            meta_update.descend(weight, *tensors, lr=self.paper_rate_lr)
        return loss

    @torch.no_grad()
    def clipping(self, gradients: Weights) -> Tensor | None:
        """The factor that brings their norm within `paper_clip`."""
        if self.paper_clip is None:
            return None
        norm = torch.stack([gradient.norm() for gradient in gradients.values()]).norm()
        return (self.paper_clip / (norm + 1e-6)).clamp_(max=1)

    def adam_step(self, step: Step, inner: Weights) -> Tensor:
        count = self.moments["count"].add_(1)
        fast, of_rates, by_inner = {}, {}, {}
        for name, weight in step.weights.items():
            mean, square = self.moments["mean"][name], self.moments["square"][name]
            fast[name], of_rates[name], derivative = meta_update.inner_step(
                weight, inner[name], self.rates[name], mean, square, count, self.second_order
            )
            if derivative is not None:
                by_inner[name] = derivative
        loss, at_fast, at_weights = meta_gradients(step, fast, inner, by_inner)
        clip_weights, clip_rates = meta_update.rate_gradients(
            [*of_rates.values()], [*at_fast.values()], [*at_weights.values()]
        )
        step.descend(at_weights, scale=clip_weights)
        self.rate_optimizer.step(of_rates, scale=clip_rates)
        self.last_fast = fast
        return loss

    def after_task(self, model: Backbone, task: Task) -> None:
        weights = model.weights()
        for name, fast in self.last_fast.items():
            weights[name].detach().copy_(fast.detach())
        store(self.buffer, task, self.budget, self.sampler, radius=self.radius)


def scaled(gradients: Weights, factor: Tensor | None) -> Weights:
    return gradients if factor is None else {name: g * factor for name, g in gradients.items()}


def meta_gradients(
    step: Step, fast: Weights, inner: Weights, by_inner: Weights
) -> tuple[Tensor, Weights, Weights]:
    """The meta loss and its gradients at the fast weights and at the weights. They are the same
    unless `by_inner` holds the fast weights' derivatives by the `inner` gradients."""
    loss, at_fast = step.gradients_at(fast)
    if not by_inner:
        return loss, at_fast, at_fast
    along = [inner[n].flatten() @ (by_inner[n] * at_fast[n]).flatten() for n in inner]
    curvature = step.gradients(torch.stack(along).sum())
    return loss, at_fast, {name: at_fast[name] + curvature[name] for name in inner}
