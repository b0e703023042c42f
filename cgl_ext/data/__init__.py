"""Data sets, the graph generator and the cutting of a graph into a stream of tasks.

The reader of users' own batches is `cgl_ext.data.batch`, kept apart because it imports pandas.
SciPy is slow to import too, so it loads only once a sparse matrix is met.
"""

from cgl_ext.data.dataset import Dataset
from cgl_ext.data.generator import generate
from cgl_ext.data.load import load_dataset
from cgl_ext.data.options import FileOptions
from cgl_ext.data.protocol import Protocol
from cgl_ext.data.stream import Arrival, Split, Stream, cut_tasks

__all__ = [
    "Arrival",
    "Dataset",
    "FileOptions",
    "Protocol",
    "Split",
    "Stream",
    "cut_tasks",
    "generate",
    "load_dataset",
]
