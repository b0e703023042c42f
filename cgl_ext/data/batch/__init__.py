"""Users' own files: one batch of nodes, edges, features and labels (see docs/files.md)."""

from cgl_ext.data.batch.known import Known
from cgl_ext.data.batch.reader import Batch, read_batch, read_ids
from cgl_ext.data.options import FileOptions

__all__ = ["Batch", "FileOptions", "Known", "read_batch", "read_ids"]
