"""Writes a report's files into a folder that may hold the user's own."""

import hashlib
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

from cgl_ext._files import replacing
from cgl_ext.experiment.reporting.results import read_json, write_json

_RECORD = ".cgl-report.json"


class ReportOutput:
    """Replaces only files that an earlier report wrote and that nobody has edited since.

    A hidden file in the folder keeps their digests.

    Attributes:
        files: What has been written.
        spared: The user's files whose names were wanted.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._record = folder, folder / _RECORD
        self._digests = read_json(self._record) if self._record.exists() else {}
        self.files: list[Path] = []
        self.spared: list[Path] = []

    def __enter__(self) -> ReportOutput:
        return self

    def __exit__(self, *_: object) -> None:
        write_json(self._record, self._digests)

    def write(self, stem: str, contents: Mapping[str, bytes]) -> str:
        """Write a file for each suffix, as `stem` or else `stem-2`, `stem-3`...; returns which."""
        for number in itertools.count(1):
            name = stem if number == 1 else f"{stem}-{number}"
            paths = {self._folder / f"{name}.{suffix}": contents[suffix] for suffix in contents}
            theirs = [path for path in paths if not self._may_replace(path)]
            self.spared += theirs
            if not theirs and not paths.keys() & self.files:
                break
        for path, content in paths.items():
            with replacing(path) as temporary:
                temporary.write_bytes(content)
            self._digests[path.name] = hashlib.sha256(content).hexdigest()
            self.files.append(path)
        return name

    def _may_replace(self, path: Path) -> bool:
        if not os.path.lexists(path):
            return True
        if path.name not in self._digests or path.is_symlink() or not path.is_file():
            return False
        return self._digests[path.name] == hashlib.sha256(path.read_bytes()).hexdigest()
