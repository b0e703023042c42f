"""A trial's state between two tasks, saved only as often as costs next to nothing."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cgl_ext._errors import InputError
from cgl_ext.state.tree import load_tree, save_tree
from cgl_ext.strategies.base import tensor_bytes

SHARE = 0.04  # Checkpoints take at most this share of a trial's time.

# The first save is judged by this cautious guess at a disk.
_LATENCY = 0.005
_BYTES_A_SECOND = 200e6


class Checkpoint:
    """The file at `path`, or nothing at all without one."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._start = time.perf_counter()
        self._spent = 0.0
        self._next_cost = _LATENCY

    def load(self) -> dict[str, Any] | None:
        """The saved state. A damaged one counts as none: the trial can always start again."""
        if self._path is None or not self._path.exists():
            return None
        try:
            return load_tree(self._path)
        except InputError:
            return None

    def save_if_cheap(self, state: Callable[[], dict[str, Any]]) -> None:
        """Save `state()` if all saves together then stay within `SHARE` of the time so far."""
        now = time.perf_counter()
        allowed = SHARE * (now - self._start) - self._spent
        if self._path is None or self._next_cost > allowed:
            return
        tree = state()
        if not self._path.exists():
            self._next_cost = _LATENCY + tensor_bytes(tree) / _BYTES_A_SECOND
        if self._next_cost <= allowed:
            save_tree(self._path, tree)
            self._next_cost = time.perf_counter() - now
        self._spent += time.perf_counter() - now
