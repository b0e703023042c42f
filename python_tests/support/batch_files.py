"""Small tables for the tests of `cgl_ext.data.batch`, written to the current folder."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from cgl_ext.data.batch import FileOptions, Known, read_batch

NODES = "id,label,age,income\n007,spam,31,1200.5\n7,,45,0.25\nNA,ham,18,-3\n"
EDGES = "source,target\n007,7\nNA,007\n"
X = [[31, 1200.5], [45, 0.25], [18, -3]]
EARLIER = Known.of(["a", "b"], ["income", "age"])


def write(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def read(known=None, options=None, reader=read_batch, **texts):
    """Read each text as the file ROLE.csv."""
    files = {role: write(f"{role}.csv", text) for role, text in texts.items()}
    return reader(**files, known=known, options=FileOptions(**options or {}))


def after(batch):
    """What is known after a first batch."""
    return Known.of(batch.ids, batch.schema, dict.fromkeys(batch.labels))


def table(start=0, **columns):
    """Nodes n0, n1, ... with the given columns, every cell in quotes."""
    rows = zip(*columns.values(), strict=True)
    cells = ([f"n{at}", *row] for at, row in enumerate(rows, start))
    return "".join(
        ",".join(f'"{cell}"' for cell in row) + "\n" for row in [["id", *columns], *cells]
    )


def numbers(values):
    matrix = values.numbers
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def assert_is_the_example(batch):
    assert batch.ids.tolist() == ["007", "7", "NA"]
    assert numbers(batch.values).tolist() == X
    assert batch.edge_index.tolist() == [[0, 2], [1, 0]]
    assert (batch.label_nodes.tolist(), batch.labels.tolist()) == ([0, 2], ["spam", "ham"])
