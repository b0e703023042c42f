"""Finding out that someone is about to use a parameter."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn


def watch(parameters: Sequence[Tensor], on_use: Callable[[], None]) -> Callable[[], None]:
    """Call `on_use` once, just before anything reads, writes or differentiates one of the
    parameters. The function that is returned stops the watch without calling it.

    While they are watched, the parameters belong to a subclass to which torch reports every call.
    """
    # A class lives until the garbage collector finds it, so it must not keep anything else alive.
    watched, callbacks = list(parameters), [on_use]

    def stop() -> None:
        while watched:
            watched.pop().__class__ = nn.Parameter
        callbacks.clear()

    def report() -> None:
        (callback,) = callbacks
        stop()
        callback()

    class Watched(nn.Parameter):
        @classmethod
        def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            report()
            return func(*args, **(kwargs or {}))

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            report()
            return self.__deepcopy__(memo)

    for parameter in watched:
        parameter.__class__ = Watched
    return stop
