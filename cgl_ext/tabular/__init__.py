"""A `Learner` under the user's own ids, labels and columns."""

from cgl_ext.tabular.changes import learn_files, remove_files, update_files
from cgl_ext.tabular.exporting import export
from cgl_ext.tabular.known import names_of
from cgl_ext.tabular.predictions import evaluate, predict_table

__all__ = [
    "evaluate",
    "export",
    "learn_files",
    "names_of",
    "predict_table",
    "remove_files",
    "update_files",
]
