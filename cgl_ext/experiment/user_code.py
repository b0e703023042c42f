"""A user's own strategies, backbones and callbacks: finding them, and telling when they change."""

import hashlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from cgl_ext._errors import InputError, require
from cgl_ext.learner import Learner


@dataclass(frozen=True)
class Event:
    """What a callback is told after each epoch and after each task.

    Attributes:
        kind: Which of the two has ended.
        strategy: The run's strategy, by name.
        data: The name of the run's data set.
        seed: The run's seed.
        values: The settings that set this run apart from others of its strategy, as in a sweep.
        task: The task's number, from 0.
        epoch: How many of this task's epochs are done.
        matrix: The rows of the tasks that are finished.
        learner: The run's own learner, which a callback should only read.
    """

    kind: Literal["epoch", "task"]
    strategy: str
    data: str
    seed: int
    values: dict[str, Any]
    task: int
    epoch: int
    matrix: list[list[float]]
    learner: Learner


type Callback = Callable[[Event], object]


def as_function(kind: str, given: Any) -> Callable[..., Any]:
    """`given` if it can be called, or the function that the text `module:name` stands for."""
    try:
        found = pkgutil.resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the {kind} {given!r}: {error}") from error
    require(callable(found), f"a {kind} must be a function or module:function, not {given!r}")
    return found


class BackboneFactory:
    """Builds the user's module anew for each run, so that the seed fixes its initial weights.

    Attributes:
        name: What results call it.
        digest: It changes with the code of the function and with the layers that it builds.
    """

    def __init__(self, given: Any) -> None:
        require(
            not isinstance(given, nn.Module),
            "each run builds its own backbone, so give a function that returns the module, such "
            f"as lambda features: {type(given).__name__}(features, ...)",
        )
        function = self._function = as_function("backbone", given)
        sample = self.build(features=8, seed=0)
        layers = re.sub(r"0x[0-9a-f]+", "", repr(sample))
        kinds = dict.fromkeys(type(module) for module in sample.modules())
        own = [kind for kind in kinds if not kind.__module__.startswith(("torch", "cgl_ext"))]
        self.digest = _digest("".join([layers, *(_source(code) for code in (function, *own))]))
        name = getattr(function, "__qualname__", "<")
        self.name = f"{function.__module__}:{name}"
        if "<" in name:  # A lambda, a local function or a partial has no name that tells it apart.
            self.name = f"{type(sample).__name__}-{self.digest[:6]}"

    def build(self, features: int, seed: int) -> nn.Module:
        """Call the function, with the number of features if it needs an argument."""
        try:
            inspect.signature(self._function).bind()
            arguments = []
        except TypeError:
            arguments = [features]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module = self._function(*arguments)
        require(
            isinstance(module, nn.Module),
            f"the backbone's function must return a torch.nn.Module, not {type(module).__name__}",
        )
        return module

    def __str__(self) -> str:
        return self.name


def strategy_digest(strategy: str) -> str | None:
    """A digest of a user's strategy, so that results of its earlier code are not reused."""
    module, colon, name = strategy.partition("+")[0].partition(":")
    if not colon:
        return None
    owner = sys.modules[module]
    # A script also holds the experiment itself, which may change freely.
    source = _source(getattr(owner, name) if module == "__main__" else owner)
    return _digest(source) if source else None


def _source(code: Any) -> str:
    if getattr(code, "__name__", "") == "<lambda>":  # Its source is the whole line that holds it.
        return ""
    try:
        return inspect.getsource(code)
    except OSError, TypeError:
        return ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
