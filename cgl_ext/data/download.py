"""Downloads into the cache. A file has its final name only once it is whole."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath

from cgl_ext._errors import InputError
from cgl_ext._files import sync
from cgl_ext.data.cache import cache_folder
from cgl_ext.data.catalog import Entry
from cgl_ext.data.errors import reading


def fetch(name: str, entry: Entry) -> Path:
    """Return the data set's first file in the cache, downloading the set unless it is there.

    The files are checked in a staging folder and then renamed. Another process that wants them
    meanwhile waits for the lock, and then finds them there.
    """
    from filelock import FileLock

    folder = cache_folder() / name
    if not _holds(folder, entry):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{name}.lock")):
            if not _holds(folder, entry):
                _download_set(name, entry, folder)
    return folder / entry.files[0]


def _holds(folder: Path, entry: Entry) -> bool:
    return all((folder / file).is_file() for file in entry.files)


def _download_set(name: str, entry: Entry, folder: Path) -> None:
    staging = folder.with_name(f".{name}.partial")
    shutil.rmtree(staging, ignore_errors=True)  # left by a process that was killed
    staging.mkdir()
    try:
        if entry.url.endswith(".zip"):
            _download(entry.url, staging / "download.zip", None)
            _extract(staging / "download.zip", entry.files)
        else:
            for file in entry.files:
                _download(entry.url + file, staging / file, entry.sha256.get(file))
        folder.mkdir(exist_ok=True)
        for file in entry.files:
            sync(staging / file)
            (staging / file).replace(folder / file)
    except (OSError, ValueError) as error:
        raise OSError(
            f"could not download {name}: {error}. Try again, or fetch {', '.join(entry.files)} "
            f"from {entry.url} and put them in {folder}"
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _download(url: str, path: Path, sha256: str | None) -> None:
    import pooch
    import requests

    from cgl_ext.data.progress_bar import download_bar

    try:
        with download_bar(url.rpartition("/")[2]) as bar:
            pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 18)(url, path, None)
    except requests.ConnectionError:
        raise OSError("the server cannot be reached") from None
    except requests.exceptions.ChunkedEncodingError:
        raise OSError("the transfer was cut short") from None
    if sha256 is not None and pooch.file_hash(str(path)) != sha256:
        raise InputError(f"{path.name} does not have its recorded checksum")
    if path.suffix == ".npz" and not zipfile.is_zipfile(path):
        raise InputError(f"{path.name} is cut short or damaged")


def _extract(path: Path, files: tuple[str, ...]) -> None:
    """Unpack the wanted files beside the archive, whatever folders they lie in inside it."""
    with reading(Path(path.name)), zipfile.ZipFile(path) as archive:
        members = {PurePosixPath(member).name: member for member in archive.namelist()}
        for file in files:
            if file not in members:
                raise InputError(f"it is cut short, or holds no {file}")
            with archive.open(members[file]) as packed, path.with_name(file).open("wb") as out:
                shutil.copyfileobj(packed, out)
