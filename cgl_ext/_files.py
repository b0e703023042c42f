"""Writing files so that a kill or a full disk leaves the old one or the new one, whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: str | os.PathLike[str], like: Path | None = None) -> Iterator[Path]:
    """Yield a temporary name, `.NAME.RANDOM.tmp`; what is written there then becomes `path`.

    It gets the permissions and the group of the file that it replaces, or else of the file `like`,
    so that what was private stays private.
    """
    path = Path(path)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    model = next((each.stat() for each in (path, like) if each and each.exists()), None)
    try:
        if model:
            temporary.touch(0o600)
        yield temporary
        if model:
            with suppress(PermissionError):
                os.chown(temporary, -1, model.st_gid)
            with suppress(PermissionError):  # Some file systems have no permissions to set.
                temporary.chmod(model.st_mode & 0o777)
        sync(temporary)
        temporary.replace(path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)
