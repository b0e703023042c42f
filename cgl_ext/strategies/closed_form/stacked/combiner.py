"""From the experts' scores to calibrated logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# These are the prior's deviations. A few labels can make a useless expert look worse than useless,
# so a weight needs much more evidence to turn negative than to grow.
WEIGHT_DEVIATION, NEGATIVE_DEVIATION, BIAS_DEVIATION = 1.3, 0.3, 0.3
MOST_STEPS = 30


@dataclass(frozen=True, eq=False)
class Combiner:
    """Two logistic regressions in a row, each with a weight an input and a bias a class.

    The first weighs the experts, and each class's rarity too, since several experts count the
    classes' shares. The second bends the first's probabilities until they are calibrated.
    """

    rarity: Tensor
    mix: list[Tensor]
    bend: list[Tensor]

    @staticmethod
    def fit(
        experts: Sequence[Tensor], labels: Tensor, usual_weights: Sequence[float], counts: Tensor
    ) -> Combiner:
        """Fit to held-out scores, given the prior's centre and the number of labels by class."""
        rarity = (counts.sum() / counts).log().float()
        experts = [*experts, rarity.expand_as(experts[0])]
        mix = _regress(experts, labels, [*usual_weights, 0], -rarity)
        bend = _regress(_curves(_weighed(experts, mix)), labels, [1, 0, 0, 0], 0 * rarity)
        return Combiner(rarity, mix, bend)

    def logits(self, experts: Sequence[Tensor]) -> Tensor:
        return _weighed(_curves(_weighed([*experts, self.rarity], self.mix)), self.bend)


def _weighed(inputs: Sequence[Tensor], regression: list[Tensor]) -> Tensor:
    weights, biases = regression
    total = biases.repeat(len(inputs[0]), 1)
    for scores, weight in zip(inputs, weights, strict=True):
        total.addcmul_(scores, weight)
    return total


def _curves(logits: Tensor) -> list[Tensor]:
    """Rising functions of each probability, which are steep in different parts of its range."""
    logs = logits.log_softmax(1)
    chances = logs.exp()
    return [logs, (chances + 0.02).log_(), (chances + 0.3).log_(), (1.01 - chances).log_().neg_()]


def _regress(
    scores: Sequence[Tensor], labels: Tensor, usual_weights: Sequence[float], usual_biases: Tensor
) -> list[Tensor]:
    """The weights and biases with the highest posterior, by Newton's method."""
    # Rows come last, so that the loops inside each operation are long even with two classes.
    inputs = torch.stack([part.T for part in scores])
    size, classes, _ = inputs.shape
    truth = (labels == torch.arange(classes, device=labels.device)[:, None]).float()
    # A class that is never the answer here would only learn to stay silent, so it sits out.
    absent = -1e4 * (truth.sum(1) == 0).float()
    usual = torch.cat([usual_biases.new_tensor(usual_weights), usual_biases]).double()
    is_weight = torch.arange(len(usual), device=usual.device) < size
    precision = torch.where(is_weight, WEIGHT_DEVIATION, BIAS_DEVIATION).double() ** -2

    def evaluate(point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, the probabilities, and the added precision of each negative weight."""
        weights, biases = point.float().split([size, classes])
        logs = (torch.tensordot(weights, inputs, 1) + (biases + absent)[:, None]).log_softmax(0)
        wall = (is_weight & (point < 0)) / NEGATIVE_DEVIATION**2
        prior = (precision * (point - usual).square() + wall * point.square()).sum() / 2
        return prior - logs.gather(0, labels[None]).double().sum(), logs.exp_(), wall

    point = usual
    loss, chances, wall = evaluate(point)
    for _ in range(MOST_STEPS):
        errors = chances - truth
        gradient = torch.cat([inputs.flatten(1) @ errors.flatten(), errors.sum(1)])
        gradient = gradient + precision * (point - usual) + wall * point
        step = torch.linalg.solve(_hessian(inputs, chances) + (precision + wall).diag(), gradient)
        if gradient @ step < 1e-2:
            point = point - step
            break
        while (trial := evaluate(point - step))[0] > loss and step.abs().max() > 1e-6:
            step /= 2
        point, (loss, chances, wall) = point - step, trial
    return [part.float() for part in point.split([size, classes])]


def _hessian(inputs: Tensor, chances: Tensor) -> Tensor:
    """The second derivatives of the log loss, in the weights and then the biases."""
    weighted = inputs * chances
    means = weighted.sum(1)
    weights = weighted.flatten(1) @ inputs.flatten(1).T - means @ means.T
    mixed = weighted.sum(2) - means @ chances.T
    biases = chances.sum(1).diag() - chances @ chances.T
    return torch.cat([torch.cat([weights, mixed], 1), torch.cat([mixed.T, biases], 1)]).double()
