"""Columns of node ids, and finding the ids of one column in another."""

import secrets
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._native import empty
from cgl_ext._spreadsheet import unescaped
from cgl_ext.data.batch.cells import TEXT, Cells, matching, respelled, text_bytes
from cgl_ext.features.validation import as_tensor

type Ids = Cells  # text; an empty cell stands for a removed node, and equals no id

_CPU = torch.device("cpu")


def joined(parts: Sequence[Ids]) -> Ids:
    """One column after the other."""
    parts = [part for part in parts if len(part)]
    return parts[0] if len(parts) == 1 else pa.concat_arrays([pa.array([], TEXT), *parts])


def find(asked: Ids, among: Ids) -> np.ndarray:
    """The first position in `among` of each of `asked`, or -1.

    This is `pyarrow.compute.index_in`, which takes several times as long as parsing the ids did.
    """
    if not len(asked) or not len(among):
        return np.full(len(asked), -1)
    table = empty([1 << (3 * len(among) // 2).bit_length()], dtype=torch.int64, device=_CPU)
    found = torch.empty(len(asked), dtype=torch.int64)
    # A new seed each time keeps anyone from choosing ids that collide.
    _C.find_texts(*_tensors(among), *_tensors(asked), secrets.randbits(62), table, found)
    return found.numpy()


def locate(asked: Ids, among: Ids) -> np.ndarray:
    """As `find`, but an id that is not there as typed may be respelled: 3.0 finds 3."""
    positions = find(asked, among)
    missed = np.flatnonzero(positions < 0)
    if len(missed) and len(among):
        positions[missed] = find(_plainly(asked.take(missed)), _plainly(among))
    return positions


def first_repeat(ids: Ids) -> tuple[int, int] | None:
    """The first row that repeats an id, after the row that had it before."""
    firsts = find(ids, ids)
    rows = np.flatnonzero(firsts != np.arange(len(ids)))
    return (int(firsts[rows[0]]), int(rows[0])) if len(rows) else None


def _tensors(ids: Ids) -> tuple[Tensor, Tensor]:
    starts, data = text_bytes(ids.fill_null("") if ids.null_count else ids)
    return as_tensor("starts", starts), as_tensor("bytes", data)


def _plainly(ids: Ids) -> Ids:
    """One spelling for ids that differ by zero decimals, an escape, or how an accent is stored."""
    ids = respelled(ids)
    data = text_bytes(ids)[1]
    if data.max(initial=0) < 128 and ord("'") not in data:
        return ids
    odd = matching(ids, r"^'|[^\x00-\x7f]")
    plain = [unicodedata.normalize("NFC", unescaped(text)) for text in ids.filter(odd).to_pylist()]
    return pc.replace_with_mask(ids, pa.array(odd), pa.array(plain, TEXT))
