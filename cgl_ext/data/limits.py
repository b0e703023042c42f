"""Size limits, checked against what a file declares before anything is allocated."""

import os

from cgl_ext._errors import InputError

MAX_NODES = 2**31 - 1
# Every feature column costs a row of first-layer weights, however sparse the features are.
_BYTES_A_COLUMN = 256 * 4


def check_fits(size: float, what: str) -> None:
    """Refuse `what`, which takes `size` bytes, if that is more than this machine's memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > memory:
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:,.1f} GB of memory"
        )


def check_shape(nodes: int, features: int = 0) -> None:
    """Refuse more nodes than 32-bit ids can name, or more columns than a model can have."""
    if nodes > MAX_NODES:
        raise InputError(f"{nodes:,} nodes are more than the limit of {MAX_NODES:,}")
    check_fits(features * _BYTES_A_COLUMN, f"the weights for {features:,} feature columns")
