"""What a data set may say about its own protocol: a split, tasks, and times."""

import re
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cgl_ext._errors import InputError, require
from cgl_ext.features.validation import as_tensor

_PART_WORDS = (
    ("train", "training"),
    ("val", "valid", "validation", "dev"),
    ("test", "testing"),
    ("", "none", "nan", "<na>", "unused"),
)


class Masks(NamedTuple):
    """The nodes in each part of one or more splits, as bool `[splits, nodes]`."""

    train: Tensor
    val: Tensor
    test: Tensor


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts "class 2" before "class 10"."""
    pieces = re.split(r"(\d+)", text)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], text


def one_each(values: Any, count: int, what: str, owner: str = "node") -> np.ndarray:
    """`values` as a vector with a number for each of `count` nodes or edges."""
    tensor = as_tensor(what, values).cpu()
    require(
        tensor.shape in ((count,), (count, 1)),
        f"{what} have shape {list(tensor.shape)}; expected one for each of {count:,} {owner}s",
    )
    return (tensor.double() if tensor.is_floating_point() else tensor).reshape(count).numpy()


def as_times(time: Any, count: int, owner: str) -> Tensor:
    """A time for each node or edge, int64 or float64. Dates become microseconds since 1970."""
    if not isinstance(time, Tensor) and (dates := np.asarray(time)).dtype.kind == "M":
        time = (dates - np.datetime64(0, "us")) / np.timedelta64(1, "us")
    times = one_each(time, count, "the times", owner)
    if not (known := np.isfinite(times)).all():
        raise InputError(f"{owner} {known.argmin()} has no time; every {owner} needs one")
    return torch.from_numpy(times.astype(np.float64 if times.dtype.kind == "f" else np.int64))


def as_tasks(task: Any, nodes: int) -> Tensor:
    """Each node's task, counted from 0 in the natural order of the values, or -1 for none."""
    if _is_text(task):
        texts, inverse = np.unique(_texts(task), return_inverse=True)
        task = np.array(_numbers_in_order(texts.tolist()))[inverse]
    given = one_each(task, nodes, "the tasks")
    has_task = given >= 0
    ranks = np.full(nodes, -1)
    ranks[has_task] = np.unique(given[has_task], return_inverse=True)[1]
    return torch.from_numpy(ranks)


def _numbers_in_order(texts: list[str]) -> list[float]:
    """The numbers that the texts spell or else their ranks, with NaN for an empty text."""
    texts = ["nan" if text.lower() in ("", "none", "<na>") else text for text in texts]
    try:
        return [float(text) for text in texts]
    except ValueError:
        rank = {text: at for at, text in enumerate(sorted(texts, key=natural_order))}
        return [np.nan if text == "nan" else rank[text] for text in texts]


def as_masks(split: Any, nodes: int) -> Masks:
    """A split from three masks, of which the last two may be None, or from a word for each node."""
    if not (isinstance(split, tuple | list) and len(split) == 3 and np.ndim(split[0]) > 0):
        split = _masks_of_words(np.strings.lower(_texts(split)))
    parts = [_mask(mask, nodes, part) for mask, part in zip(split, Masks._fields, strict=True)]
    # Some publishers give many training masks and one test mask.
    counts = sorted({len(part) for part in parts} - {1})
    require(len(counts) <= 1, f"the masks hold different numbers of splits: {counts}")
    masks = Masks(*(part.contiguous() for part in torch.broadcast_tensors(*parts)))
    for _, node in (torch.stack(masks).sum(0) > 1).nonzero()[:1].tolist():
        raise InputError(f"node {node} is in more than one of the train, val and test masks")
    return masks


def masks_of_nodes(nodes: int, *parts: np.ndarray) -> Masks:
    """One split, from the numbers of its training, validation and test nodes."""
    for part in parts:
        require(
            bool(((part >= 0) & (part < nodes)).all()), "the split names a node that does not exist"
        )
    return as_masks([np.bincount(part.ravel(), minlength=nodes) > 0 for part in parts], nodes)


def _masks_of_words(words: np.ndarray) -> list[np.ndarray]:
    *masks, unused = (np.isin(words, spellings) for spellings in _PART_WORDS)
    for word in words[~np.any([*masks, unused], axis=0)][:1]:
        raise InputError(f'the split says "{word}"; it may say train, val, test or nothing')
    return masks


def _mask(mask: Any, nodes: int, part: str) -> Tensor:
    given = as_tensor(f"the {part} mask", np.zeros(nodes, bool) if mask is None else mask).cpu()
    # PyG keeps several splits in columns, and .npz files keep them in rows.
    rows = given.T if given.dim() == 2 and given.shape[1] != nodes else torch.atleast_2d(given)
    require(
        rows.shape[1:] == (nodes,) and len(rows) > 0 and bool((rows == rows.bool()).all()),
        f"the {part} mask must hold true or false for each of {nodes:,} nodes; "
        f"it is {given.dtype} of shape {list(given.shape)}",
    )
    return rows.bool()


def _is_text(values: Any) -> bool:
    return not isinstance(values, Tensor) and np.asarray(values).dtype.kind in "OSUT"


def _texts(values: Any) -> np.ndarray:
    return np.strings.strip(np.asarray(values).astype(object).astype(str))
