"""A state's folder: files that never change, named by their content, and a manifest of them.

A save adds files, renames the new manifest over the old, and only then removes files. So the
folder is whole at every moment, and a reader needs no lock.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cgl_ext._errors import InputError, require
from cgl_ext._files import replacing, sync
from cgl_ext.state.content import Content
from cgl_ext.state.tree import tree_bytes, tree_of

FORMAT = 2
MANIFEST = "state.json"
_KIND = "cgl_ext state"
_LOCK = ".cgl.lock"
_FIRST_SAVE = ".cgl.first"  # tells a first save's leftovers from a state that lost its manifest
_JSON_PARTS = ("ids", "texts", "columns")
_DATA = r"(model|edges|features|texts|labels|removed|ids|columns)-[0-9a-f]{20}\.(safetensors|json)"
_TEMPORARY = rf"\.({_DATA}|{re.escape(MANIFEST)})\.[0-9a-f]{{8}}\.tmp"

Manifest = dict[str, Any]
Record = dict[str, Any]  # a file's name, bytes and sha256


class DamagedError(InputError):
    """A state whose files are not as they were saved."""


def damaged(path: Path, reason: str) -> DamagedError:
    """The error for the state at `path`."""
    return DamagedError(f"the state in {path} is damaged: {reason}; restore a backup")


class Folder:
    """The state at `path`, which need not exist yet."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        require(not self.path.is_file(), f"{path} is a file, but a state is a folder")
        self._lock = FileLock(self.path / _LOCK, blocking=False)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @staticmethod
    def at(path: str | os.PathLike[str]) -> Folder:
        """`path` itself if it is a `Folder`, whose lock the caller may hold."""
        return path if isinstance(path, Folder) else Folder(path)

    def manifest(self) -> Manifest | None:
        """The checked manifest; None if no state has been saved here."""
        path = self.path / MANIFEST
        if not path.exists():
            lost = self._names(_DATA) and not (self.path / _FIRST_SAVE).exists()
            if not path.exists():  # still: a first save may have ended meanwhile
                if lost:
                    raise damaged(self.path, f"{MANIFEST} is missing")
                return None
        try:
            manifest = json.loads(path.read_bytes())
        except ValueError:
            manifest = None
        if not isinstance(manifest, dict) or manifest.get("kind") != _KIND:
            if self._names(_DATA):
                raise damaged(self.path, f"{MANIFEST} cannot be read")
            raise InputError(f"{path} is not a state of cgl_ext; choose another folder")
        version = manifest.get("format")
        require(
            not (isinstance(version, int) and version > FORMAT),
            f"the state in {self.path} has format {version}, newer than this release's {FORMAT}; "
            "upgrade cgl_ext",
        )
        if manifest.get("checksum") != _checksum(manifest):
            raise damaged(self.path, f"{MANIFEST} does not match its checksum")
        if type(version) is not int or version < 1:
            raise damaged(self.path, f"{MANIFEST} has format {version!r}, which no release wrote")
        return manifest

    def read(self, fetch: Callable[[Record], Any]) -> tuple[Manifest, dict[str, list[Any]]]:
        """The manifest and, by part, `fetch` of each of its files: all from the same save."""
        fetched: dict[str, Any] = {}
        while True:
            manifest = self.manifest()
            if manifest is None:
                raise InputError(f"there is no state in {self.path}")
            try:
                for record in _records(manifest):
                    if not re.fullmatch(_DATA, record["name"]):
                        raise damaged(self.path, f"{MANIFEST} lists {record['name']!r}")
                    if record["name"] not in fetched:
                        fetched[record["name"]] = fetch(record)
            except DamagedError, FileNotFoundError:
                if self.manifest() == manifest:
                    raise
                continue  # a writer has moved on; most of its files are the same
            parts = manifest["files"].items()
            return manifest, {part: [fetched[r["name"]] for r in files] for part, files in parts}

    def has(self, record: Record) -> bool:
        """Whether a file is there, with its size."""
        path = self.path / record["name"]
        return path.is_file() and path.stat().st_size == record["bytes"]

    def open(self, record: Record) -> Content:
        """A file, of which only the size is checked."""
        name = record["name"]
        try:
            size = (self.path / name).stat().st_size
            if size == record["bytes"]:
                return Content(self.path / name)
        except FileNotFoundError:
            raise damaged(self.path, f"{name} is missing") from None
        raise damaged(self.path, f"{name} has {size:,} bytes instead of {record['bytes']:,}")

    def checked(self, record: Record, content: Content | None = None) -> bytes:
        """A file's bytes, which match its checksum. `content` is the file if it is open already."""
        data = (content or self.open(record)).whole()
        if hashlib.sha256(data).hexdigest() != record["sha256"]:
            raise damaged(self.path, f"{record['name']} does not match its checksum")
        return data

    def get(self, record: Record) -> Any:
        """What was given to `put`."""
        data = self.checked(record)
        try:
            return json.loads(data) if record["name"].endswith(".json") else tree_of(data)
        except ValueError as error:
            raise damaged(self.path, f"{record['name']} cannot be read") from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The system releases the lock if this process dies."""
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"another process is writing to the state in {self.path}; "
                "try again when it has finished"
            ) from None
        try:
            self._tidy()  # A killed writer may have left files with what it had removed.
            yield
        finally:
            self._lock.release()

    @contextmanager
    def writing(self) -> Iterator[Manifest | None]:
        """Allow `put` and `commit`, and yield the present manifest."""
        self.manifest()  # leaves not even a lock in a folder that is refused
        self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            present = self.manifest()
            try:
                if present is None:
                    (self.path / _FIRST_SAVE).touch()
                    sync(self.path)
                    with suppress(PermissionError):
                        sync(self.path.parent)
                yield present
                self._tidy()
            except OSError as error:
                raise OSError(f"cannot save to {self.path}: {error.strerror or error}") from error
            finally:
                with suppress(OSError):  # After a failure, the next save tidies too.
                    self._tidy()

    def put(self, part: str, content: Any) -> Record:
        """Add a file, unless it is there already."""
        as_json = part in _JSON_PARTS
        data = (
            json.dumps(content, separators=(",", ":")).encode() if as_json else tree_bytes(content)
        )
        digest = hashlib.sha256(data).hexdigest()
        name = f"{part}-{digest[:20]}.{'json' if as_json else 'safetensors'}"
        record = {"name": name, "bytes": len(data), "sha256": digest}
        try:
            self.checked(record)
        except DamagedError:
            with replacing(self.path / name, like=self.path / MANIFEST) as temporary:
                temporary.write_bytes(data)
        return record

    def commit(self, manifest: Manifest) -> None:
        """Make a `sealed` manifest the state."""
        with replacing(self.path / MANIFEST) as temporary:
            temporary.write_text(json.dumps(manifest, indent=1) + "\n")

    def _tidy(self) -> Manifest | None:
        """Remove those of our files that the manifest does not list, and return it."""
        manifest = self.manifest()
        listed = {record["name"] for record in _records(manifest)} if manifest else set()
        for name in [*(self._names(f"{_DATA}|{_TEMPORARY}") - listed), _FIRST_SAVE]:
            (self.path / name).unlink(missing_ok=True)
        return manifest

    def _names(self, pattern: str) -> set[str]:
        paths = self.path.iterdir() if self.path.is_dir() else ()
        return {path.name for path in paths if re.fullmatch(pattern, path.name)}


def is_state_file(path: Path) -> bool:
    """Whether `path` is one of some state's files, or would be taken for one."""
    path = path.resolve()
    named = path.name in (MANIFEST, _LOCK, _FIRST_SAVE) or re.fullmatch(_DATA, path.name)
    return bool(named) and (path.parent / MANIFEST).exists()


def sealed(content: dict[str, Any]) -> Manifest:
    """`content` with the format and a checksum, which also identifies this version of the state."""
    manifest = json.loads(json.dumps({"kind": _KIND, "format": FORMAT, **content}))
    return manifest | {"checksum": _checksum(manifest)}


def _checksum(manifest: Manifest) -> str:
    rest = {key: value for key, value in manifest.items() if key != "checksum"}
    text = json.dumps(rest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _records(manifest: Manifest) -> Iterator[Record]:
    return (record for files in manifest["files"].values() for record in files)
