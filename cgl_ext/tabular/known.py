"""What a learner holds, in the terms of the readers of tables, and back."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch

from cgl_ext.data.batch import FileOptions, Known, Schema, Values
from cgl_ext.features import Chunk
from cgl_ext.learner import Learner
from cgl_ext.learner.holdings import Holdings
from cgl_ext.learner.inputs import as_rows
from cgl_ext.state.names import Names

BUCKETS = 2**18  # hashed columns, among which two of a table's words seldom meet


def names_of(learner: Learner) -> Names:
    """The learner's `ids` by node number, `labels` by class number, and `features` by column.

    A removed node's id is None.
    """
    names = learner.held.all_names()
    return replace(names, ids=[*names.ids], labels=dict(names.labels))


def schema_in(names: Names, width: int | None) -> Schema | None:
    """The feature columns of a learner whose rows have `width` numbers; None without a node."""
    if names.schema is not None:
        return Schema.from_json(names.schema)
    if names.features is not None:
        return Schema.of_numbers(names.features)
    return None if width is None else Schema.of_width(width)


def known_to(learner: Learner, options: FileOptions | None) -> tuple[Names, Known, FileOptions]:
    """All the learner's names, the same for a reader, and `options` with those it remembers."""
    names = learner.held.all_names()
    schema = schema_in(names, learner.held.features.width if learner.num_nodes else None)
    known = Known.of(names.ids, schema, names.labels.values())
    return names, known, (options or FileOptions()).over(names.options)


def with_columns(names: Names, schema: Schema | None, options: FileOptions) -> Names:
    """`names` with what a batch has said about the columns."""
    names = replace(names, options=options.remembered())
    if schema is None or (not schema.named and schema == Schema.of_width(schema.numeric_width)):
        return names
    return replace(names, features=schema.names, schema=schema.to_json())


def rows_of(values: Values, schema: Schema, learner: Learner) -> Chunk:
    """The rows that the learner keeps for these values."""
    dtype = getattr(torch, learner.training.dtype)
    return as_rows(schema.matrix(values, BUCKETS), dtype, learner.device, raw=True)


def cells_of(values: Values) -> dict[str, list[str]]:
    """The texts that the learner keeps for these values."""
    return {name: values.text(name).fill_null("").to_pylist() for name in values.texts}


def values_at(held: Holdings, texts: dict[str, list[str]], nodes: np.ndarray) -> Values:
    """The inverse of `rows_of` and `cells_of` for some nodes, given the whole columns `texts`."""
    store, at = held.features, torch.tensor(nodes, device=held.features.device)
    if store.is_sparse:
        rows = store.sparse(at).to(torch.device("cpu"))
        parts = rows.values.numpy(), rows.columns.numpy(), rows.offsets.numpy()
        numbers = sp.csr_array(parts, shape=rows.shape)
    else:
        numbers = store.dense(at).cpu().numpy()
    if held.hashed:
        numbers = sp.csr_array(numbers)[:, : store.width - held.hashed].toarray()
    cells = {
        name: [column[node] or None for node in nodes.tolist()] for name, column in texts.items()
    }
    return Values(
        numbers, {name: pa.array(each, pa.large_string()) for name, each in cells.items()}
    )
