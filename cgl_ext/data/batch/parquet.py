"""Parquet files, which need the `parquet` extra."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from cgl_ext._errors import InputError
from cgl_ext.data.batch.table import Table
from cgl_ext.data.errors import FileError, reading


class ParquetTable(Table):
    """A column of numbers that is read as text gives "7" for both 7 and 7.0."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            try:
                frame = pd.read_parquet(path, engine="pyarrow")
            except ImportError:
                raise InputError('Parquet needs: pip install "cgl_ext[parquet]"') from None
        named = [name for name in frame.index.names if name not in (None, *frame.columns)]
        frame = frame.reset_index(named) if named else frame
        self.names = [str(name).strip() for name in frame.columns]
        self._frame = frame.set_axis(range(len(self.names)), axis=1)
        self.rows = len(frame)

    def load(self, numbers: Collection[int]) -> None:
        """Nothing is left to read."""

    def where(self, row: int) -> str:
        return f"{self.path}, row {row + 1}"

    def _cells(self, columns: list[int]) -> np.ndarray:
        import pyarrow as pa

        cells = np.empty((self.rows, len(columns)), object)
        for at, column in enumerate(columns):
            array = pa.array(self._frame[column], from_pandas=True)
            if pa.types.is_nested(array.type):
                raise FileError(
                    f'{self.path}: the column "{self.names[column]}" holds lists; give each '
                    "number a column, or save them as a .npy file for --features"
                )
            with reading(self.path):
                cells[:, at] = array.cast(pa.large_string()).to_numpy(zero_copy_only=False)
        return cells
