"""Checks of the settings that users give by name."""

import dataclasses
import typing
from functools import cache
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError

from cgl_ext._errors import InputError, require, unknown

_CONFIG = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)


def check_fields(settings: Any) -> None:
    """Check a dataclass's fields against their annotations, and store them as exactly those types.

    An int passes for a float, a list for a tuple, and a NumPy number for a Python one. Bounds are
    pydantic's, such as `NonNegativeFloat`.
    """
    kind: type = type(settings)
    for name, (hint, default, adapter) in _fields(kind).items():
        value = getattr(settings, name)
        if value is None and default is None:
            continue
        try:
            checked = adapter.validate_python([value])[0]
        except ValidationError as error:
            if typing.get_origin(hint) is Literal:
                raise unknown(name, value, typing.get_args(hint)) from None
            reason = error.errors()[0]["msg"].partition(", unable")[0]
            reason = reason.replace("Input should", "must").replace(
                "greater than or equal to", "at least"
            )
            raise InputError(f"{name} {reason}, got {value!r}") from None
        is_flag = isinstance(checked, bool)
        require(is_flag or not isinstance(value, bool), f"{name} must be a number, got {value!r}")
        object.__setattr__(settings, name, checked)


@cache
def _fields(kind: type) -> dict[str, tuple[Any, Any, TypeAdapter]]:
    """The annotation, the default and the validator of each setting."""
    hints = typing.get_type_hints(kind, include_extras=True)
    # Inside a list any annotation takes the configuration, which a bare dataclass would refuse.
    return {
        field.name: (hint, field.default, TypeAdapter(list[hint], config=_CONFIG))  # type: ignore[valid-type]
        for field in dataclasses.fields(kind)
        if field.init and (hint := hints[field.name])
    }
