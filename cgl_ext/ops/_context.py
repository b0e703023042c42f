"""Whether torch is tracing or transforming the caller: it decides the route to a kernel."""

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

_PLAIN = (Tensor, torch.nn.Parameter)


def transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is active."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def direct(x: Tensor) -> bool:
    """Whether `x` can go straight to a kernel: it is no stand-in, and no tracer is listening."""
    return (
        type(x) in _PLAIN and _has_storage(x) and not (_len_torch_dispatch_stack() or _is_tracing())
    )
