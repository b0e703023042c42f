"""The logistic regression that gives each expert one weight, and each class a bias."""

import torch
from torch import Tensor

# The prior's deviations. A few labels can make a useless expert look worse than useless, so a
# weight needs much more evidence to turn negative than to grow.
WEIGHT_DEVIATION, NEGATIVE_DEVIATION, BIAS_DEVIATION = 1.5, 0.3, 0.3
MOST_STEPS = 30


def fit_combiner(
    experts: Tensor, labels: Tensor, usual_weights: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    """The weights and biases with the highest posterior, by Newton's method.

    Args:
        experts: held-out scores, `[rows, classes, experts]`.
        labels: the rows' classes.
        usual_weights: the centre of the weights' prior, which decides while labels are few.
        counts: the labels of each class, whose logarithms are the centre of the biases' prior.
    """
    classes, size = experts.shape[1:]
    flat, truth = experts.flatten(0, 1), torch.nn.functional.one_hot(labels, classes)
    usual = torch.cat([usual_weights, (counts / counts.sum()).log()]).double()
    is_weight = torch.arange(len(usual), device=usual.device) < size
    precision = torch.where(is_weight, WEIGHT_DEVIATION, BIAS_DEVIATION).double() ** -2

    def evaluate(point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, the probabilities, and the added precision of each negative weight."""
        logs = ((flat @ point[:size].float()).view(-1, classes) + point[size:].float()).log_softmax(
            1
        )
        wall = (is_weight & (point < 0)) / NEGATIVE_DEVIATION**2
        prior = (precision * (point - usual).square() + wall * point.square()).sum() / 2
        return prior - logs.gather(1, labels[:, None]).double().sum(), logs.exp_(), wall

    point = usual
    loss, chances, wall = evaluate(point)
    for _ in range(MOST_STEPS):
        errors = chances - truth
        gradient = torch.cat([errors.flatten() @ flat, errors.sum(0)])
        gradient = gradient + precision * (point - usual) + wall * point
        step = torch.linalg.solve(_hessian(experts, chances) + (precision + wall).diag(), gradient)
        if gradient @ step < 1e-2:
            point = point - step
            break
        while (trial := evaluate(point - step))[0] > loss and step.abs().max() > 1e-6:
            step /= 2
        point, (loss, chances, wall) = point - step, trial
    return point[:size].float(), point[size:].float()


def _hessian(experts: Tensor, chances: Tensor) -> Tensor:
    """The second derivatives of the log loss, in the weights and then the biases."""
    centred = experts - chances[:, None] @ experts
    weighted = centred * chances[:, :, None]
    weights, mixed = weighted.flatten(0, 1).T @ centred.flatten(0, 1), weighted.sum(0)
    biases = chances.sum(0).diag() - chances.T @ chances
    return torch.cat([torch.cat([weights, mixed.T], 1), torch.cat([mixed, biases], 1)]).double()
