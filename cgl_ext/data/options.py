"""How users describe their own files where the defaults do not fit."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from cgl_ext._errors import InputError, require
from cgl_ext._settings import check_fields

PathLike = str | os.PathLike[str]

_NAMES = ("id", "label", "time", "source", "target")
_LISTS = ("ignore", "keep", "categories", "missing_labels", "class_labels")
# A label that is given one meaning now loses the other, if it was remembered with it.
_OPPOSITE = {"missing_labels": "class_labels", "class_labels": "missing_labels"}


@dataclass(frozen=True)
class FileOptions:
    """Column names and spellings. A name left as None is looked for among the usual ones.

    Attributes:
        id: The column of node ids, in every file that has one.
        label: The column of labels.
        time: The column of times.
        source: The column with the node that an edge leaves.
        target: The column with the node that an edge enters.
        ignore: Columns that are not features.
        encoding: Of text files that are not Unicode, as Python names it; by default cp1252.
        decimal: The decimal mark, needed only where the numbers do not show it.
        drop_new_features: Leave out features that the first batch lacked, instead of refusing.
        keep: Columns to use although they would be left out or questioned.
        categories: Columns to read as categories, whatever their cells look like.
        missing_labels: Labels that mean "unknown".
        class_labels: Labels that are classes, although they could mean "unknown".
        date_order: Whether 01/02/2024 has its day or its month first, if the dates do not show it.
        sheet: The sheet to read of a workbook in which several would fit.
        skip_unknown_edges: Drop and count the edges with an end that is no node.
    """

    id: str | None = None
    label: str | None = None
    time: str | None = None
    source: str | None = None
    target: str | None = None
    ignore: tuple[str, ...] = ()
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    drop_new_features: bool = False
    keep: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    missing_labels: tuple[str, ...] = ()
    class_labels: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None
    skip_unknown_edges: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"unknown encoding {self.encoding!r}; try cp1250 or gbk") from None
        for label in self.missing_labels:
            require(label not in self.class_labels, f"{label!r} cannot be missing and a class too")

    def remembered(self) -> dict[str, Any]:
        """The options that hold for later batches too, in a form that JSON takes."""
        names = {key: getattr(self, key) for key in _NAMES}
        lists = {key: list(getattr(self, key)) for key in _LISTS}
        return {key: value for key, value in (names | lists).items() if value}

    def over(self, remembered: Mapping[str, Any]) -> FileOptions:
        """These options, completed by what `remembered()` gave for earlier batches."""
        merged: dict[str, Any] = {key: getattr(self, key) or remembered.get(key) for key in _NAMES}
        for key in _LISTS:
            revoked = getattr(self, _OPPOSITE[key]) if key in _OPPOSITE else ()
            earlier = [item for item in remembered.get(key, ()) if item not in revoked]
            merged[key] = tuple(dict.fromkeys([*earlier, *getattr(self, key)]))
        return replace(self, **merged)
