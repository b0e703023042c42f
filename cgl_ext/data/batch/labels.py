"""Labels: which texts mean "unknown", which are one class, and which cannot be labels at all."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from cgl_ext.data.batch.cells import TEXT, Where, distinct, quoted, respelled
from cgl_ext.data.batch.header import USUAL_NAMES, Layout, is_named, names_for
from cgl_ext.data.batch.known import Context, first_conflict
from cgl_ext.data.batch.opening import open_sheet
from cgl_ext.data.batch.sheet import Sheet, joined_where
from cgl_ext.data.batch.sources import Sources, each
from cgl_ext.data.errors import FileError

# What programs write for a missing value, and what may be a class too, as NA is North America.
_MISSING = ("\\N", "NULL", "null", "NaN", "nan", "#N/A", "<NA>", "NaT")
_DOUBTFUL = re.compile(
    r"n/?a|n\.a\.|none|null|nan|nil|unknown|undefined|missing|unlabell?ed|\?+|[-–—]+|\.|-1"
    r"|#(div/0!|value!|ref!|name\?|num!|null!)",
    re.IGNORECASE,
)
_FEWEST_NAMES = 12

type Given = tuple[Sheet, int, np.ndarray]  # a table, its column of labels, and each row's node


@dataclass(frozen=True, eq=False)
class Labels:
    """Nodes with their labels.

    Attributes:
        nodes: The nodes' int64 positions, each once.
        names: Their classes' names, an object array of strings.
        where: Gives the file and line of `names[i]`.
        notes: What the user should be told.
    """

    nodes: np.ndarray
    names: np.ndarray
    where: Where
    notes: list[str] = field(default_factory=list)


def label_tables(sources: Sources, context: Context) -> list[Given]:
    """Open tables of ids and labels."""
    options = context.options
    layout = Layout(
        "labels",
        {
            "id": (*names_for("id", options), *USUAL_NAMES["id"]),
            "label": (*names_for("label", options), "label"),
        },
        lambda cells: len(cells) == 2 and bool(context.known.has(cells[:1])[0]),
    )
    sheets = [open_sheet(source, layout, context) for source in each(sources, "labels")]
    return [(sheet, sheet.roles["label"], context.positions(sheet)) for sheet in sheets]


def merge_labels(given: Sequence[Given], context: Context, *, withdraws: bool = False) -> Labels:
    """Each labelled node once. An unknown label is dropped, or becomes "" if it `withdraws` one."""
    classes = _Classes(context)
    codes = np.concatenate([np.empty(0, np.int32), *(classes.codes(*one[:2]) for one in given)])
    nodes = np.concatenate([np.empty(0, np.int64), *(positions for *_, positions in given)])
    where = joined_where([sheet for sheet, *_ in given])
    names = np.array([*classes.names, ""], object)
    rows = np.flatnonzero(codes >= 0)
    if not (nodes[1:] > nodes[:-1]).all():
        kept, conflict = first_conflict(nodes[rows], codes[rows])
        if conflict:
            earlier, row = rows[list(conflict)]
            raise FileError(
                f"{where(row)}: the label {quoted(names[codes[row]])} differs from "
                f"{quoted(names[codes[earlier]])}, which the same node has at {where(earlier)}"
            )
        rows = rows[kept]
    if withdraws:
        empty = np.flatnonzero(~np.isin(nodes, nodes[rows]))
        rows = np.union1d(rows, empty[np.unique(nodes[empty], return_index=True)[1]])
    known = context.known.classes
    context.notes += [
        f"the labels {pair} are two classes"
        for pair in lookalikes(known, classes.names[len(known) :])
    ]
    return Labels(
        nodes[rows], names.take(codes[rows]), lambda at: where(int(rows[at])), context.notes
    )


class _Classes:
    """The known classes, followed by the new ones as they come."""

    def __init__(self, context: Context) -> None:
        self._context, self.names = context, list(context.known.classes)
        self._exact = {name: code for code, name in enumerate(self.names)}
        # Of two known spellings of one class, a third spelling joins the first.
        self._by_key = {key: code for code, key in reversed([*enumerate(_keys(self.names))])}

    def codes(self, sheet: Sheet, column: int) -> np.ndarray:
        """Each row's class, or -1 where the label is unknown."""
        rows, found = distinct(sheet.columns[column])
        texts, options = found.to_pylist(), self._context.options
        missing, certain = {*_keys(options.missing_labels)}, {*_keys(options.class_labels)}
        codes, before = np.full(len(texts) + 1, -1, np.int32), len(self.names)
        for at, (text, key) in enumerate(zip(texts, _keys(texts), strict=True)):
            code = self._exact.get(text, self._by_key.get(key))
            is_new = code is None and key not in certain
            if key in missing or (is_new and text in _MISSING):
                continue
            if is_new and (doubt := _doubt(key, sheet)):
                raise FileError(f"{sheet.where(int((rows == at).argmax()))}: {doubt}")
            if code is None:
                code = self._by_key[key] = len(self.names)
                self.names.append(key if key.lstrip("-").isdecimal() else text)
            codes[at] = code
        codes = codes.take(rows)
        self._refuse_names(
            sheet, column, len(self.names) - before, int(np.count_nonzero(codes >= 0))
        )
        return codes

    def _refuse_names(self, sheet: Sheet, column: int, classes: int, labels: int) -> None:
        """One label a class can be learned from, unless most nodes have a class of their own."""
        name, nodes = sheet.names[column], self._context.known.num_nodes
        is_unique = classes >= _FEWEST_NAMES and classes > 0.9 * labels and labels > nodes / 2
        if is_unique and not is_named(name, self._context.options.keep):
            raise FileError(
                f"{sheet.name}: {'no' if classes == labels else 'hardly any'} label occurs twice "
                f"among the {labels:,} in the column {quoted(name)}, so these seem to be names; "
                f"give the column of classes with --label-column, or --ignore {quoted(name)}, "
                f"or --keep {quoted(name)} if they are classes"
            )


def _keys(texts: Sequence[str]) -> list[str]:
    """What all spellings of one class share: 1 and 1.0, True and TRUE, both forms of an accent."""
    plain = (normalize("NFC", text) for text in respelled(pa.array(texts, TEXT)).to_pylist())
    return [text.lower() if text.lower() in ("true", "false") else text for text in plain]


def _doubt(label: str, sheet: Sheet) -> str | None:
    if sheet.separator and re.search(r"[\r\n]", label):
        return f"the label {quoted(label)} spans several lines; is there a stray quote?"
    if _DOUBTFUL.fullmatch(label):
        return (
            f'the label {quoted(label)} may mean "unknown" or be a class; '
            f"give --missing-label {quoted(label)} or --class-label {quoted(label)}"
        )
    return None


def lookalikes(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """Each new name that may be another one spelled differently, beside that one."""

    def key(name: str) -> str:
        return re.sub(r"(?<=[.,]\d)0+$", "", normalize("NFKC", name).casefold()).rstrip(".")

    seen = {key(name): name for name in old}
    pairs = [(name, seen.setdefault(key(name), name)) for name in new]
    return [f"{quoted(b)} and {quoted(a)}" for a, b in pairs if a != b]
