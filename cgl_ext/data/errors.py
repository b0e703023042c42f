"""One message, naming the file, for whatever is wrong with it."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path

from cgl_ext._errors import InputError


class FileError(InputError):
    """A fault in a file, with a message that already says where it is."""


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Put `path` before the message of any `InputError` or archive fault raised inside."""
    try:
        yield
    except FileError:
        raise
    except (FileNotFoundError, IsADirectoryError) as error:
        raise FileError(f"{error.filename or path}: there is no such file") from None
    except (EOFError, zlib.error, zipfile.BadZipFile, BadGzipFile, lzma.LZMAError) as error:
        raise FileError(f"{path}: the file is cut short or damaged ({error})") from None
    except InputError as error:
        raise FileError(f"{path}: {error}") from None


@contextmanager
def parsing(path: Path | str) -> Iterator[None]:
    """`reading` around a library's parser, whose `ValueError` also means that the file is bad."""
    with reading(path):
        try:
            yield
        except InputError:
            raise
        except ValueError as error:
            raise InputError(str(error).strip()) from None
