"""Seeding a task without disturbing anyone else's random numbers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_GLOBAL_GENERATORS = threading.RLock()


class DrawingFrom(TorchFunctionMode):
    """In this thread, the built-in models' constructors draw from a generator."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = (
            {"generator": self.generator} if func in (torch.Tensor.uniform_, torch.randint) else {}
        )
        return func(*args, **own | (kwargs or {}))


@contextmanager
def seeded_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators, and restore them afterwards. All threads share them, so
    learners take turns."""
    gpus = [device.index] if device.type == "cuda" else []
    with _GLOBAL_GENERATORS, torch.random.fork_rng(gpus):
        for generator in torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus):
            generator.manual_seed(seed)
        yield
