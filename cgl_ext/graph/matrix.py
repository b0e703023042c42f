"""An adjacency matrix as the aggregation kernels take it."""

from typing import NamedTuple

from torch import Tensor


class Matrix(NamedTuple):
    """CSR with slack: row i is `columns[start[i] : start[i] + length[i]]`.

    csrc/aggregate/matrix.h reads these fields by name.

    Attributes:
        start: int64 `[rows]`.
        length: int32 `[rows]`.
        columns: int32, the pool of entries. What lies between the rows means nothing.
        loops: int32 `[rows]`. This many of a row's first entries are self loops. Without it, row i
            has the one loop (i, i), which is not stored.
        chunks: int32 `[chunks, 3]`, the row, begin and end of each piece of a hub's neighbours.
            Only a GPU cuts hubs.
        row_degree: int32 `[rows]`, without the self loop. It defaults to `length`.
        source_degree: the same for each source.
        gain: float64, a factor on the neighbours of each row of the untransposed matrix.
        order: int32 like `columns`, each entry's place in the edge list that it came from.
    """

    start: Tensor
    length: Tensor
    columns: Tensor
    loops: Tensor | None = None
    chunks: Tensor | None = None
    row_degree: Tensor | None = None
    source_degree: Tensor | None = None
    gain: Tensor | None = None
    order: Tensor | None = None
