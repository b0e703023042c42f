"""Users' own tables and graph files, and the schema of their columns (see docs/files.md)."""

from cgl_ext.data.batch.cells import quoted
from cgl_ext.data.batch.changes import (
    Removal,
    Update,
    read_ids,
    read_labels,
    read_removal,
    read_update,
)
from cgl_ext.data.batch.known import Known
from cgl_ext.data.batch.labels import Labels
from cgl_ext.data.batch.reader import Batch, read_batch
from cgl_ext.data.batch.schema import Column, Schema
from cgl_ext.data.batch.sources import Source, Sources
from cgl_ext.data.batch.values import Change, Values
from cgl_ext.data.options import FileOptions

__all__ = [
    "Batch",
    "Change",
    "Column",
    "FileOptions",
    "Known",
    "Labels",
    "Removal",
    "Schema",
    "Source",
    "Sources",
    "Update",
    "Values",
    "quoted",
    "read_batch",
    "read_ids",
    "read_labels",
    "read_removal",
    "read_update",
]
