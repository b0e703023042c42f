"""How users describe their own files where the defaults do not fit."""

import os
from dataclasses import dataclass
from typing import Literal

from cgl_ext._errors import InputError
from cgl_ext._settings import check_fields

PathLike = str | os.PathLike[str]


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
        encoding: Of every text file, as Python names it.
        decimal: The decimal mark, needed only where the numbers do not show it.
        drop_new_features: Leave out features that the first batch lacked, instead of refusing.
    """

    id: str | None = None
    label: str | None = None
    time: str | None = None
    source: str | None = None
    target: str | None = None
    ignore: tuple[str, ...] = ()
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    drop_new_features: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"unknown encoding {self.encoding!r}; try cp1252 or utf-16") from None
