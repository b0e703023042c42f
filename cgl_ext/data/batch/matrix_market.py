"""Matrix Market files."""

import io
from typing import Any

import scipy.io

from cgl_ext._errors import InputError
from cgl_ext._memory import check_fits
from cgl_ext.data.batch.sources import Content
from cgl_ext.data.errors import parsing
from cgl_ext.data.limits import check_shape


def read_matrix(content: Content) -> Any:
    """A COO array, or a NumPy array if the file is dense."""
    text = content.utf8(None, [])
    with parsing(content.name):
        try:
            rows, _, entries, *_ = scipy.io.mminfo(io.BytesIO(text))
            check_shape(rows)
            check_fits(32 * (rows + entries), f"its {entries:,} entries in {rows:,} rows")
            return scipy.io.mmread(io.BytesIO(text), spmatrix=False)
        except OverflowError as error:
            raise InputError(str(error)) from None
