"""Finding a feature that is the label under another name."""

import math
from typing import Any

import numpy as np
import pandas as pd

from cgl_ext.data.batch.cells import distinct, quoted
from cgl_ext.data.batch.header import is_named
from cgl_ext.data.batch.known import Context
from cgl_ext.data.batch.labels import Labels
from cgl_ext.data.batch.values import Values
from cgl_ext.data.errors import FileError

# A column is refused only if chance would explain it less than once in 2 ** this many batches.
_BITS, _BITS_BEYOND_DOUBT = 10, 40
_FIRST_LOOK = 200


def refuse_label_copies(name: str, values: Values, labels: Labels, context: Context) -> None:
    """Refuse a column of the batch's nodes that has one value for each class and no other."""
    schema, first = context.schema, context.known.num_nodes - len(values)
    own: Any = labels.nodes >= first
    if schema is None or values.is_sparse or not own.any():
        return
    own = slice(None) if own.all() else own
    rows, names = labels.nodes[own] - first, labels.names[own]
    some = slice(None, None, -(-len(rows) // _FIRST_LOOK))
    look = values.take(rows[some])
    numbers_fit = _follow(np.nan_to_num(look.numbers, nan=np.inf), names[some])
    for column, start in zip(schema.columns, schema.starts, strict=False):
        if column.is_text and _follow(distinct(look.text(column.name))[0], names[some]):
            cells = distinct(values.text(column.name))[0]
        elif column.kind == "number" and numbers_fit[start]:
            cells = np.nan_to_num(values.numbers[:, start], nan=np.inf)
        else:
            continue
        if is_named(column.name, context.options.keep) or (cells == cells[0]).all():
            continue
        bits = _bits_of_coincidence(cells[rows], names) - math.log2(len(schema.columns))
        # A real feature that tells the classes apart has the same values on unlabelled nodes.
        looks_real = 2 * np.isin(np.delete(cells, rows), cells[rows]).sum() > len(cells) - len(rows)
        if bits >= (_BITS_BEYOND_DOUBT if first or looks_real else _BITS):
            said = quoted(column.name)
            raise FileError(
                f"{name}: the column {said} is a copy of the label, with one value for each "
                f"class; leave it out with --ignore {said}, or give --keep {said} if it is known "
                "before the label is"
            )


def _follow(cells: np.ndarray, names: np.ndarray) -> np.ndarray:
    """For each column, whether the rows of one class all have one value."""
    _, firsts, classes = np.unique(names, return_index=True, return_inverse=True)
    return np.asarray((cells == cells[firsts[classes]]).all(0))


def _bits_of_coincidence(cells: np.ndarray, names: np.ndarray) -> float:
    """If values and classes match one to one, log2 of the odds against that by chance; else 0."""
    classes = pd.factorize(names)[0]
    if (pd.factorize(cells)[0] != classes).any():
        return 0.0
    sizes = np.bincount(classes)
    # Of all ways to deal the values to the rows, those fit that swap only classes of one size.
    fitting = sum(math.lgamma(count + 1) for count in (*sizes, *np.bincount(sizes)))
    return (math.lgamma(len(classes) + 1) - fitting) / math.log(2)
