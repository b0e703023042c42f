"""What users give as a file, and its bytes: read once, so that a pipe loses nothing."""

import bz2
import codecs
import gzip
import lzma
import math
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

import charset_normalizer
import pandas as pd

from cgl_ext._errors import InputError, require
from cgl_ext._memory import check_fits
from cgl_ext.data.batch.cells import listed, quoted
from cgl_ext.data.batch.progress import progress
from cgl_ext.data.errors import FileError, reading
from cgl_ext.data.options import PathLike

type Source = PathLike | pd.DataFrame
type Sources = Source | Sequence[Source] | None

_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLANK = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\0\s]*")
_UNICODE = ("utf_8", "utf_16")
_MOST_CHAOS = 0.25  # charset-normalizer's measure of how garbled a text looks
_MEMORY_A_BYTE = 4  # the bytes, their cells, and the values made from those
_PIECE = 2**24


@dataclass(frozen=True)
class Content:
    """A file's unpacked bytes. `suffix` is the lower-case ending that tells their format."""

    name: str
    suffix: str
    data: bytes

    def utf8(self, encoding: str | None, notes: list[str]) -> bytes:
        """The text in UTF-8. It may be Unicode, or else in `encoding`, by default cp1252."""
        # Given more code pages to choose from, the library often takes a wrong one. Its own
        # ranking would also take cp1252 for some UTF-8 files, so Unicode comes first here.
        matches = charset_normalizer.from_bytes(
            self.data,
            cp_isolation=[*_UNICODE, codecs.lookup(encoding or "cp1252").name],
            threshold=math.inf,
            preemptive_behaviour=False,
        )
        match = min(matches, key=_rank, default=None)
        is_guess = match is not None and match.encoding not in _UNICODE and not encoding
        if match is None or (is_guess and match.chaos > _MOST_CHAOS) or _has_nuls(match):
            raise FileError(
                f"{self.name}: this is not text in UTF-8, UTF-16 or {encoding or 'cp1252'}; save "
                'it as "CSV UTF-8", or name its code page with --encoding, such as cp1251 or gbk'
            )
        if is_guess and (word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", str(match))):
            notes.append(
                f"{self.name}: read as cp1252; give --encoding if {quoted(word[0])} looks wrong"
            )
        text = self.data if match.encoding == "utf_8" else str(match).encode()
        return text.removeprefix(codecs.BOM_UTF8)


def _rank(match: charset_normalizer.CharsetMatch) -> tuple[bool, bool]:
    return _has_nuls(match), match.encoding not in _UNICODE


def _has_nuls(match: charset_normalizer.CharsetMatch) -> bool:
    """Whether a text starts as only a binary file, or UTF-16 read as UTF-8, does."""
    return match.raw[:16].decode(match.encoding, "ignore").count("\0") > 2


def each(sources: Sources, role: str) -> list[Any]:
    """One source or several as a list."""
    if sources is None:
        return []
    found = list(sources) if isinstance(sources, list | tuple) else [sources]
    for source in found:
        require(
            isinstance(source, str | os.PathLike | pd.DataFrame),
            f"{role} must be a path, a DataFrame or a list of those, not {type(source).__name__}",
        )
    return found


def short_names(*given: Any) -> list[str]:
    """What a state's history calls some sources: a file's name without its folder, or a type."""
    names = []
    for sources in (sources for sources in given if sources is not None):
        for source in sources if isinstance(sources, list | tuple) else [sources]:
            is_path = isinstance(source, str | os.PathLike)
            names.append(Path(source).name if is_path else type(source).__name__)
    return names


def suffix_of(source: Any) -> str:
    """The lower-case ending of a path; empty for anything else."""
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""


def read_content(source: PathLike) -> Content:
    """Read a file, a pipe, or standard input for "-". The name tells how it is packed."""
    path = Path("/dev/stdin" if os.fspath(source) == "-" else source).expanduser()
    with reading(path), _unpacked(path) as (file, inner), progress(f"Reading {path.name}"):
        size = path.stat().st_size
        check_fits(size * _MEMORY_A_BYTE, "reading it")
        # A plain file comes in the first piece. The size of any other shows only as it is read.
        pieces, size = [file.read(max(size, 1))], size
        while piece := file.read(_PIECE):
            pieces.append(piece)
            size += len(piece)
            check_fits(size * _MEMORY_A_BYTE, "reading it")
        data = b"".join(pieces)
        require(not _BLANK.fullmatch(data), "the file is empty")
    return Content(str(path), PurePath(inner).suffix.lower(), data)


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """The stream of unpacked bytes, and the name that they would have as a file."""
    suffix = path.suffix.lower()
    if suffix != ".zip":
        with _UNPACKERS.get(suffix, open)(path, "rb") as file:
            try:
                yield file, path.stem if suffix in _UNPACKERS else path.name
            except OSError as error:  # That is how bz2 reports damage.
                raise InputError(f"the file is cut short or damaged ({error})") from None
        return
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own to an archive.
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePath(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            held = listed([member.filename for member in members]) or "no file"
            raise InputError(f"the archive holds {held}; unpack it, and give the file itself")
        check_fits(members[0].file_size * _MEMORY_A_BYTE, "reading it")
        try:
            file = archive.open(members[0])
        except RuntimeError as error:  # It has a password, or a method that Python lacks.
            raise InputError(f"{error}; unpack it, and give the file itself") from None
        with file:
            yield file, members[0].filename
