"""The error for a user's mistake. Any other exception is a fault of ours, with its traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """An argument, a setting, a file or a saved state that cannot be used as it is."""


def require(ok: bool, message: str) -> None:
    """Raise `InputError(message)` unless `ok`."""
    if not ok:
        raise InputError(message)


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not among `choices`, suggesting the nearest."""
    names = [str(choice) for choice in choices]
    near = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {near[0]!r}? " if near else ""
    return InputError(f"unknown {kind} {name!r}: {hint}(choices: {', '.join(names) or 'none'})")
