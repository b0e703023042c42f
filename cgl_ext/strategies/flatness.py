"""The gradient of the L1 norm of the task loss's gradient g, which TWP adds to its loss.

It is the derivative of g along sign(g), so the norm itself is never needed.
"""

from typing import Any

import torch
from torch import Tensor

from cgl_ext.nn.backbone import Weights
from cgl_ext.ops.perceptron import LayerOutputs, Upstream
from cgl_ext.ops.sparse_matmul import sparse_matmul
from cgl_ext.strategies.fused import FusedSteps, Slope


def flattened_gradients(loss: Tensor, task_loss: Tensor, weights: Weights, beta: float) -> Weights:
    """The gradients of `loss + beta * |g|`, by autograd, for any model."""
    tensors = list(weights.values())
    slopes = torch.autograd.grad(task_loss, tensors, create_graph=True, materialize_grads=True)
    curved = [g for g in slopes if g.requires_grad]
    along = [g.detach().sign().mul_(beta) for g in curved]
    found = torch.autograd.grad(
        [loss, *curved], tensors, [torch.ones_like(loss), *along], materialize_grads=True
    )
    return {name: gradient.contiguous() for name, gradient in zip(weights, found, strict=True)}


@torch.no_grad()
def flattened(fused: FusedSteps, outputs: list[LayerOutputs], slope: Slope, beta: float) -> Slope:
    """`slope` plus that of `beta * |g|`, for a model with a head. Autograd would multiply by the
    inputs' transpose once more, because it does not add the two gradients before it does."""
    assert fused.head is not None
    (layer,), (upstream,), matrix = fused.layers, slope.upstream, fused.head.matrix
    inputs, hidden, w2 = layer.inputs, layer.hidden, fused.weight(layer.w2)
    main = (fused.objective.main,)
    loss, weights = fused.cross_entropy(outputs, main), fused.weights_of(main)[:, None]
    s1, s_bias, s2 = inputs.backward(hidden, hidden, Upstream(w2, loss.of_out), "signs")

    # These are the changes of the hidden layer and of the logits along the signs.
    moved, s2 = inputs.new_hidden(hidden.width), s2.sign_()
    change: Any = inputs.forward(moved, s1, s_bias.sign_() if layer.b1 else None, w2, hidden, False)
    change = change.out.add_(inputs.forward(hidden, None, None, s2, probe=False).out)
    change = sparse_matmul(matrix, change)
    if slope.others:  # The head has a bias that is trained.
        change += loss.of_bias.sign()

    # This is the change of the logits' gradient, from each node's weighted softmax.
    softmax = loss.of_logits.scatter_add(1, fused.labels[0][:, None], weights)
    mean = (softmax * change).sum(1, keepdim=True).div_(weights).nan_to_num_(0)
    curved = change.sub_(mean).mul_(softmax).mul_(beta)

    # The weights also enter g directly: w2 through the hidden gradient, and w1 through `moved`.
    direct = loss.of_out.mul_(beta)
    of_out = sparse_matmul(matrix.transposed, curved).add_(upstream.of_out)  # type: ignore[arg-type]
    others = {name: gradient + curved.sum(0) for name, gradient in slope.others.items()}
    others[layer.w2] = inputs.backward(moved, hidden, Upstream(w2, direct), None).of_w2
    both = Upstream(torch.cat([w2, s2], 1), torch.cat([of_out, direct], 1), upstream.of_probed)
    return Slope([both], others)
