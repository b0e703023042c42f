"""The native entry points. csrc/OP/OP.h states each one's contract."""

from collections.abc import Buffer, Sequence
from typing import Any

from torch import Tensor

from cgl_ext.features import SparseRows
from cgl_ext.graph.matrix import Matrix

type _Tensor = Tensor | None

def build_info() -> dict[str, Any]: ...
def set_cpu_backend(name: str, /) -> None: ...
def spare_memory(size: int, /) -> Buffer: ...
def release_spare_memory() -> None: ...

# csrc/adam/adam.h
def adam_step(
    weights: Sequence[Any], gradients: Sequence[Tensor], settings: Any, scale: _Tensor, /
) -> None: ...
def adam_idle_steps(weight: Any, rows: Tensor, settings: Any, since: Tensor, /) -> None: ...
def add_gram_of_runs(
    rows: Tensor, runs: Tensor, groups: Tensor, gram: Tensor, partials: Tensor, /
) -> None: ...
def head_cross_entropy(
    matrix: Any,
    transpose: Any,
    out: Tensor,
    bias: _Tensor,
    targets: Tensor,
    weights: Tensor,
    mask: _Tensor,
    loss: Tensor,
    gradient: Tensor,
    of_out: Tensor,
    of_bias: Tensor,
    partials: Tensor,
    /,
) -> None: ...
def tiles_size(values: Tensor, height: int, width: int, /) -> int: ...
def tile_rows(matrix: Any, transposed: bool, tiles: Tensor, /) -> None: ...
def first_layer_slice(like: Tensor, h: int, /) -> int: ...
def first_layer_workspace(inputs: Any, hidden: Tensor, h: int, c: int, groups: int, /) -> int: ...
def first_layer_forward(
    inputs: Any,
    h: int,
    w1: _Tensor,
    b1: _Tensor,
    w2: _Tensor,
    gate: _Tensor,
    hidden: Tensor,
    out: _Tensor,
    probed: _Tensor,
    workspace: _Tensor,
    /,
) -> None: ...
def first_layer_backward(
    inputs: Any,
    upstream: Any,
    gate: Tensor,
    hidden: Tensor,
    cuts: _Tensor,
    signs: bool,
    of_w1: _Tensor,
    of_b1: Tensor,
    of_w2: _Tensor,
    workspace: Tensor,
    /,
) -> None: ...
def first_layer_packed_size(inputs: Any, w1: Any, /) -> int: ...
def first_layer_pack(inputs: Any, w1: Any, packed: Tensor, back: bool, /) -> None: ...
def first_layer_step(
    inputs: Any,
    upstream: Any,
    hidden: Tensor,
    w1: Any,
    packed: Tensor,
    b1: Any,
    settings: Any,
    of_w2: _Tensor,
    workspace: Tensor,
    /,
) -> None: ...
def aggregate(
    x: _Tensor,
    gate: _Tensor,
    bias: _Tensor,
    values: _Tensor,
    matrix: Matrix,
    mode: int,
    out: _Tensor,
    column_sums: _Tensor,
    workspace: _Tensor,
    /,
) -> int: ...
def hub_length(like: _Tensor, mean_degree: int, /) -> int: ...

# csrc/block/block.h
def copy_rows(
    start: _Tensor,
    length: _Tensor,
    columns: _Tensor,
    first: _Tensor,
    out_start: _Tensor,
    out_columns: _Tensor,
    /,
) -> None: ...
def mark_sources(
    columns: _Tensor, leading: _Tensor, marks: _Tensor, counts: _Tensor, /
) -> None: ...
def number_sources(
    marks: _Tensor,
    ends: _Tensor,
    leading: int,
    position: _Tensor,
    sources: _Tensor,
    columns: _Tensor,
    /,
) -> None: ...
def transpose_rows(
    start: _Tensor,
    length: _Tensor,
    columns: _Tensor,
    out_start: _Tensor,
    out_length: _Tensor,
    out_columns: _Tensor,
    out_loops: _Tensor,
    cursors: _Tensor,
    /,
) -> None: ...

# csrc/coverage/coverage.h
def radius_count_workspace(x: _Tensor, /) -> int: ...
def radius_count(
    x: _Tensor,
    order: _Tensor,
    ends: _Tensor,
    squared_radius: float,
    counts: _Tensor,
    workspace: _Tensor,
    /,
) -> None: ...
def pair_distances(x: _Tensor, pairs: _Tensor, out: _Tensor, /) -> None: ...
def sparse_radius_count_workspace(x: SparseRows, /) -> int: ...
def sparse_radius_count(
    x: SparseRows,
    order: _Tensor,
    ends: _Tensor,
    squared_radius: float,
    counts: _Tensor,
    workspace: _Tensor,
    /,
) -> None: ...
def sparse_pair_distances(x: SparseRows, pairs: _Tensor, out: _Tensor, /) -> None: ...

# csrc/cross_entropy/cross_entropy.h
def cross_entropy(
    logits: _Tensor,
    targets: _Tensor,
    weights: _Tensor,
    mask: _Tensor,
    loss: _Tensor,
    gradient: _Tensor,
    partials: _Tensor,
    /,
) -> None: ...

# csrc/edge_list/edge_list.h
def group_edges(
    edge_index: _Tensor,
    by_source: bool,
    other_ends: int,
    drop_loops: bool,
    out: Matrix,
    last_loop: _Tensor,
    cursors: _Tensor,
    /,
) -> bool: ...
def edge_products(
    at_target: _Tensor, at_source: _Tensor, edge_index: _Tensor, self_loops: bool, out: _Tensor, /
) -> None: ...

# csrc/grow/grow.h
def sort_edges(
    source: _Tensor,
    target: _Tensor,
    symmetric: bool,
    start: _Tensor,
    length: _Tensor,
    columns: _Tensor,
    cursors: _Tensor,
    /,
) -> None: ...
def drop_known(
    old_start: _Tensor,
    old_length: _Tensor,
    old_ordered: _Tensor,
    old_columns: _Tensor,
    start: _Tensor,
    length: _Tensor,
    columns: _Tensor,
    /,
) -> None: ...
def place_rows(
    old_start: _Tensor,
    old_length: _Tensor,
    old_room: _Tensor,
    added: _Tensor,
    repack: bool,
    start: _Tensor,
    room: _Tensor,
    cursor: _Tensor,
    /,
) -> None: ...
def append_rows(
    old_start: _Tensor,
    old_length: _Tensor,
    old_ordered: _Tensor,
    old_columns: _Tensor,
    batch_start: _Tensor,
    batch_length: _Tensor,
    batch_columns: _Tensor,
    start: _Tensor,
    length: _Tensor,
    ordered: _Tensor,
    columns: _Tensor,
    /,
) -> None: ...

# csrc/meta_update/meta_update.h
def meta_inner_step(
    weight: _Tensor,
    gradient: _Tensor,
    rate: _Tensor,
    mean: _Tensor,
    square: _Tensor,
    count: _Tensor,
    fast: _Tensor,
    by_rate: _Tensor,
    by_gradient: _Tensor,
    limit: float,
    leak: float,
    beta1: float,
    beta2: float,
    eps: float,
    /,
) -> None: ...
def meta_rate_gradient(
    by_rate: _Tensor, at_fast: _Tensor, at_weight: _Tensor, squares: _Tensor, partials: _Tensor, /
) -> None: ...
def meta_descend(
    weight: _Tensor,
    rate: _Tensor,
    fast: _Tensor,
    gradient: _Tensor,
    at_fast: _Tensor,
    at_weight: _Tensor,
    lr: float,
    /,
) -> None: ...

# csrc/mlp/mlp.h
def mlp_hidden_size(rows: int, width: int, /) -> int: ...
def mlp_forward(
    x: _Tensor,
    w1: _Tensor,
    b1: _Tensor,
    w2: _Tensor,
    gate: _Tensor,
    hidden: _Tensor,
    probes: _Tensor,
    out: _Tensor,
    probed: _Tensor,
    /,
) -> None: ...
def mlp_backward(
    x: _Tensor,
    w2: _Tensor,
    gate: _Tensor,
    hidden: _Tensor,
    upstream: _Tensor,
    probes: _Tensor,
    of_probed: _Tensor,
    of_w1: _Tensor,
    of_b1: _Tensor,
    of_w2: _Tensor,
    /,
) -> None: ...
def linear_forward(x: _Tensor, w: _Tensor, bias: _Tensor, relu: bool, out: _Tensor, /) -> None: ...
def linear_backward(x: _Tensor, upstream: _Tensor, out: _Tensor, /) -> None: ...

# csrc/mmd/mmd.h
def mmd2_workspace(x: _Tensor, y: _Tensor, gradient: bool, /) -> int: ...
def mmd2(
    x: _Tensor,
    y: _Tensor,
    samples: Any,
    alphas: Sequence[float],
    scale: _Tensor,
    laplacian: bool,
    unbiased: bool,
    value: _Tensor,
    grad_x: _Tensor,
    grad_y: _Tensor,
    workspace: _Tensor,
    /,
) -> None: ...

# csrc/mmd_test/mmd_test.h
def mmd_test_workspace(x: _Tensor, y: _Tensor, splits: int, /) -> int: ...
def mmd_test(
    x: _Tensor,
    y: _Tensor,
    alphas: Sequence[float],
    scale: _Tensor,
    laplacian: bool,
    seed: int,
    words: _Tensor,
    order: _Tensor,
    statistics: _Tensor,
    workspace: _Tensor,
    /,
) -> None: ...

# csrc/projection/projection.h
def gem_coefficients(
    gram: _Tensor,
    products: _Tensor,
    margin: float,
    ridge: float,
    coefficients: _Tensor,
    workspace: _Tensor,
    /,
) -> None: ...
def add_gram(rows: Sequence[_Tensor], gram: _Tensor, partials: _Tensor, /) -> None: ...
def add_combination(rows: Sequence[_Tensor], coefficients: _Tensor, total: _Tensor, /) -> None: ...

# csrc/sample/sample.h
def sample_rows(
    start: _Tensor,
    length: _Tensor,
    columns: _Tensor,
    nodes: _Tensor,
    seed: int,
    out_start: _Tensor,
    out_length: _Tensor,
    out_columns: _Tensor,
    /,
) -> None: ...

# csrc/sparse_matmul/sparse_matmul.h
def sparse_matmul(
    offsets: _Tensor,
    columns: _Tensor,
    values: _Tensor,
    width: int,
    weight: _Tensor,
    out: _Tensor,
    /,
) -> None: ...

# csrc/find_texts/find_texts.h
def find_texts(
    starts: _Tensor,
    bytes: _Tensor,
    asked_starts: _Tensor,
    asked_bytes: _Tensor,
    seed: int,
    table: _Tensor,
    found: _Tensor,
    /,
) -> None: ...
