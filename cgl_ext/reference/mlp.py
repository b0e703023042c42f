"""`perceptron` on `DenseInputs` in plain PyTorch."""

from torch import Tensor


def mlp(x: Tensor, w1: Tensor, b1: Tensor | None, w2: Tensor) -> Tensor:
    """See `cgl_ext.ops.perceptron.perceptron`."""
    return (x @ w1 + (0 if b1 is None else b1)).relu() @ w2
