"""Checks of the settings that users give by name."""

import dataclasses
import math
import numbers
import types
import typing
from typing import Any, Literal

from cgl_ext._errors import require, unknown


def check_fields(settings: Any) -> None:
    """Check a dataclass's fields against their annotations, and store them as exactly those types.

    An int passes for a float, a list for a tuple, and a NumPy number for a Python one.
    """
    hints = typing.get_type_hints(type(settings))
    for field in dataclasses.fields(settings):
        if field.init:
            value = _convert(field.name, getattr(settings, field.name), hints[field.name])
            object.__setattr__(settings, field.name, value)


def _convert(name: str, value: Any, hint: Any) -> Any:
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        errors = []
        for option in options:
            try:
                return _convert(name, value, option)
            except ValueError as error:
                errors.append(error)
        raise errors[0]
    if origin is Literal:
        if value not in options:
            raise unknown(name, value, options)
        return value
    if origin is tuple:
        require(isinstance(value, tuple | list), f"{name} must be a list, got {value!r}")
        return tuple(_convert(name, item, options[0]) for item in value)
    if hint in (int, float):
        kind = "a whole number" if hint is int else "a finite number"
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        ok = number and math.isfinite(value) and (hint is float or value == int(value))
        require(ok, f"{name} must be {kind}, got {value!r}")
        return hint(value)
    if hint in (bool, str, types.NoneType):
        kind = {bool: "true or false", str: "text", types.NoneType: "none"}[hint]
        require(isinstance(value, hint), f"{name} must be {kind}, got {value!r}")
    return value
