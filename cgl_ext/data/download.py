"""Downloads into the cache. A file has its final name only once it is whole."""

import shutil
import sys
import zipfile
from pathlib import Path

from cgl_ext._errors import require
from cgl_ext._files import sync
from cgl_ext.data.cache import cache_folder
from cgl_ext.data.catalog import OGB_SPLIT, Entry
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
    shutil.rmtree(staging, ignore_errors=True)  # A killed process may have left it.
    staging.mkdir()
    try:
        archive = entry.url.endswith(".zip")
        for url in [entry.url] if archive else [entry.url + file for file in entry.files]:
            _retrieve(url, staging, entry)
        # An archive may keep its files in folders of its own.
        found = {path.name: path for path in staging.rglob("*")}
        for file in entry.files:
            require(file in found, f"the download is cut short, or holds no {file}")
        folder.mkdir(exist_ok=True)
        for file in (*(found.keys() & OGB_SPLIT), *entry.files):
            sync(found[file])
            found[file].replace(folder / file)
    except (OSError, ValueError) as error:
        raise OSError(
            f"could not download {name}: {error}. Try again, or fetch {', '.join(entry.files)} "
            f"from {entry.url} and put them in {folder}"
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _retrieve(url: str, folder: Path, entry: Entry) -> None:
    import pooch
    import requests

    file, logger = url.rpartition("/")[2], pooch.get_logger()
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 18)
    unzip = pooch.Unzip() if file.endswith(".zip") else None
    print(f"Downloading {url}", file=sys.stderr)
    level = logger.level
    logger.setLevel("WARNING")  # Its advice on checksums is meant for programmers.
    try:
        with reading(Path(file)):
            pooch.retrieve(url, entry.sha256.get(file), file, folder, unzip, downloader)
            if file.endswith(".npz"):
                zipfile.ZipFile(folder / file).close()
    except requests.ConnectionError:
        raise OSError("the server cannot be reached") from None
    except requests.exceptions.ChunkedEncodingError:
        raise OSError("the transfer was cut short") from None
    finally:
        logger.setLevel(level)
