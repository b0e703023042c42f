"""Size limits, checked against what a file declares before anything is allocated."""

from cgl_ext._errors import InputError
from cgl_ext._memory import check_fits

MAX_NODES = 2**31 - 1
# Every feature column costs a row of first-layer weights, however sparse the features are.
_BYTES_A_COLUMN = 256 * 4


def check_shape(nodes: int, features: int = 0) -> None:
    """Refuse more nodes than 32-bit ids can name, or more columns than a model can have."""
    if nodes > MAX_NODES:
        raise InputError(f"{nodes:,} nodes are more than the limit of {MAX_NODES:,}")
    check_fits(features * _BYTES_A_COLUMN, f"the weights for {features:,} feature columns")
