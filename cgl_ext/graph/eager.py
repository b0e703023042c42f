"""Keeps the building of graphs out of torch's tracers and transforms."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch._C import _functorch


def eager[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` on real tensors, also when called under torch.compile or torch.func."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        # torch.compiler.disable as a decorator would import the compiler, which takes a second.
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        with torch._C._DisableFuncTorch():
            return function(*args, **kwargs)

    return wrapper


def unwrapped(ids: Tensor) -> Tensor:
    """Return the real tensor behind one that was made inside torch.func.grad or jvp."""
    while _functorch.is_gradtrackingtensor(ids):
        ids = _functorch.get_unwrapped(ids)
    return ids
