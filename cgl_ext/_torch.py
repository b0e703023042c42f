"""Every private name of torch that the package uses.

A release of torch may change any of them, so python_tests/test_torch_names.py tests each one and
checks that no other module has its own.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _DisableFuncTorch,
    _functorch,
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
    """Whether `x` can go straight to a kernel: it has memory, and no tracer is recording."""
    return (
        type(x) in _PLAIN and _has_storage(x) and not (_len_torch_dispatch_stack() or _is_tracing())
    )


def eager[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` on real tensors, also when called under torch.compile or torch.func."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        # torch.compiler.disable as a decorator would import the compiler, which takes a second.
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        with _DisableFuncTorch():
            return function(*args, **kwargs)

    return wrapper


def unwrapped(ids: Tensor) -> Tensor:
    """Return the real tensor behind one that was made inside torch.func.grad or jvp."""
    while _functorch.is_gradtrackingtensor(ids):
        ids = _functorch.get_unwrapped(ids)
    return ids


def version(x: Tensor) -> int:
    """A number that rises whenever `x` is changed in place."""
    return x._version
