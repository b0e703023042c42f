"""The bytes of one file of a state, for reading later."""

import os
import weakref
from pathlib import Path
from typing import Any


class Content:
    """Bytes in memory, or a file that stays open.

    An open file can be read after a writer has removed it. It is never mapped, because the system
    kills a process whose mapped file is cut short. Callers check what they read against checksums.
    """

    def __init__(self, source: bytes | Path) -> None:
        self._source = source if isinstance(source, bytes) else os.open(source, os.O_RDONLY)
        if isinstance(self._source, int):
            weakref.finalize(self, os.close, self._source)

    def read(self, start: int, size: int) -> bytes:
        """At most `size` bytes from `start` on."""
        if isinstance(self._source, bytes):
            return self._source[start : start + size]
        return os.pread(self._source, size, start)

    def whole(self) -> bytes:
        if isinstance(self._source, bytes):
            return self._source
        parts: list[bytes] = []
        while part := self.read(sum(map(len, parts)), os.fstat(self._source).st_size):
            parts.append(part)  # One read stops at 2 GB.
        return b"".join(parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Content, (self.whole(),)
