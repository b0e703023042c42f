"""The check that two contenders gave the same tensors."""


def agree_in_norm(ours, theirs):
    """Each pair differs by under 1% of its norm, which allows for a ReLU that rounding flips."""
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.shape == other.shape
        assert (mine - other).norm() <= 1e-2 * other.norm()
