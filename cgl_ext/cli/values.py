"""Settings as they are typed, and the TOML file of a sweep."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cgl_ext._errors import InputError, require, unknown

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_values(text: str, key: str = "") -> list[Any]:
    """Values separated by commas; brackets make one value of several, as in `[10,25],[5,5]`."""
    items = re.findall(r"\[[^][]*\]|[^,\s][^,]*", text)
    scalar = _class_name if key == "class_order" else _scalar
    return [
        parse_values(item[1:-1], key) if item[0] + item[-1] == "[]" else scalar(item)
        for item in items
    ]


def parse_value(text: str, key: str = "") -> Any:
    """One value, which is a list if it has commas."""
    values = parse_values(text, key)
    return values[0] if len(values) == 1 else values


def _class_name(text: str) -> int | str:
    """A name keeps its spelling, even one like 01 or None."""
    return int(text) if re.fullmatch(r"(0|[1-9][0-9]*)\s*", text) else text.strip()


def _scalar(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _WORDS.get(text.strip().lower(), text.strip())


def parse_pairs(pairs: Iterable[str], option: str, parse: Callable[..., Any]) -> dict[str, Any]:
    """The `KEY=VALUE` arguments of `option`; the last of a key counts."""
    parsed = {}
    for pair in pairs:
        key, _, text = pair.partition("=")
        require(bool(key.strip() and text.strip()), f"{option} takes KEY=VALUE, not {pair!r}")
        parsed[key.strip()] = parse(text, key.strip())
    return parsed


_TEXTS = (str, list)
_FILE_KEYS: dict[str, tuple[type, ...]] = {
    **{"data": _TEXTS, "strategies": _TEXTS, "scenario": _TEXTS, "edges": _TEXTS},
    **{"preset": (str,), "device": (str,), "ray": (str,), "out": (str,), "data_root": (str,)},
    **{"seeds": (int, list), "epochs": (int,), "jobs": (int,), "threads": (int,)},
    **{"settings": (dict,), "grid": (dict,), "callbacks": _TEXTS},
}


def read_sweep_file(path: Path) -> dict[str, Any]:
    """The keyword arguments of `sweep` that a TOML file gives."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for key, value in content.items():
            if key not in _FILE_KEYS:
                raise unknown("key", key, list(_FILE_KEYS))
            items = value if isinstance(value, list) else []
            kinds = _FILE_KEYS[key]
            require(
                type(value) in kinds and all(type(item) is kinds[0] for item in items),
                f"{key} must be {' or '.join(kind.__name__ for kind in kinds)}, not {value!r}",
            )
    except (InputError, tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from None
    if isinstance(content.get("data"), str):
        content["data"] = [content["data"]]
    return {key: dict(_flat(v)) if isinstance(v, dict) else v for key, v in content.items()}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `ergnn.budget` as a table within a table, and has no word for None."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, [None if item == "none" else item for item in value]
        else:
            yield prefix + key, None if value == "none" else value
