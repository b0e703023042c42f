"""From a name, a path or an object to a `Dataset`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from cgl_ext._errors import require, unknown
from cgl_ext.data.arrays import read_npy
from cgl_ext.data.catalog import CATALOG, OGB_FILES, REDDIT_FILES
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.download import fetch
from cgl_ext.data.errors import reading
from cgl_ext.data.generator import generate
from cgl_ext.data.npz import read_npz, read_reddit
from cgl_ext.data.objects import from_object
from cgl_ext.data.ogb_raw import read_ogb
from cgl_ext.data.options import FileOptions, PathLike


def load_dataset(
    source: Any = None,
    root: PathLike | None = None,
    *,
    time: PathLike | None = None,
    options: FileOptions | None = None,
) -> Dataset:
    """Load a data set.

    Args:
        source: A name from the catalogue or of an entry of `root`; the path of a file or folder;
            a `Dataset`; a PyG `Data`; an ogb data set; or None or "generated" for `generate()`.
        root: Where to look for names before downloading; by default `CGL_DATA_ROOT`. Nothing is
            written there.
        time: A `.npy` file with each node's time. By default `NAME_node_year.npy` is taken, if it
            lies beside the data or in `root`.
        options: Column names and spellings, for a folder of your own tables.
    """
    root = root or os.environ.get("CGL_DATA_ROOT")
    folders = [Path(root).expanduser()] if root else []
    if source is None or (isinstance(source, str) and source == "generated"):
        dataset = generate()
    elif isinstance(source, str | os.PathLike):
        path, name = _locate(source, folders[0] if folders else None)
        dataset = _read(path, options)
        dataset = replace(dataset, name=name, benchmark=True) if name else dataset
        if time is None and dataset.time is None:
            beside = (*path.resolve().parents[:2], *folders)
            years = (folder / f"{dataset.name}_node_year.npy" for folder in beside)
            time = next(filter(Path.is_file, years), None)
    else:
        dataset = source if isinstance(source, Dataset) else from_object(source)
    if time is None:
        return dataset
    times: Any = read_npy(Path(time).expanduser())
    with reading(Path(time)):
        return replace(dataset, time=times)


def _locate(source: PathLike, root: Path | None) -> tuple[Path, str | None]:
    """The path to read, and the catalogue's name for it if it has one."""
    text = os.fspath(source)
    require(text != "", "the name of the data set is empty")
    path = Path(text).expanduser()
    is_word = isinstance(source, str) and os.sep not in text
    name = text.lower().replace("_", "-").replace("cora-full", "corafull")
    # A folder of results called "cora" must not hide the data set.
    if path.exists() and not (is_word and name in CATALOG and not _data_files(path)):
        return path, None
    require(is_word, f"{text}: there is no such file or folder")
    require(root is None or root.is_dir(), f"the data root {root} is not a folder")
    if name in CATALOG:
        return (root and _find(name, root)) or fetch(name, CATALOG[name]), name
    here = {
        entry.name.removesuffix(".npz"): entry
        for entry in (sorted(root.iterdir()) if root else ())
        if entry.is_dir() or entry.suffix == ".npz"
    }
    if text.removesuffix(".npz") not in here:
        raise unknown("data set", text, list(dict.fromkeys([*CATALOG, "generated", *here])))
    return here[text.removesuffix(".npz")], None


def _find(name: str, root: Path) -> Path | None:
    """The first file of a complete copy of a named data set under `root`."""
    first, *others = CATALOG[name].files
    endings = [file.removeprefix(f"ind.{name}") for file in others]  # DGL says ind.cora_v2.
    for pattern in (f"{name}/{first}", *CATALOG[name].elsewhere):
        for file in _search(root, pattern):
            if all(any(file.parent.glob(f"*{ending}")) for ending in endings):
                return file
    return None


def _search(root: Path, pattern: str) -> Iterator[Path]:
    """Matches in any letter case, in `root` or one folder down (PyG's `data/Planetoid/Cora`)."""
    for full_pattern in (pattern, f"*/{pattern}"):
        paths = [root]
        for part in full_pattern.split("/"):
            paths = [
                entry
                for folder in paths
                if os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()
                for entry in sorted(folder.iterdir())
                if fnmatchcase(entry.name.lower(), part)
            ]
        yield from paths


def _data_files(folder: Path) -> list[Path]:
    """The file that marks each published data set in `folder` or in its `raw` folder."""
    for pattern in ("ind.*.allx", OGB_FILES[0], REDDIT_FILES[0]):
        if found := sorted([*folder.glob(pattern), *folder.glob(f"raw/{pattern}")]):
            return found
    return []


def _read(path: Path, options: FileOptions | None) -> Dataset:
    if path.is_dir():
        found = _data_files(path)
        if not found:
            from cgl_ext.data.batch.as_dataset import read_folder

            return read_folder(path, options)
        require(
            len(found) == 1,
            f"{path} holds several data sets; give one of {', '.join(map(str, found))}",
        )
        path = found[0]
    if path.suffix == ".allx":
        from cgl_ext.data.planetoid import read_planetoid

        return read_planetoid(path)
    if path.name == OGB_FILES[0]:
        return read_ogb(path.parent)
    if path.name in REDDIT_FILES:
        return read_reddit(path.parent)
    require(
        path.suffix.lower() == ".npz",
        f"{path} is not a data set; give a .npz file, or the folder that holds the files",
    )
    return read_npz(path)
